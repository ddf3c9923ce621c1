"""Training through `SparseTuckerFusion` with dead slices, against stock PyTorch on a layer that was cut down first."""

import copy
from dataclasses import asdict
from functools import partial

import rivals
import torch
from command_line import make_parser, print_table, write_json
from comparison import DEFAULT_RANKS, Setup, parse_setups
from points import BATCH, SPARSITY, shape
from timing import Call, interleave
from torch import Tensor, nn

from reid_sparse import SparseTuckerFusion
from reid_sparse.tucker import CoreAdam

SPARSITIES = (SPARSITY, 0.75, 0.9)
FEATURES = 512  # of each input, and of the output


def _stock_layer(layer: SparseTuckerFusion, form: rivals.Form) -> SparseTuckerFusion:
    small = layer.compact()
    small.core = nn.Parameter(small.core.detach().permute(form.order).contiguous())
    small.fuse = lambda u, v: form.product(u, small.core, v)  # type: ignore[method-assign]
    small.project = lambda f, g: (small.norm_u(f @ small.factor_u), small.norm_v(g @ small.factor_v))  # type: ignore[method-assign]
    return small


def _passes(layer: nn.Module, inputs: Tensor, setup: Setup) -> Tensor:
    layer.zero_grad()
    with rivals.autocast(setup.device, setup.dtype):
        logits = layer(inputs[0], inputs[1])
    logits.backward(inputs[2].to(logits.dtype))
    return logits.detach()


def _step(passes: Call, optimizers: list[torch.optim.Optimizer]) -> None:
    passes()
    for optimizer in optimizers:
        optimizer.step()


def _calls(layer: SparseTuckerFusion, inputs: Tensor, setup: Setup, is_ours: bool) -> dict[str, Call]:
    """The learning rate is 0, so that every call does the same work."""
    others = [parameter for parameter in layer.parameters() if not (is_ours and parameter is layer.core)]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(others, lr=0, fused=True)]
    if is_ours:
        optimizers.append(CoreAdam(layer, lr=0))
    passes = partial(_passes, layer, inputs, setup)
    return {"forward + backward": passes, "with Adam": partial(_step, passes, optimizers)}


def compare(setup: Setup, sparsity: float) -> list[dict]:
    """Returns a row for each of the two things that are timed."""
    ranks = DEFAULT_RANKS[setup.device.type]
    layer = SparseTuckerFusion((FEATURES, FEATURES), FEATURES, ranks, backend=setup.backend).to(setup.device)
    layer.prune(rivals.random_slices(layer.ranks, sparsity, setup.device))
    inputs = torch.randn(3, BATCH, FEATURES, device=setup.device)
    contenders = {"ours": _calls(copy.deepcopy(layer), inputs, setup, is_ours=True)}
    expected = _passes(layer, inputs, setup).float()
    for name, form in rivals.stock_forms(setup.device, with_compile=False).items():
        stock = _stock_layer(layer, form)
        if not (_passes(stock, inputs, setup) - expected).norm() < 3e-2 * expected.norm():
            raise SystemExit(f"error: the layer on {name} gives other outputs than ours; nothing is timed")
        contenders[name] = _calls(stock, inputs, setup, is_ours=False)
    rows = []
    for timed in contenders["ours"]:
        times = interleave({name: calls[timed] for name, calls in contenders.items()}, setup.device, setup.seconds)
        ours = times.pop("ours")
        stock_time = min(times.values(), key=lambda timing: timing.median)
        rows.append(
            {"precision": setup.precision, "sparsity": sparsity, "timed": timed}
            | {"ours": asdict(ours), "stock": asdict(stock_time), "speedup": stock_time.median / ours.median}
        )
    return rows


def main() -> None:
    args, setups = parse_setups(make_parser(__doc__), seconds=2)
    torch.manual_seed(0)
    rows = []
    for setup in setups:
        found = [row for sparsity in SPARSITIES for row in compare(setup, sparsity)]
        table = [["dead", "", "ours: ms", "stock pruned: ms", "speed-up"]]
        for row in found:
            milliseconds = (f"{row[side]['median']:.3g}" for side in ("ours", "stock"))
            table.append([f"{row['sparsity']:.1%}", row["timed"], *milliseconds, f"{row['speedup']:.2f}x"])
        core = shape(DEFAULT_RANKS[args.device.type])
        print_table(f"{setup}; batch {BATCH}; {FEATURES} features; core {core}", table)
        rows += found
    write_json(args, rows=rows)


if __name__ == "__main__":
    main()
