"""Scoring and re-ranking at the sizes of Market-1501 and MSMT17: time, and the peak memory of the whole process.

Embeddings are generated, in two parts of 512 and 64 numbers. If torchreid is installed with its compiled scorer, that
is timed too.
"""

import time
from importlib.util import find_spec

import numpy as np
import torch
from command_line import make_parser, print_table, write_json
from timing import describe, in_new_process, interleave

from reid_sparse.retrieval import TwoPart, evaluate, similarity

# Queries, gallery images and identities.
SIZES = {
    "Market-1501": (3368, 15913, 750),
    "Market-1501, 10x gallery": (3368, 159130, 7500),
    "MSMT17": (11659, 82161, 3060),
}

_NOISE = 2.0  # beside a person's own direction; it gives an mAP like a real model's


def problem(queries: int, gallery: int, people: int, device: torch.device) -> tuple:
    """The arguments of `evaluate`."""
    torch.manual_seed(0)
    centres, ids = (
        [torch.randn(people, width) for width in (512, 64)],
        [torch.randint(people, (n,)) for n in (queries, gallery)],
    )
    sides = [
        TwoPart(*(torch.randn(len(who), c.shape[1]).mul_(_NOISE).add_(c[who]).to(device) for c in centres))
        for who in ids
    ]
    return *sides, *ids, *(torch.randint(6, (len(who),)) for who in ids)


def score(size: tuple[int, int, int], rerank: bool, device: torch.device) -> tuple[float, float]:
    arguments = problem(*size, device)
    before = time.perf_counter()
    scores = evaluate(*arguments, rerank=rerank)  # type: ignore[misc]
    return time.perf_counter() - before, scores.mAP


def against_torchreid(size: tuple[int, int, int], device: torch.device) -> dict[str, float]:
    """Seconds from embeddings to scores. Its distance matrix is made by our cosines."""
    from torchreid.metrics.rank_cylib.rank_cy import evaluate_cy

    query, gallery, *labels = arguments = problem(*size, device)

    def theirs() -> float:
        distances = (-similarity(query, gallery)).cpu().numpy()
        return evaluate_cy(distances, *(np.asarray(x) for x in labels), 50, False)[1]

    if abs(theirs() - evaluate(*arguments).mAP) > 1e-5:
        raise SystemExit("error: torchreid's mAP differs from ours; nothing is timed")
    times = interleave({"ours": lambda: evaluate(*arguments), "torchreid": theirs}, device, seconds=0, rounds=3)
    return {name: timing.median / 1e3 for name, timing in times.items()}


def main() -> None:
    args = make_parser(__doc__).parse_args()
    table, rows = [["queries x gallery", "job", "seconds", "peak GB", "mAP"]], []
    for name, size in SIZES.items():
        for rerank in (False, True):
            (seconds, precision), peak = in_new_process(score, size, rerank, args.device)
            cells = "re-rank" if rerank else "score", f"{seconds:.1f}", f"{peak / 1e9:.2f}", f"{precision:.1%}"
            table.append([f"{name}: {size[0]} x {size[1]}", *cells])
            rows.append({"size": name, "rerank": rerank, "seconds": seconds, "peak_bytes": peak, "mAP": precision})
    print_table(describe(args.device), table)
    peer = against_torchreid(next(iter(SIZES.values())), args.device) if find_spec("torchreid") else None
    if peer:
        print(f"\nScoring the first size, in turns: ours {peer['ours']:.2f} s, torchreid {peer['torchreid']:.2f} s.")
    write_json(args, rows=rows, against_torchreid=peer)


if __name__ == "__main__":
    main()
