"""Scores by pair of cameras: the queries of one camera, in a gallery that holds only another's images."""

from collections import defaultdict
from itertools import product
from typing import Any

from reid_sparse.data import Dataset
from reid_sparse.data.dataset import CameraId, Split
from reid_sparse.retrieval import TwoPart, evaluate

MAX_TABLE_CAMERAS = 20  # a larger table would not be read


def _rows_by_camera(samples: Split) -> dict[CameraId, list[int]]:
    rows = defaultdict(list)
    for row, sample in enumerate(samples):
        if sample.camera is not None:
            rows[sample.camera].append(row)
    return {camera: rows[camera] for camera in sorted(rows, key=lambda camera: (len(str(camera)), str(camera)))}


def _can_match(queries: list[tuple], items: list[tuple]) -> bool:
    """Returns whether any query's person is among the items in another view. Each is an identity and a view."""
    views = defaultdict(set)
    for identity, view in items:
        views[identity].add(view)
    return any(views[identity] - {view} for identity, view in queries)


def score_camera_pairs(dataset: Dataset, query: TwoPart, gallery: TwoPart) -> list[dict[str, Any]]:
    """Returns the scores of each pair that has a possible match. With too many cameras, it returns none."""
    query_rows_by_camera = _rows_by_camera(dataset.query)
    gallery_rows_by_camera = _rows_by_camera(dataset.gallery)
    if len(query_rows_by_camera.keys() | gallery_rows_by_camera.keys()) > MAX_TABLE_CAMERAS:
        return []
    query_ids, gallery_ids, query_views, gallery_views = dataset.protocol()
    pairs = []
    for query_camera, gallery_camera in product(query_rows_by_camera, gallery_rows_by_camera):
        query_rows = query_rows_by_camera[query_camera]
        gallery_rows = gallery_rows_by_camera[gallery_camera]
        queries = [(query_ids[row], query_views[row]) for row in query_rows]
        items = [(gallery_ids[row], gallery_views[row]) for row in gallery_rows]
        if query_camera == gallery_camera or not _can_match(queries, items):
            continue
        pair_query_ids, pair_query_views = zip(*queries, strict=True)
        pair_gallery_ids, pair_gallery_views = zip(*items, strict=True)
        labels = pair_query_ids, pair_gallery_ids, pair_query_views, pair_gallery_views
        scores = evaluate(query[query_rows], gallery[gallery_rows], *labels)
        pairs.append(
            {
                "query_camera": str(query_camera),
                "gallery_camera": str(gallery_camera),
                "queries": len(query_rows) - scores.skipped_queries,
                "rank1": scores.rank1,
                "mAP": scores.mAP,
            }
        )
    return pairs
