"""Scores by pair of cameras: the queries of one camera, in a gallery that holds only another's images."""

from collections import defaultdict
from itertools import product
from typing import Any

from reid_sparse.data import Dataset
from reid_sparse.data.dataset import Camera, Split
from reid_sparse.retrieval import TwoPart, evaluate

MOST_CAMERAS = 20  # a larger table would not be read


def _rows_by_camera(samples: Split) -> dict[Camera, list[int]]:
    rows = defaultdict(list)
    for row, sample in enumerate(samples):
        if sample.camera is not None:
            rows[sample.camera].append(row)
    return dict(sorted(rows.items(), key=lambda item: (len(str(item[0])), str(item[0]))))


def _can_match(queries: list[tuple], items: list[tuple]) -> bool:
    """Takes the identity and the view of each."""
    views = defaultdict(set)
    for identity, view in items:
        views[identity].add(view)
    return any(views[identity] - {view} for identity, view in queries)


def score_camera_pairs(dataset: Dataset, query: TwoPart, gallery: TwoPart) -> list[dict[str, Any]]:
    """Returns the scores of each pair that has a possible match. With too many cameras, it returns none."""
    query_rows = _rows_by_camera(dataset.query)
    gallery_rows = _rows_by_camera(dataset.gallery)
    if len(query_rows.keys() | gallery_rows.keys()) > MOST_CAMERAS:
        return []
    query_ids, gallery_ids, query_views, gallery_views = dataset.protocol()
    pairs = []
    for (from_camera, asked), (to_camera, searched) in product(query_rows.items(), gallery_rows.items()):
        queries = [(query_ids[row], query_views[row]) for row in asked]
        items = [(gallery_ids[row], gallery_views[row]) for row in searched]
        if from_camera == to_camera or not _can_match(queries, items):
            continue
        asked_ids, asked_views = zip(*queries, strict=True)
        searched_ids, searched_views = zip(*items, strict=True)
        scores = evaluate(query[asked], gallery[searched], asked_ids, searched_ids, asked_views, searched_views)
        pairs.append(
            {
                "query_camera": str(from_camera),
                "gallery_camera": str(to_camera),
                "queries": len(asked) - scores.skipped_queries,
                "rank1": scores.rank1,
                "mAP": scores.mAP,
            }
        )
    return pairs
