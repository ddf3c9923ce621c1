"""Scores one model's embeddings of a test set with our code and with torchreid's own functions.

    python -m benchmarks.reid.agreement runs/small/model.safetensors Market-1501-v15.09.15

It needs torchreid (github.com/KaiyangZhou/deep-person-reid), which reid_sparse does not install. torchreid re-ranks on
dense matrices of all pairs of images, so a large test set takes a great deal of memory.
"""

from collections.abc import Hashable, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument, load_test_set
from reid_sparse import Extractor
from reid_sparse.data import Dataset
from reid_sparse.errors import InputError
from reid_sparse.retrieval import Embeddings, TwoPart, evaluate


def import_torchreid() -> ModuleType:
    try:
        import torchreid
    except ImportError as error:
        raise SystemExit(
            f"error: cannot import torchreid ({error}); install it from github.com/KaiyangZhou/deep-person-reid"
        ) from error
    return torchreid


def _numbered(query_labels: Sequence[Hashable], gallery_labels: Sequence[Hashable]) -> list[np.ndarray]:
    """Returns both lists as whole numbers, which are the only labels that torchreid takes."""
    distinct = dict.fromkeys([*query_labels, *gallery_labels])
    numbers = {label: number for number, label in enumerate(distinct)}
    return [np.array([numbers[label] for label in labels], np.int64) for labels in (query_labels, gallery_labels)]


def _cosine_distances(torchreid: ModuleType, left: Embeddings, right: Embeddings) -> np.ndarray:
    """Returns 1 - cosine, by torchreid: [left, right]. The cosine of two-part embeddings is the product of two."""
    if isinstance(left, TwoPart) and isinstance(right, TwoPart):
        cosines = 1 - _cosine_distances(torchreid, left.u, right.u)
        cosines *= 1 - _cosine_distances(torchreid, left.v, right.v)
        return 1 - cosines
    return torchreid.metrics.compute_distance_matrix(left, right, metric="cosine").numpy()


def _reranked_distances(torchreid: ModuleType, query: Embeddings, gallery: Embeddings) -> np.ndarray:
    """Re-ranks with torchreid. `re_ranking` squares its input, so it gets the Euclidean distances of unit vectors."""

    def euclidean(left: Embeddings, right: Embeddings) -> np.ndarray:
        return np.sqrt(2 * _cosine_distances(torchreid, left, right).clip(min=0))

    return torchreid.utils.re_ranking(euclidean(query, gallery), euclidean(query, query), euclidean(gallery, gallery))


def score_with_both(torchreid: ModuleType, dataset: Dataset, embeddings: Embeddings, rerank: bool) -> list[FigureRow]:
    """Scores the embeddings of `dataset.test` with our code and with torchreid's. Returns a row for each."""
    query = embeddings[: len(dataset.query)]
    gallery = embeddings[len(dataset.query) :]
    query_ids, gallery_ids, query_cameras, gallery_cameras = dataset.protocol()
    ours = evaluate(query, gallery, query_ids, gallery_ids, query_cameras, gallery_cameras, rerank=rerank)

    if rerank:
        distances = _reranked_distances(torchreid, query, gallery)
    else:
        distances = _cosine_distances(torchreid, query, gallery)
    identities = _numbered(query_ids, gallery_ids)
    cameras = _numbered(query_cameras, gallery_cameras)
    cmc, mean_ap = torchreid.metrics.evaluate_rank(distances, *identities, *cameras, max_rank=1)
    return [
        {"scorer": "ours", "mAP": 100 * ours.mAP, "rank1": 100 * ours.rank1},
        {"scorer": "torchreid", "mAP": 100 * float(mean_ap), "rank1": 100 * float(cmc[0])},
    ]


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    parser.add_argument("data", type=Path, help="a dataset that has a test set")
    args = parser.parse_args()
    torchreid = import_torchreid()
    try:
        dataset = load_test_set(args.data)
        features = Extractor.load(args.model, args.device).extract([sample.path for sample in dataset.test])
    except InputError as error:
        parser.error(str(error))
    scores = {
        "two-part": score_with_both(torchreid, dataset, features.two_part, rerank=False),
        "flat": score_with_both(torchreid, dataset, features.flat, rerank=False),
        "two-part, re-ranked": score_with_both(torchreid, dataset, features.two_part, rerank=True),
    }
    labels = {"model": model_label(args.model), "data": file_label(args.data), "torchreid": torchreid.__version__}
    rows = [labels | {"embedding": embedding} | row for embedding, pair in scores.items() for row in pair]
    report_rows(args, rows, digits=7)


if __name__ == "__main__":
    main()
