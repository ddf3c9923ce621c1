"""Times scoring and re-ranking at the sizes of Market-1501 and MSMT17, with the peak memory of the whole process.

    python -m benchmarks.reid.scoring

Embeddings are generated, in two parts of 512 and 64 numbers. If torchreid is installed with its compiled scorer, that
is timed too.
"""

import time
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness.command_line import make_parser
from benchmarks.harness.timing import in_new_process, interleave
from benchmarks.publishing.measurements import FigureRow
from benchmarks.reid.figure_rows import report_rows
from reid_sparse.retrieval import TwoPart, evaluate, similarity


class SetSize(NamedTuple):
    queries: int
    gallery: int
    people: int


SET_SIZES = {
    "Market-1501": SetSize(3368, 15913, 750),
    "Market-1501, 10x gallery": SetSize(3368, 159130, 7500),
    "MSMT17": SetSize(11659, 82161, 3060),
}

_PART_WIDTHS = (512, 64)  # of an embedding's two parts
_CAMERAS = 6
_NOISE_STD = 2.0  # beside a person's own direction; it gives an mAP like a real model's


class GeneratedSet(NamedTuple):
    """The arguments of `evaluate`."""

    query: TwoPart
    gallery: TwoPart
    query_ids: Tensor
    gallery_ids: Tensor
    query_cameras: Tensor
    gallery_cameras: Tensor


def _embeddings_near(centres: list[Tensor], ids: Tensor, device: torch.device) -> TwoPart:
    parts = []
    for centre in centres:
        noise = torch.randn(len(ids), centre.shape[1]).mul_(_NOISE_STD)
        parts.append(noise.add_(centre[ids]).to(device))
    return TwoPart(*parts)


def generate_set(size: SetSize, device: torch.device) -> GeneratedSet:
    """Generates a test set of these sizes, the same at every call."""
    queries, gallery, people = size
    torch.manual_seed(0)
    centres = [torch.randn(people, width) for width in _PART_WIDTHS]
    query_ids = torch.randint(people, (queries,))
    gallery_ids = torch.randint(people, (gallery,))
    return GeneratedSet(
        query=_embeddings_near(centres, query_ids, device),
        gallery=_embeddings_near(centres, gallery_ids, device),
        query_ids=query_ids,
        gallery_ids=gallery_ids,
        query_cameras=torch.randint(_CAMERAS, (queries,)),
        gallery_cameras=torch.randint(_CAMERAS, (gallery,)),
    )


def time_scoring(size: SetSize, rerank: bool, device: torch.device) -> tuple[float, float]:
    """Scores a generated test set once. Returns the seconds that it took, and the mAP."""
    test_set = generate_set(size, device)
    before = time.perf_counter()
    scores = evaluate(*test_set, rerank=rerank)
    return time.perf_counter() - before, scores.mAP


def against_torchreid(size: SetSize, device: torch.device) -> dict[str, float]:
    """Returns each scorer's seconds from embeddings to scores. torchreid's distances are made from our cosines."""
    from torchreid.metrics.rank_cylib.rank_cy import evaluate_cy

    test_set = generate_set(size, device)
    query, gallery, *labels = test_set

    def ours() -> float:
        return evaluate(*test_set).mAP

    def torchreids() -> float:
        distances = (-similarity(query, gallery)).cpu().numpy()
        _, mean_ap = evaluate_cy(distances, *map(np.asarray, labels), max_rank=50, use_metric_cuhk03=False)
        return mean_ap

    if abs(torchreids() - ours()) > 1e-5:
        raise SystemExit("error: torchreid's mAP differs from ours; nothing is timed")
    times = interleave({"ours": ours, "torchreid": torchreids}, device, seconds=0, rounds=3)
    return {name: timing.median / 1e3 for name, timing in times.items()}


def main() -> None:
    args = make_parser(__doc__).parse_args()
    rows: list[FigureRow] = []
    for name, size in SET_SIZES.items():
        for job, rerank in {"Scoring": False, "Re-ranking": True}.items():
            (seconds, mean_ap), peak_bytes = in_new_process(time_scoring, size, rerank, args.device)
            labels: FigureRow = {"test_set": name, "size": f"{size.queries:,} x {size.gallery:,}", "job": job}
            rows.append(labels | {"seconds": seconds, "peak_gb": peak_bytes / 1e9, "mAP": 100 * mean_ap})
    if find_spec("torchreid"):
        first_size = next(iter(SET_SIZES.values()))
        times = against_torchreid(first_size, args.device)
        rows += [{"scorer": scorer, "seconds": seconds} for scorer, seconds in times.items()]
    report_rows(args, rows)


if __name__ == "__main__":
    main()
