"""`reid_sparse.Bilinear` against nn.Bilinear, and against the fastest other way to compute it. Forward + backward."""

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import describe, extra_bytes, interleave
from benchmarks.op import rivals
from benchmarks.op.comparison import backends_of
from reid_sparse import bilinear
from reid_sparse.allocator import keep_freed_memory
from reid_sparse.cli.options import positive

POINTS = ((64, 64), (64, 4096), (128, 512), (256, 64), (256, 1024), (512, 64), (512, 256))  # size and batch
_WEIGHT_ORDER = (1, 0, 2)
_EINSUM_FORMS = ("einsum", "matmul + bmm", "outer + matmul")
_CHECKED_SAMPLES = 16


def _ours(u: Tensor, weight: Tensor, v: Tensor) -> Tensor:
    return bilinear(u, v, weight)


def _torch_bilinear(u: Tensor, weight: Tensor, v: Tensor) -> Tensor:
    return functional.bilinear(u, v, weight)


def _check_on_a_few_samples(forms: dict[str, rivals.Form], operands: rivals.Operands) -> None:
    u, v, dz = (matrix[:_CHECKED_SAMPLES] for matrix in (operands.u, operands.v, operands.dz))
    few_operands = rivals.Operands(u, operands.core, v, dz)
    expected = few_operands.expected(None)
    for name, form in forms.items():
        rivals.Contender(form, few_operands).check(name, expected)


def measure(size: int, batch: int, device: torch.device, seconds: float) -> dict:
    """Returns each team's fastest form with its time, and the least extra memory of any of its forms."""
    operands = rivals.Operands.random(batch, (size,) * 3, device, torch.float32)
    stock = rivals.stock_forms(device, with_compile=False)
    forms = stock | {
        "nn.Bilinear": rivals.Form(_torch_bilinear, _WEIGHT_ORDER),
        "ours": rivals.Form(_ours, _WEIGHT_ORDER),
    }
    _check_on_a_few_samples(forms, operands)
    calls = {name: rivals.Contender(form, operands).forward_backward for name, form in forms.items()}
    memory = {name: extra_bytes(call, device) for name, call in calls.items()}
    times = {name: timing.median for name, timing in interleave(calls, device, seconds, rounds=2).items()}
    teams = {"ours": ["ours"], "nn.Bilinear": ["nn.Bilinear"], "einsum": _EINSUM_FORMS, "any stock": list(stock)}
    return {
        "size": size,
        "batch": batch,
        "backend": backends_of(calls["ours"]),
        "form": {team: min(names, key=times.__getitem__) for team, names in teams.items()},
        "milliseconds": {team: min(times[name] for name in names) for team, names in teams.items()},
        "extra_bytes": {team: min(memory[name] for name in names) for team, names in teams.items()},
    }


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--point", type=positive, nargs=2, action="append", metavar=("SIZE", "BATCH"), help="default: seven points")
    add("--seconds", type=float, default=3, help="of timing, for each line (default: %(default)s)")
    args = parser.parse_args()
    if args.device.type == "cpu":
        keep_freed_memory()
    torch.manual_seed(0)
    rows = [measure(size, batch, args.device, args.seconds) for size, batch in args.point or POINTS]
    others = "nn.Bilinear", "einsum", "any stock"
    table = [
        [
            "size",
            "batch",
            "backend",
            "ours, ms",
            *(f"vs {team}" for team in others),
            f"extra MB: ours, {', '.join(others)}",
        ]
    ]
    for row in rows:
        ms = row["milliseconds"]
        gains = [f"{ms[team] / ms['ours']:.2f}x" for team in others]
        megabytes = ", ".join(f"{count / 1e6:.1f}" for count in row["extra_bytes"].values())
        table.append([str(row["size"]), str(row["batch"]), row["backend"], f"{ms['ours']:.3g}", *gains, megabytes])
    print_table(f"{describe(args.device)}; float32; both inputs and the output have the same size", table)
    print("\n'einsum' is the fastest of three forms of torch's matrix products. 'Any stock' adds oneDNN on the CPU.")
    write_json(args, rows=rows)


if __name__ == "__main__":
    main()
