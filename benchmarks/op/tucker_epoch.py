"""The time of a whole epoch of examples/link_prediction.py, with our layer and with each stock form in its place."""

import copy
import importlib.util
import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import Call, describe, interleave
from benchmarks.op import rivals
from benchmarks.op.comparison import backends_of
from reid_sparse import SparseTuckerFusion
from reid_sparse.allocator import keep_freed_memory
from reid_sparse.cli.options import positive
from reid_sparse.tucker import SparsitySchedule

DEAD_SHARES = (0, 0.25, 0.5)
BATCH = 128
LEARNING_RATE = 0.003
_LONG_RUN_STEPS = 1_000_000  # the schedule shrinks the slices, but kills no more


def load_example() -> Any:
    path = Path(__file__).parents[2] / "examples" / "link_prediction.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def with_stock_form(model: Any, form: rivals.Form) -> Any:
    """Returns a copy of the model, whose core is stored in the order that the form likes."""

    def fuse(u: Tensor, v: Tensor) -> Tensor:
        return form.product(u, model.fusion.core, v)

    model = copy.deepcopy(model)
    model.fusion.core = nn.Parameter(model.fusion.core.detach().permute(form.order).contiguous())
    model.fusion.fuse = fuse
    return model


def epochs(folder: Path, size: int, device: torch.device, with_compile: bool) -> dict[str, dict[str, Call]]:
    """Returns the calls that each train for an epoch, by team and form."""
    example = load_example()
    graph = example.Graph(folder)
    steps = math.ceil(len(graph.answers["train"]) / BATCH)
    forms = rivals.stock_forms(device, with_compile)
    teams: dict[str, dict[str, Call]] = {}
    for share in DEAD_SHARES:
        model = example.TuckER(graph, size, size, SparseTuckerFusion).to(device)
        model.fusion.prune(share)
        schedule = SparsitySchedule(model.fusion, share, _LONG_RUN_STEPS) if share else None
        optimizers = example.make_optimizers(model, LEARNING_RATE, schedule)
        teams[f"ours {share}"] = {"ours": partial(example.train_epoch, model, graph, optimizers, steps)}
        compact = copy.deepcopy(model)
        compact.fusion = model.fusion.compact()
        teams[f"stock {share}"] = {}
        for name, form in forms.items():
            stock = with_stock_form(compact, form)
            adam = torch.optim.Adam(stock.parameters(), LEARNING_RATE, fused=True)
            teams[f"stock {share}"][name] = partial(example.train_epoch, stock, graph, [adam], steps)
    return teams


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path, help="with train.txt, valid.txt and test.txt")
    parser.add_argument("--size", type=positive, default=200, help="of each mode of the core (default: %(default)s)")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out of the stock forms")
    args = parser.parse_args()
    if args.device.type == "cpu":
        keep_freed_memory()
    torch.manual_seed(0)
    teams = epochs(args.folder, args.size, args.device, not args.no_compile)
    calls = {f"{team}/{form}": call for team, forms in teams.items() for form, call in forms.items()}
    times = interleave(calls, args.device, seconds=0, rounds=7)
    fastest = {team: min((times[f"{team}/{form}"].median, form) for form in forms) for team, forms in teams.items()}
    rows = []
    table = [["dead", "backend", "ours, ms", "vs einsum", "vs stock dense", "vs stock pruned"]]
    for share in DEAD_SHARES:
        ours, _ = fastest[f"ours {share}"]
        speedup = {
            "einsum": times["stock 0/einsum"].median / ours,
            "stock dense": fastest["stock 0"][0] / ours,
            "stock pruned": fastest[f"stock {share}"][0] / ours,
        }
        backend = backends_of(teams[f"ours {share}"]["ours"])
        rows.append({"dead": share, "backend": backend, "milliseconds": ours, "speedup": speedup})
        table.append([f"{share:.0%}", backend, f"{ours:.0f}", *(f"{gain:.2f}x" for gain in speedup.values())])
    print_table(f"{describe(args.device)}; {args.folder.name}; fastest stock form: {fastest['stock 0'][1]}", table)
    write_json(args, data=args.folder.name, size=args.size, form=fastest["stock 0"][1], rows=rows)


if __name__ == "__main__":
    main()
