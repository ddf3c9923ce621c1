"""Scoring and re-ranking at the sizes of Market-1501 and MSMT17: time, and the peak memory of the whole process.

Embeddings are generated, in two parts of 512 and 64 numbers. If torchreid is installed with its compiled scorer, that
is timed too.
"""

import time
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import describe, in_new_process, interleave
from reid_sparse.retrieval import TwoPart, evaluate, similarity

# Queries, gallery images and identities.
SIZES = {
    "Market-1501": (3368, 15913, 750),
    "Market-1501, 10x gallery": (3368, 159130, 7500),
    "MSMT17": (11659, 82161, 3060),
}

_WIDTHS = (512, 64)  # of an embedding's two parts
_CAMERAS = 6
_NOISE = 2.0  # beside a person's own direction; it gives an mAP like a real model's


class Problem(NamedTuple):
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
        noise = torch.randn(len(ids), centre.shape[1]).mul_(_NOISE)
        parts.append(noise.add_(centre[ids]).to(device))
    return TwoPart(*parts)


def make_problem(queries: int, gallery: int, people: int, device: torch.device) -> Problem:
    """Generates a test set of these sizes, the same at every call."""
    torch.manual_seed(0)
    centres = [torch.randn(people, width) for width in _WIDTHS]
    query_ids = torch.randint(people, (queries,))
    gallery_ids = torch.randint(people, (gallery,))
    return Problem(
        query=_embeddings_near(centres, query_ids, device),
        gallery=_embeddings_near(centres, gallery_ids, device),
        query_ids=query_ids,
        gallery_ids=gallery_ids,
        query_cameras=torch.randint(_CAMERAS, (queries,)),
        gallery_cameras=torch.randint(_CAMERAS, (gallery,)),
    )


def score(size: tuple[int, int, int], rerank: bool, device: torch.device) -> tuple[float, float]:
    """Scores a generated test set once. Returns the seconds that it took, and the mAP."""
    problem = make_problem(*size, device)
    before = time.perf_counter()
    scores = evaluate(*problem, rerank=rerank)
    return time.perf_counter() - before, scores.mAP


def against_torchreid(size: tuple[int, int, int], device: torch.device) -> dict[str, float]:
    """Returns each scorer's seconds from embeddings to scores. torchreid's distances are made from our cosines."""
    from torchreid.metrics.rank_cylib.rank_cy import evaluate_cy

    problem = make_problem(*size, device)
    query, gallery, *labels = problem

    def ours() -> float:
        return evaluate(*problem).mAP

    def theirs() -> float:
        distances = (-similarity(query, gallery)).cpu().numpy()
        _, mean_ap = evaluate_cy(distances, *map(np.asarray, labels), max_rank=50, use_metric_cuhk03=False)
        return mean_ap

    if abs(theirs() - ours()) > 1e-5:
        raise SystemExit("error: torchreid's mAP differs from ours; nothing is timed")
    times = interleave({"ours": ours, "torchreid": theirs}, device, seconds=0, rounds=3)
    return {name: timing.median / 1e3 for name, timing in times.items()}


def main() -> None:
    args = make_parser(__doc__).parse_args()
    table = [["queries x gallery", "job", "seconds", "peak GB", "mAP"]]
    rows = []
    for name, size in SIZES.items():
        queries, gallery, _ = size
        for rerank in (False, True):
            (seconds, mean_ap), peak = in_new_process(score, size, rerank, args.device)
            job = "re-rank" if rerank else "score"
            table.append(
                [f"{name}: {queries} x {gallery}", job, f"{seconds:.1f}", f"{peak / 1e9:.2f}", f"{mean_ap:.1%}"]
            )
            rows.append({"size": name, "rerank": rerank, "seconds": seconds, "peak_bytes": peak, "mAP": mean_ap})
    print_table(describe(args.device), table)
    peer = None
    if find_spec("torchreid"):
        first_size = next(iter(SIZES.values()))
        peer = against_torchreid(first_size, args.device)
        print(f"\nScoring the first size, in turns: ours {peer['ours']:.2f} s, torchreid {peer['torchreid']:.2f} s.")
    write_json(args, rows=rows, against_torchreid=peer)


if __name__ == "__main__":
    main()
