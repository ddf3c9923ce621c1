"""The core's update in one pass (CoreAdam), against torch's fused Adam followed by the group shrink."""

import copy
from collections.abc import Sequence
from dataclasses import asdict

import torch

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import Call, describe, interleave
from benchmarks.op import rivals
from reid_sparse import SparseTuckerFusion
from reid_sparse.allocator import keep_freed_memory
from reid_sparse.ops.live import live_entries
from reid_sparse.tucker import CoreAdam, SparsitySchedule

CORES = ((256, 256, 64), (512, 256, 64), (512, 512, 128))
SPARSITY = 0.226


def checked_updates(ranks: Sequence[int], device: torch.device) -> dict[str, Call]:
    """Returns a call for each side's update, once a step of both has given the same core."""
    ours = SparseTuckerFusion((ranks[0], ranks[2]), ranks[1], ranks).to(device)
    ours.prune(rivals.random_slices(ranks, SPARSITY, device))
    stock = copy.deepcopy(ours)
    start = ours.core.detach().clone()
    gradient = torch.randn_like(ours.core) * live_entries(ours.live.masks)
    ours.core.grad = gradient
    stock.core.grad = gradient.clone()
    ours_schedule = SparsitySchedule(ours, SPARSITY, total_steps=10**8)
    stock_schedule = SparsitySchedule(stock, SPARSITY, total_steps=10**8)
    one_pass = CoreAdam(ours, schedule=ours_schedule)
    adam = torch.optim.Adam([stock.core], fused=True)

    def stock_step() -> None:
        adam.step()
        stock_schedule.step(adam)

    one_pass.step()
    stock_step()
    # Not closer, since CoreAdam sizes the shrink by the norms from before the step.
    if not (ours.core - stock.core).norm() < 1e-2 * (stock.core - start).norm():
        raise SystemExit("error: the two updates differ; nothing is timed")
    return {"ours": one_pass.step, "stock": stock_step}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each core for (default: 2)")
    args = parser.parse_args()
    keep_freed_memory()
    torch.manual_seed(0)
    table = [["core", "ours: ms", "stock: ms", "speed-up"]]
    rows = []
    for ranks in CORES:
        times = interleave(checked_updates(ranks, args.device), args.device, args.seconds)
        gain = times["stock"].median / times["ours"].median
        table.append([" x ".join(map(str, ranks)), str(times["ours"]), str(times["stock"]), f"{gain:.2f}x"])
        rows.append({"ranks": ranks, "speedup": gain} | {name: asdict(time) for name, time in times.items()})
    print_table(f"{describe(args.device)}; float32; {SPARSITY:.1%} of each mode dead", table)
    write_json(args, rows=rows)


if __name__ == "__main__":
    main()
