"""Every backend and stock PyTorch on three shapes: forward + backward, eager and in CUDA graphs, and by kernel.

Float32 is exact, with no TF32. A backend that fails is named with its fault, and the others are timed all the same.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import describe
from benchmarks.op import broadcast, rivals
from benchmarks.op.comparison import Setup, time_fastest_forms
from benchmarks.op.points import SPARSITY, shape
from reid_sparse.ops import BACKENDS

Teams = dict[str, dict[str, rivals.Contender]]  # each team's contenders, by their forms
Row = dict[str, Any]

_DEFAULT_BACKENDS = {"cuda": ("matmul", "cuda", "triton", "auto"), "cpu": ("matmul", "cpu", "auto")}
_PROFILED_CALLS = 5


@dataclass(frozen=True)
class GpuShape:
    rows: tuple[int, ...]  # a batch; or groups, rows of u and rows of v, of which all pairs are taken
    ranks: tuple[int, int, int]
    dead: float = 0

    def __str__(self) -> str:
        rows = f"batch {self.rows[0]}" if len(self.rows) == 1 else f"all pairs of {shape(self.rows)}"
        return f"{rows}, core {shape(self.ranks)}" + (f", {self.dead:.1%} dead" if self.dead else "")

    def problem(self, setup: Setup) -> tuple[rivals.Operands, dict[str, rivals.Form]]:
        """Returns random operands, and the stock forms that take them."""
        if len(self.rows) == 1:
            operands = rivals.Operands.random(self.rows[0], self.ranks, setup.device, setup.dtype)
            return operands, rivals.stock_forms(setup.device, setup.with_compile)
        groups, u_rows, v_rows = self.rows
        case = broadcast.BroadcastCase(groups, u_rows, v_rows, self.ranks)
        return case.operands(setup), broadcast.stock_pair_forms(setup)


SHAPES = {
    "A": GpuShape((256,), (512, 256, 64), SPARSITY),
    "B": GpuShape((4096,), (256, 256, 256)),
    "C": GpuShape((32, 128, 128), (256, 64, 256)),
}
SMALL_SHAPES = {
    "A": GpuShape((8,), (32, 16, 8), SPARSITY),
    "B": GpuShape((32,), (16, 16, 16)),
    "C": GpuShape((2, 4, 4), (16, 8, 16)),
}


def _first_line(error: BaseException) -> str:
    reason, _, _ = str(error).strip().partition("\n")
    return f"{type(error).__name__}: {reason}"


def make_teams(problem: GpuShape, setup: Setup, backends: Sequence[str]) -> tuple[Teams, dict[str, str]]:
    """Returns the contenders that agree with float64, and the fault of each backend that does not."""
    operands, forms = problem.problem(setup)
    live = rivals.random_slices(problem.ranks, problem.dead, setup.device) if problem.dead else None
    teams = {"stock dense": rivals.checked(forms, operands)}
    if live is not None:
        teams["stock pruned"] = rivals.checked_pruned(forms, operands, live)
    faults = {}
    for backend in backends:
        try:
            teams[backend] = {backend: rivals.ours(operands, live, backend)}
        except (Exception, SystemExit) as error:  # `rivals` exits on a wrong value, and a compiler may raise anything
            faults[backend] = _first_line(error)
    return teams, faults


def kernel_microseconds(call: Callable[[], object], device: torch.device) -> dict[str, float]:
    """Returns each kernel's mean time in a call, the longest first. On the CPU, torch's operators stand for kernels."""
    on_gpu = device.type == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as profiler:
        for _ in range(_PROFILED_CALLS):
            call()
        if on_gpu:
            torch.cuda.synchronize(device)
    events = profiler.key_averages()
    if on_gpu:
        totals = {event.key: event.device_time_total for event in events if event.device_type == DeviceType.CUDA}
    else:
        totals = {event.key: event.self_cpu_time_total for event in events}
    longest_first = sorted(totals.items(), key=lambda pair: -pair[1])
    return {name: total / _PROFILED_CALLS for name, total in longest_first if total}


def print_row(row: Row) -> None:
    table = [["", "ms", "form"]]
    table += [[team, f"{entry['time']['median']:.4g}", entry["form"]] for team, entry in row["entries"].items()]
    print_table(f"{row['shape']}: {row['problem']}; {row['precision']}{'; in graphs' if row['graphs'] else ''}", table)
    for name, fault in row["faults"].items():
        print(f"  {name} failed: {fault}")


def measure(name: str, problem: GpuShape, setup: Setup, backends: Sequence[str]) -> tuple[list[Row], Teams]:
    """Returns the row of eager calls, on a GPU also that of graphs, and the contenders."""
    teams, faults = make_teams(problem, setup, backends)
    rows = []
    for graphs in (False, True) if setup.device.type == "cuda" else (False,):
        row: Row = {"shape": name, "problem": str(problem), "precision": setup.precision, "graphs": graphs}
        row |= {"entries": {}, "faults": dict(faults)}
        try:
            entries, _ = time_fastest_forms(teams, "forward + backward", setup.device, setup.seconds, graphs)
            row["entries"] = {team: asdict(entry) for team, entry in entries.items()}
        except RuntimeError as error:  # such as a call that cannot be captured
            row["faults"]["the race"] = _first_line(error)
        print_row(row)
        rows.append(row)
    return rows, teams


def _parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--backends", nargs="+", choices=("auto", *BACKENDS), help="default: all that are for this device, and auto")
    add("--seconds", type=float, default=2, help="of timing, for each table (default: %(default)s)")
    add("--no-compile", action="store_true", help="leave torch.compile out of the stock forms")
    add("--small", action="store_true", help="toy shapes, to try the script out")
    return parser.parse_args()


def main() -> None:
    args = _parse_arguments()
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest")
    print(f"{describe(args.device)}; torch {torch.__version__}; forward + backward")
    backends = args.backends or _DEFAULT_BACKENDS[args.device.type]
    rows: list[Row] = []
    to_profile = []
    for dtype in (torch.bfloat16, torch.float32):
        setup = Setup(args.device, dtype, seconds=args.seconds, with_compile=not args.no_compile)
        for name, problem in (SMALL_SHAPES if args.small else SHAPES).items():
            new_rows, teams = measure(name, problem, setup, backends)
            rows += new_rows
            to_profile.append((new_rows[0], teams))
            write_json(args, rows=rows)  # what is measured is kept if the time runs out
    for row, teams in to_profile:  # last, since the profiler can slow the launches that follow it
        for team, entry in row["entries"].items():
            contender = teams[team][entry["form"]]
            entry["kernel_microseconds"] = kernel_microseconds(contender.forward_backward, args.device)
        write_json(args, rows=rows)
    if failed := sorted({name for row in rows for name in row["faults"]}):
        raise SystemExit(f"error: these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
