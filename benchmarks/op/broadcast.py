"""The product with a shared side and over all pairs, against stock forms that contract the shared side once."""

import math
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.op import rivals
from benchmarks.op.comparison import FormTiming, Setup, parse_setups, time_fastest_forms
from benchmarks.op.points import shape

DEAD_SHARE = 0.22


@dataclass(frozen=True)
class BroadcastCase:
    """In each group, every row of u meets every row of v. It is cheapest to contract u first."""

    groups: int
    u_rows: int
    v_rows: int
    ranks: tuple[int, int, int]

    def operands(self, setup: Setup) -> rivals.Operands:
        def random(*sizes: int) -> Tensor:
            return torch.randn(self.groups, *sizes, device=setup.device, dtype=setup.dtype)

        r1, r2, r3 = self.ranks
        core = torch.randn(self.ranks, device=setup.device) / math.sqrt(r1 * r3)
        u = random(self.u_rows, 1, r1)
        v = random(1, self.v_rows, r3)
        return rivals.Operands(u, core, v, dz=random(self.u_rows, self.v_rows, r2))


CASES = {
    "A question and 36 regions": BroadcastCase(128, 1, 36, (256, 256, 128)),
    "The same, a small core": BroadcastCase(64, 1, 36, (64, 64, 64)),
    "One query and 4,096 items": BroadcastCase(1, 1, 4096, (256, 256, 64)),
    "Biaffine labels": BroadcastCase(32, 40, 40, (100, 45, 100)),
    "Biaffine arcs": BroadcastCase(32, 40, 40, (500, 1, 500)),
    "A parser's labels": BroadcastCase(200, 25, 25, (401, 49, 401)),
}


def _einsum(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    return torch.einsum("gpkj,gqj->gpqk", torch.einsum("gpi,ikj->gpkj", u.squeeze(2), core), v.squeeze(1))


def _one_product_per_group(half: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """Contracts `half`, which has r3 last, with v."""
    groups, u_rows = u.shape[:2]
    z = v.squeeze(1) @ half.view(groups, -1, v.shape[-1]).mT
    return z.unflatten(2, (u_rows, -1)).transpose(1, 2)


def _matmul_bmm(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    return _one_product_per_group(u @ core.flatten(1), u, v)


def _matmul_matmul(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """Takes the core as [r1, r3, r2]."""
    return v @ (u @ core.flatten(1)).view(*u.shape[:2], *core.shape[1:])


def _convolution_bmm(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """Takes the core as [r2, r3, r1]."""
    return _one_product_per_group(rivals.convolve(u.flatten(0, 2), core.flatten(0, 1)), u, v)


def stock_pair_forms(setup: Setup) -> dict[str, rivals.Form]:
    forms = {
        "einsum": rivals.Form(_einsum),
        "matmul + bmm": rivals.Form(_matmul_bmm),
        "matmul + matmul": rivals.Form(_matmul_matmul, (0, 2, 1)),
    }
    if setup.device.type == "cpu":
        forms["oneDNN + bmm"] = rivals.Form(_convolution_bmm, (1, 2, 0))
    if setup.with_compile:
        forms["torch.compile"] = rivals.Form(rivals.compiled(_einsum))
    return forms


def measure(case: BroadcastCase, setup: Setup) -> dict[str, FormTiming]:
    """Times forward + backward. Returns the fastest form of each team."""
    operands = case.operands(setup)
    live = rivals.random_slices(case.ranks, DEAD_SHARE, setup.device)
    forms = stock_pair_forms(setup)
    teams = {
        "stock dense": rivals.checked(forms, operands),
        "stock pruned": rivals.checked_pruned(forms, operands, live),
        "ours dense": {setup.backend: rivals.ours(operands, None, setup.backend)},
        "ours": {setup.backend: rivals.ours(operands, live, setup.backend)},
    }
    entries, _ = time_fastest_forms(teams, "forward + backward", setup.device, setup.seconds)
    return entries


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--cases", type=int, nargs="+", choices=range(len(CASES)), help="by number (default: all)")
    args, setups = parse_setups(parser, seconds=3)
    torch.manual_seed(0)
    names = [list(CASES)[number] for number in args.cases or range(len(CASES))]
    rows = []
    for setup in setups:
        speedup_headings = "nothing dead", f"{DEAD_SHARE:.0%} dead", "vs stock pruned"
        table = [["", "core", "stock, ms", "its form", "backend", *speedup_headings]]
        for name in names:
            entries = measure(CASES[name], setup)
            ms = {team: entry.time.median for team, entry in entries.items()}
            speedup = {
                "nothing dead": ms["stock dense"] / ms["ours dense"],
                "dead": ms["stock dense"] / ms["ours"],
                "dead, stock pruned": ms["stock pruned"] / ms["ours"],
            }
            stock = entries["stock dense"]
            gains = [f"{gain:.2f}x" for gain in speedup.values()]
            table.append([name, shape(CASES[name].ranks), str(stock.time), stock.form, entries["ours"].backend, *gains])
            row = {"name": name, "precision": setup.precision, **asdict(CASES[name])}
            row |= {"backend": entries["ours"].backend, "form": stock.form}
            rows.append(row | {"milliseconds": ms, "speedup": speedup})
        print_table(f"{setup}; forward + backward", table)
    write_json(args, dead=DEAD_SHARE, rows=rows)


if __name__ == "__main__":
    main()
