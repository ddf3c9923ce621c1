"""Which gallery items are a query's matches, and which take no rank. Scores come in blocks of queries."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from torch import Tensor

from reid_sparse.retrieval.embeddings import Embeddings, comparable_parts, cosine_blocks
from reid_sparse.retrieval.rerank import reranked_blocks

Labels = Sequence[Hashable] | np.ndarray | Tensor

_JUNK_IDS = (-1, "-1", "-1.0")


def _as_list(name: str, labels: Labels | None, count: int) -> list:
    if labels is None:
        return [None] * count
    if len(labels) != count:
        raise ValueError(f"{name} has {len(labels)} entries for {count} embeddings")
    if isinstance(labels, Tensor | np.ndarray):
        if labels.ndim != 1:
            raise ValueError(f"{name} must have one dimension; got shape {list(labels.shape)}")
        return labels.tolist()
    return [label.item() if isinstance(label, Tensor) else label for label in labels]  # tensors hash by address


class Protocol:
    """Pairs each query with its scores and its matches. It takes the arguments of `evaluate`.

    Junk is taken out of the gallery at once, so it changes nothing. `ranked_items` lists the other gallery items.
    """

    def __init__(
        self,
        query: Embeddings,
        gallery: Embeddings,
        query_ids: Labels,
        gallery_ids: Labels,
        query_cameras: Labels | None = None,
        gallery_cameras: Labels | None = None,
    ) -> None:
        if (query_cameras is None) != (gallery_cameras is None):
            raise ValueError("give both query_cameras and gallery_cameras, or neither")
        self._queries, self._items = comparable_parts(query, gallery)
        self.query_count = len(self._queries[0])
        gallery_size = len(self._items[0])
        self._identities = _as_list("query_ids", query_ids, self.query_count)
        self._cameras = _as_list("query_cameras", query_cameras, self.query_count)
        identities = _as_list("gallery_ids", gallery_ids, gallery_size)
        cameras = _as_list("gallery_cameras", gallery_cameras, gallery_size)
        self.ranked_items = [item for item, identity in enumerate(identities) if identity not in _JUNK_IDS]
        if len(self.ranked_items) < gallery_size:
            self._items = [part[self.ranked_items] for part in self._items]
        self._items_by_identity = defaultdict(list)  # the position in `ranked_items` and the camera of each
        for position, item in enumerate(self.ranked_items):
            self._items_by_identity[identities[item]].append((position, cameras[item]))
        same_people = map(self._split_same_person, range(self.query_count))
        if not any(matches for matches, _ in same_people):
            raise ValueError("no query has a possible match: a gallery item of its identity from another camera")

    def _split_same_person(self, query: int) -> tuple[list[int], list[int]]:
        """Returns the query's matches, and its own camera's views of it."""
        matches: list[int] = []
        same_camera: list[int] = []
        for item, camera in self._items_by_identity.get(self._identities[query], ()):
            if camera is not None and camera == self._cameras[query]:
                same_camera.append(item)
            else:
                matches.append(item)
        return matches, same_camera

    def rows(self, rerank: bool = False) -> Iterator[tuple[int, np.ndarray, list[int]]]:
        """Yields each query that has a match: its number, its scores [items], and its matches.

        Items are numbered by their position in `ranked_items`. One that takes no rank scores -inf. The scores are
        valid until the next row is taken.
        """
        score_blocks = reranked_blocks if rerank else cosine_blocks
        first_query = 0
        for block in score_blocks(self._queries, self._items):
            for query, scores in enumerate(block.cpu().numpy(), start=first_query):
                matches, same_camera = self._split_same_person(query)
                if matches:
                    scores[same_camera] = -np.inf
                    yield query, scores, matches
            first_query += len(block)
