"""Our mAP and rank-1 beside those of torchreid's own functions, on one model's embeddings of a test set.

It needs torchreid (github.com/KaiyangZhou/deep-person-reid), which reid_sparse does not install. torchreid re-ranks on
dense matrices of all pairs of images, so a large test set takes a great deal of memory.
"""

from collections.abc import Hashable, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.harness.command_line import make_parser, print_table, write_json
from reid_sparse import Extractor
from reid_sparse.data import Dataset, load_dataset
from reid_sparse.data.checks import check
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
    """`re_ranking` squares its input, so it is given the Euclidean distances between unit vectors."""

    def euclidean(left: Embeddings, right: Embeddings) -> np.ndarray:
        return np.sqrt(2 * _cosine_distances(torchreid, left, right).clip(min=0))

    return torchreid.utils.re_ranking(euclidean(query, gallery), euclidean(query, query), euclidean(gallery, gallery))


def compare(torchreid: ModuleType, dataset: Dataset, embeddings: Embeddings, rerank: bool) -> dict[str, dict]:
    """Scores the embeddings of `dataset.test` with our code and with torchreid's. Returns each one's mAP and rank-1."""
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
    return {
        "ours": {"mAP": ours.mAP, "rank1": ours.rank1},
        "torchreid": {"mAP": float(mean_ap), "rank1": float(cmc[0])},
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="a run's model.safetensors")
    parser.add_argument("data", type=Path, help="a dataset that has a test set")
    args = parser.parse_args()
    torchreid = import_torchreid()
    try:
        dataset = load_dataset(args.data, attributes=False)
        check(dataset, training=False)
        features = Extractor.load(args.model, args.device).extract([sample.path for sample in dataset.test])
    except InputError as error:
        parser.error(str(error))
    rows = {
        "Two-part": compare(torchreid, dataset, features.two_part, rerank=False),
        "Flat": compare(torchreid, dataset, features.flat, rerank=False),
        "Two-part, re-ranked": compare(torchreid, dataset, features.two_part, rerank=True),
    }
    table = [["embedding", "mAP: ours", "mAP: torchreid", "rank-1: ours", "rank-1: torchreid"]]
    for name, row in rows.items():
        cells = [f"{row[side][figure]:.7f}" for figure in ("mAP", "rank1") for side in ("ours", "torchreid")]
        table.append([name, *cells])
    sizes = f"{len(dataset.query)} queries x {len(dataset.gallery)} gallery images"
    print_table(f"{dataset.name}: {sizes}; torchreid {torchreid.__version__}", table)
    write_json(args, torchreid=torchreid.__version__, rows=rows)


if __name__ == "__main__":
    main()
