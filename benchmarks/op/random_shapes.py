"""The product on seeded random shapes, strides and broadcasts, against the fastest stock form on the same tensors."""

import math
import random
import statistics
from dataclasses import asdict, dataclass, replace
from functools import partial

import torch
from torch import Tensor

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.op import broadcast, rivals
from benchmarks.op.comparison import Setup, parse_setups, time_fastest_forms
from benchmarks.op.points import shape
from reid_sparse import core_product
from reid_sparse.cli.options import positive

_MAX_RANK = 512
_MAX_ROWS = 8192
_MAX_MULTIPLY_ADDS = 1 << 30
_MAX_ENTRIES = 1 << 24  # of the core, of the result, and of each temporary of the stock forms
_INPUT_LAYOUTS = ("contiguous", "contiguous", "columns of a wider matrix", "transposed")
_WORST_ROWS_SHOWN = 5


@dataclass(frozen=True)
class RandomProblem:
    """In each group, every row of u meets every row of v."""

    groups: int
    u_rows: int
    v_rows: int
    ranks: tuple[int, ...]
    core_order: tuple[int, ...]  # of the modes in memory
    input_layout: str

    @classmethod
    def draw(cls, rng: random.Random) -> "RandomProblem":
        """Draws a problem. Half have no broadcast, a quarter a shared side, and a quarter all pairs."""

        def size(low: int, high: int) -> int:
            return round(math.exp(rng.uniform(math.log(low), math.log(high))))

        shared_sides = rng.choice((0, 0, 1, 2))
        while True:
            rows = [size(2, 128) if side < shared_sides else 1 for side in range(2)]
            rng.shuffle(rows)
            ranks = tuple(size(1, _MAX_RANK) for _ in range(3))
            order = tuple(rng.sample(range(3), 3))
            problem = cls(size(1, _MAX_ROWS // max(rows)), rows[0], rows[1], ranks, order, rng.choice(_INPUT_LAYOUTS))
            if problem._is_affordable():
                return problem

    @property
    def has_pairs(self) -> bool:
        return self.u_rows * self.v_rows > 1

    def _is_affordable(self) -> bool:
        rows = self.groups * max(self.u_rows, self.v_rows)
        core = math.prod(self.ranks)
        result = self.groups * self.u_rows * self.v_rows * self.ranks[1]
        temporary = rows * core // min(self.ranks)
        return rows * core <= _MAX_MULTIPLY_ADDS and max(core, result, temporary) <= _MAX_ENTRIES

    def operands(self, setup: Setup) -> rivals.Operands:
        """Returns random operands, with the inputs in this problem's layout."""
        r1, r2, r3 = self.ranks
        if self.has_pairs:
            operands = broadcast.BroadcastCase(self.groups, self.u_rows, self.v_rows, (r1, r2, r3)).operands(setup)
        else:
            operands = rivals.Operands.random(self.groups, self.ranks, setup.device, setup.dtype)
        return replace(operands, u=self._laid_out(operands.u), v=self._laid_out(operands.v))

    def _laid_out(self, vectors: Tensor) -> Tensor:
        if self.input_layout == "transposed":
            return vectors.movedim(-1, 0).contiguous().movedim(0, -1)
        if self.input_layout == "contiguous":
            return vectors
        return torch.cat([vectors, vectors], -1)[..., : vectors.shape[-1]]

    def __str__(self) -> str:
        order = "".join("ikj"[mode] for mode in self.core_order)
        rows = shape((self.groups, self.u_rows, self.v_rows))
        return f"{rows}; core {shape(self.ranks)} as {order}; inputs {self.input_layout}"


def _on_core_as_stored(form: rivals.Form, core_order: tuple[int, ...], v_first: bool, copies: bool) -> rivals.Form:
    """Returns the form for a core that is stored in `core_order`. With `copies`, it is handed contiguous operands."""
    modes = [2 - mode if v_first else mode for mode in form.order]
    dims = [core_order.index(mode) for mode in modes]
    is_in_order = dims == sorted(dims)

    def product(u: Tensor, stored: Tensor, v: Tensor) -> Tensor:
        core = stored if is_in_order else stored.permute(dims)
        if copies:
            u, core, v = u.contiguous(), core.contiguous(), v.contiguous()
        if not v_first:
            return form.product(u, core, v)
        if u.dim() == 2:
            return form.product(v, core, u)
        return form.product(v.transpose(1, 2), core, u.transpose(1, 2)).transpose(1, 2)

    return rivals.Form(product, core_order)


def _forms_on_either_side(problem: RandomProblem, setup: Setup) -> dict[str, rivals.Form]:
    """Returns each eager stock form, with u contracted first and with v first."""
    if problem.has_pairs:
        forms = broadcast.stock_pair_forms(replace(setup, with_compile=False))
    else:
        forms = rivals.stock_forms(setup.device, with_compile=False)
    return {
        f"{name}, {side} first": _on_core_as_stored(form, problem.core_order, side == "v", copies="oneDNN" in name)
        for name, form in forms.items()
        for side in "uv"
    }


def measure(problem: RandomProblem, setup: Setup) -> dict:
    """Times forward + backward with nothing dead. Returns the problem's row."""
    operands = problem.operands(setup)
    ours = rivals.Form(partial(core_product, backend=setup.backend))
    ours = _on_core_as_stored(ours, problem.core_order, v_first=False, copies=False)
    contenders = rivals.checked({"ours": ours} | _forms_on_either_side(problem, setup), operands)
    teams = {"ours": {setup.backend: contenders.pop("ours")}, "stock": contenders}
    entries, _ = time_fastest_forms(teams, "forward + backward", setup.device, setup.seconds, with_memory=False)
    milliseconds = {team: entry.time.median for team, entry in entries.items()}
    return {
        "problem": str(problem),
        "precision": setup.precision,
        **asdict(problem),
        "backend": entries["ours"].backend,
        "form": entries["stock"].form,
        "milliseconds": milliseconds["ours"],
        "speedup": milliseconds["stock"] / milliseconds["ours"],
    }


def summarize(rows: list[dict]) -> dict:
    """Returns the spread of the speed-ups, and the worst rows."""
    speedups = sorted(row["speedup"] for row in rows)
    return {
        "count": len(rows),
        "median": statistics.median(speedups),
        "best": speedups[-1],
        "under_0.95": sum(speedup < 0.95 for speedup in speedups),
        "worst": sorted(rows, key=lambda row: row["speedup"])[:_WORST_ROWS_SHOWN],
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=positive, default=200, help="of problems (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="tune on another than the default, which the docs report")
    args, setups = parse_setups(parser, seconds=0.25)
    rng = random.Random(args.seed)
    problems = [RandomProblem.draw(rng) for _ in range(args.count)]
    torch.manual_seed(0)
    summaries = {}
    for setup in setups:
        summary = summarize([measure(problem, setup) for problem in problems])
        summaries[setup.precision] = summary
        table = [["groups x rows x rows", "backend", "ours, ms", "speed-up", "fastest stock form"]]
        for row in summary["worst"]:
            figures = f"{row['milliseconds']:.3g}", f"{row['speedup']:.2f}x"
            table.append([row["problem"], row["backend"], *figures, row["form"]])
        print_table(f"{setup}; forward + backward; the worst of {summary['count']}", table)
        print(f"Median {summary['median']:.2f}x, best {summary['best']:.2f}x; {summary['under_0.95']} under 0.95x.")
    write_json(args, seed=args.seed, **summaries)


if __name__ == "__main__":
    main()
