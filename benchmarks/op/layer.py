"""Steps of training with Adam through `SparseTuckerFusion`, against stock PyTorch on a layer cut down beforehand."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import Call, interleave
from benchmarks.op import rivals
from benchmarks.op.comparison import DEFAULT_RANKS, Setup, backends_of, parse_setups
from benchmarks.op.points import BATCH, SPARSITY, shape
from reid_sparse import SparseTuckerFusion
from reid_sparse.tucker import CoreAdam

SPARSITIES = (SPARSITY, 0.75, 0.9)
FEATURES = 512  # of each input, and of the output


class _StockLayer(nn.Module):
    """The compacted layer, with its core in the order that suits a stock form, and no masks."""

    def __init__(self, layer: SparseTuckerFusion, form: rivals.Form) -> None:
        super().__init__()
        self._form = form
        self.compacted = layer.compact()
        self.compacted.core = nn.Parameter(self.compacted.core.detach().permute(form.order).contiguous())

    def fuse(self, u: Tensor, v: Tensor) -> Tensor:
        return self._form.product(u, self.compacted.core, v)

    def forward(self, f: Tensor, g: Tensor) -> Tensor:
        u = self.compacted.norm_u(f @ self.compacted.factor_u)
        v = self.compacted.norm_v(g @ self.compacted.factor_v)
        assert self.compacted.factor_out is not None
        return functional.linear(self.fuse(u, v), functional.normalize(self.compacted.factor_out, dim=0))


def _training_step(
    setup: Setup, function: Callable[..., Tensor], inputs: list[Tensor], optimizers: list[Optimizer]
) -> Call:
    """Returns a call that runs one step. The optimizers' learning rate is 0, so every step does the same work."""
    gradient = torch.randn_like(function(*inputs), dtype=setup.dtype)

    def step() -> None:
        for optimizer in optimizers:
            optimizer.zero_grad()
        with rivals.autocast(setup.device, setup.dtype):
            output = function(*inputs)
        output.backward(gradient)
        for optimizer in optimizers:
            optimizer.step()

    return step


def _adam(parameters: Iterable[Tensor]) -> Optimizer:
    return torch.optim.Adam(parameters, lr=0, fused=True)


def _projections(setup: Setup, ranks: Sequence[int]) -> list[Tensor]:
    """Returns random u and v for a core of these ranks."""
    u_rank, _, v_rank = ranks
    return [torch.randn(BATCH, rank, device=setup.device, requires_grad=True) for rank in (u_rank, v_rank)]


def time_steps(setup: Setup, sparsity: float) -> list[dict]:
    """Returns a row for the core alone, and one for the whole layer."""
    ranks = DEFAULT_RANKS[setup.device.type]
    layer = SparseTuckerFusion((FEATURES, FEATURES), FEATURES, ranks, backend=setup.backend).to(setup.device)
    layer.prune(rivals.random_slices(layer.ranks, sparsity, setup.device))
    features = list(torch.randn(2, BATCH, FEATURES, device=setup.device))
    expected = layer(*features)
    core_adam = CoreAdam(layer, lr=0)
    others = _adam(parameter for parameter in layer.parameters() if parameter is not layer.core)
    core_steps = {"ours": _training_step(setup, layer.fuse, _projections(setup, layer.ranks), [core_adam])}
    layer_steps = {"ours": _training_step(setup, layer, features, [others, core_adam])}
    for name, form in rivals.stock_forms(setup.device, with_compile=False).items():
        stock = _StockLayer(layer, form)
        if not (stock(*features) - expected).norm() < 1e-3 * expected.norm():
            raise SystemExit(f"error: the layer on {name} gives other outputs than ours; nothing is timed")
        projections = _projections(setup, layer.live.counts)
        core_steps[name] = _training_step(setup, stock.fuse, projections, [_adam([stock.compacted.core])])
        layer_steps[name] = _training_step(setup, stock, features, [_adam(stock.parameters())])
    rows = []
    for part, steps in (("the core", core_steps), ("the whole layer", layer_steps)):
        times = interleave(steps, setup.device, setup.seconds)
        ours = times.pop("ours")
        stock_time = min(times.values(), key=lambda timing: timing.median)
        rows.append(
            {
                "precision": setup.precision,
                "sparsity": sparsity,
                "part": part,
                "backend": backends_of(steps["ours"]),
                "ours": asdict(ours),
                "stock": asdict(stock_time),
                "speedup": stock_time.median / ours.median,
            }
        )
    return rows


def main() -> None:
    args, setups = parse_setups(make_parser(__doc__), seconds=2)
    torch.manual_seed(0)
    rows = []
    for setup in setups:
        setup_rows = [row for sparsity in SPARSITIES for row in time_steps(setup, sparsity)]
        table = [["dead", "", "backend", "ours: ms", "stock pruned: ms", "speed-up"]]
        for row in setup_rows:
            milliseconds = (f"{row[side]['median']:.3g}" for side in ("ours", "stock"))
            table.append(
                [f"{row['sparsity']:.1%}", row["part"], row["backend"], *milliseconds, f"{row['speedup']:.2f}x"]
            )
        core = shape(DEFAULT_RANKS[args.device.type])
        print_table(f"{setup}; batch {BATCH}; {FEATURES} features; core {core}", table)
        rows += setup_rows
    write_json(args, rows=rows)


if __name__ == "__main__":
    main()
