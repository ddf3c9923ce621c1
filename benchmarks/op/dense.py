"""With nothing dead, against the fastest stock form: small batches on large cores, and second derivatives."""

from dataclasses import dataclass
from functools import partial

import torch

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.op import rivals
from benchmarks.op.comparison import Setup, parse_setups, time_fastest_forms
from benchmarks.op.points import shape
from reid_sparse import bilinear, core_product


@dataclass(frozen=True)
class DenseCase:
    interface: str  # "core_product" or "bilinear", whose weight has another order in memory
    batch: int
    ranks: tuple[int, int, int]
    timed: str = "forward + backward"


_LARGE_CORES = (("core_product", (256, 256, 64)), ("bilinear", (256, 256, 256)), ("bilinear", (300, 200, 300)))
GROUPS = {
    "small_batches": [
        DenseCase(name, batch, ranks) for name, ranks in _LARGE_CORES for batch in (1, 2, 4, 8, 12, 16, 32)
    ],
    "second_derivatives": [
        DenseCase("bilinear", 3000, ranks, "second derivatives") for ranks in ((12, 96, 96), (96, 96, 12))
    ],
}


def _our_form(case: DenseCase, backend: str) -> rivals.Form:
    if case.interface == "bilinear":
        return rivals.Form(lambda u, weight, v: bilinear(u, v, weight), (1, 0, 2))
    return rivals.Form(partial(core_product, backend=backend))


def _with_v_first(form: rivals.Form) -> rivals.Form:
    return rivals.Form(lambda u, core, v: form.product(v, core, u), tuple(2 - mode for mode in form.order))


def measure(case: DenseCase, setup: Setup) -> dict:
    """Returns the case's row. Stock may contract either input first, and store the core in any order."""
    operands = rivals.Operands.random(case.batch, case.ranks, setup.device, setup.dtype)
    # torch.compile has no second derivatives.
    forms = rivals.stock_forms(setup.device, setup.with_compile and case.timed != "second derivatives")
    if case.ranks[0] != case.ranks[2]:
        forms |= {f"{name}, v first": _with_v_first(form) for name, form in forms.items()}
    contenders = rivals.checked({"ours": _our_form(case, setup.backend)} | forms, operands)
    teams = {"ours": {setup.backend: contenders.pop("ours")}, "stock": contenders}
    entries, _ = time_fastest_forms(teams, case.timed, setup.device, setup.seconds)
    return {
        "interface": case.interface,
        "batch": case.batch,
        "ranks": case.ranks,
        "precision": setup.precision,
        "backend": entries["ours"].backend,
        "form": entries["stock"].form,
        "milliseconds": entries["ours"].time.median,
        "speedup": entries["stock"].time.median / entries["ours"].time.median,
        "extra_bytes": {team: entry.extra_bytes for team, entry in entries.items()},
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS), help="default: both")
    args, setups = parse_setups(parser, seconds=1)
    torch.manual_seed(0)
    rows = []
    for setup in setups:
        for group in args.groups:
            table = [["", "core", "batch", "backend", "ours, ms", "speed-up", "fastest stock form"]]
            for case in GROUPS[group]:
                row = measure(case, setup) | {"group": group}
                figures = f"{row['milliseconds']:.3g}", f"{row['speedup']:.2f}x"
                table.append(
                    [case.interface, shape(case.ranks), str(case.batch), row["backend"], *figures, row["form"]]
                )
                rows.append(row)
            print_table(f"{setup}; {case.timed}", table)
    write_json(args, rows=rows)


if __name__ == "__main__":
    main()
