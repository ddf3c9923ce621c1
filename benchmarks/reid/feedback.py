"""Measures what confirming and rejecting hits gains, with true labels in place of the user.

    python -m benchmarks.reid.feedback runs/cpu/model.safetensors Market-1501-v15.09.15 cuhk03.csv

Each query searches the other cameras of an index of the gallery. The user sees three pages of ten hits, and judges each
page before the next. A figure is the mean share of a query's true items that are on those pages, in percent.
"""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.harness.command_line import make_parser
from benchmarks.publishing.measurements import FigureRow, file_label, model_label
from benchmarks.reid.figure_rows import report_rows
from benchmarks.reid.model_and_data import add_model_argument, load_test_set, refuse_seen_people
from reid_sparse.data import Dataset
from reid_sparse.embedding import open_model
from reid_sparse.inference import Answer, Crop, Gallery

_PAGES = 3
_PAGE_HITS = 10


def found_with_feedback(search: Callable[..., Answer], true_paths: set[Path], uses_rejections: bool) -> int:
    """Returns how many true items the pages show. Without `uses_rejections`, a wrong hit is only not shown again."""
    confirmed: list[str] = []
    rejected: list[str] = []
    for _ in range(_PAGES):
        if uses_rejections:
            hits = search(top=_PAGE_HITS, sighting=confirmed, rejected=rejected).hits
        else:
            hits = search(top=_PAGE_HITS + len(rejected), sighting=confirmed).hits
        for hit in [hit for hit in hits if hit.key not in rejected][:_PAGE_HITS]:
            (confirmed if hit.path in true_paths else rejected).append(hit.key)
    return len(confirmed)


def score(gallery: Gallery, dataset: Dataset) -> FigureRow:
    gallery.add(Crop(sample.path, camera=sample.camera) for sample in dataset.gallery)
    cameras = {sample.camera for sample in dataset.gallery if sample.camera is not None}
    embeddings = gallery.extractor.embed_two_part([sample.path for sample in dataset.query])
    samples_by_person = defaultdict(list)
    for sample in dataset.gallery:
        samples_by_person[sample.identity].append(sample)
    shares = defaultdict(list)
    for row, query in enumerate(dataset.query):
        true_paths = {
            sample.path.resolve() for sample in samples_by_person[query.identity] if sample.camera != query.camera
        }
        if not true_paths:
            continue
        search = partial(gallery.search, embeddings[row : row + 1], camera=cameras - {query.camera})
        found = {
            "without": len(true_paths.intersection(hit.path for hit in search(top=_PAGES * _PAGE_HITS).hits)),
            "confirming": found_with_feedback(search, true_paths, uses_rejections=False),
            "both": found_with_feedback(search, true_paths, uses_rejections=True),
        }
        for name, count in found.items():
            shares[name].append(100 * count / len(true_paths))
    means = {name: statistics.mean(values) for name, values in shares.items()}
    return {"queries": len(shares["both"]), **means, "gain": means["both"] - means["without"]}


def main() -> None:
    parser = make_parser(__doc__)
    add_model_argument(parser)
    parser.add_argument("data", type=Path, nargs="+", help="datasets with a query and a gallery split")
    args = parser.parse_args()
    model, _ = open_model(args.model)
    rows = []
    for path in args.data:
        dataset = load_test_set(path)
        refuse_seen_people(dataset, model)
        with tempfile.TemporaryDirectory() as folder:
            figures = score(Gallery(folder, args.model, args.device), dataset)
        rows.append({"model": model_label(args.model), "data": file_label(path)} | figures)
    report_rows(args, rows)


if __name__ == "__main__":
    main()
