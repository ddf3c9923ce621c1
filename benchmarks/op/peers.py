"""Other packages' models, forward + backward: their own code, the best stock rewrite of their products, and ours.

The packages are no dependencies of this project. The weights are random, and nothing is downloaded.
"""

import gc
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import describe, extra_bytes, interleave
from benchmarks.op.peer_models.stock import BestStock, Shapes
from benchmarks.op.peer_models.workload import Bilinear, Workload
from reid_sparse import bilinear
from reid_sparse.allocator import keep_freed_memory

_TOLERANCE = 2e-3  # of the relative error; rounding flips a few ReLUs, so it is wider than for a product alone
_NEGLIGIBLE_GRADIENT = 1e-4  # of the largest gradient's norm; one that is zero in theory holds only rounding


@dataclass(frozen=True)
class Peer:
    """A model, the package that holds it, and the module and function in `peer_models` that make its workload."""

    title: str
    package: str  # as pip names it
    module: str
    function: str = "build"

    def load(self, device: torch.device) -> Workload:
        build = getattr(import_module(f"benchmarks.op.peer_models.{self.module}"), self.function)
        torch.manual_seed(0)
        return build(device)


PEERS = {
    "xdeepfm": Peer("xDeepFM", "deepctr-torch", "xdeepfm"),
    "tagger": Peer("Stanza's tagger", "stanza", "stanza_models", "build_tagger"),
    "parser": Peer("Stanza's parser", "stanza", "stanza_models", "build_parser"),
    "tucker": Peer("PyKEEN's TuckER", "pykeen", "pykeen_tucker"),
    "dimenet": Peer("DimeNet, on forces", "torch-geometric", "dimenet"),
    "outer-product-mean": Peer("AlphaFold's outer product mean", "torch", "outer_product_mean"),
}


class NotTimedError(Exception):
    """A model cannot be timed. The message says why."""


def check_agreement(contender: str, results: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    """Raises NotTimedError unless each output and gradient is that of the package's own code."""
    if results.keys() != expected.keys():
        names = ", ".join(sorted(results.keys() ^ expected.keys()))
        raise NotTimedError(f"only one of {contender} and the package has: {names}")
    norms = {name: tensor.norm() for name, tensor in expected.items()}
    gradient_names = [name for name in expected if name.startswith("gradient")]
    negligible = _NEGLIGIBLE_GRADIENT * max(float(norms[name]) for name in gradient_names)
    for name, expected_tensor in expected.items():
        scale = norms[name].clamp(min=negligible) if name in gradient_names else norms[name]
        error = float((results[name] - expected_tensor).norm() / scale)
        if not error < _TOLERANCE:
            raise NotTimedError(f"{contender} computes a wrong {name} (relative error {error:.2g})")


def _step_with_peak(workload: Workload, product: Bilinear | None, device: torch.device) -> tuple[dict, int]:
    """Returns a step's results, and the most bytes that it holds beside the model and the batch."""
    results: dict[str, Tensor] = {}
    extra = extra_bytes(lambda: results.update(workload.step(product)), device)
    return results, extra + sum(tensor.nbytes for tensor in results.values())


def _product_shapes(workload: Workload) -> list[Shapes]:
    """Runs the model forward, and returns the distinct shapes of its products."""
    calls = []

    def record(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        calls.append(Shapes.of(input1, input2, weight))
        return bilinear(input1, input2, weight, bias)

    with workload.using(record):
        workload.forward()
    if not calls:
        raise NotTimedError("no product was swapped: this version of the package computes it in another way")
    return list(dict.fromkeys(calls))


def measure(workload: Workload, device: torch.device, seconds: float) -> dict[str, Any]:
    """Checks both rewrites against the package's own code, and times all three."""
    stock = BestStock(_product_shapes(workload), device, workload.second_derivatives)
    rewrites: dict[str, Bilinear] = {"stock": stock, "ours": bilinear}
    peak_bytes = {}
    expected, peak_bytes["package"] = _step_with_peak(workload, None, device)
    for contender, product in rewrites.items():
        results, peak_bytes[contender] = _step_with_peak(workload, product, device)
        check_agreement(contender, results, expected)
    steps = {contender: partial(workload.step, rewrites.get(contender)) for contender in peak_bytes}
    timings = interleave(steps, device, seconds, rounds=3)
    return {
        "milliseconds": {contender: timing.median for contender, timing in timings.items()},
        "peak_bytes": peak_bytes,
        "form": "; ".join(dict.fromkeys(stock.form_names.values())),
        "products": [shapes._asdict() | {"form": form} for shapes, form in stock.form_names.items()],
    }


def _row(peer: Peer, device: torch.device, seconds: float) -> dict[str, Any]:
    try:
        workload = peer.load(device)
    except ImportError as error:
        raise NotTimedError(f"{error}; run `pip install {peer.package}`") from error
    row = {"name": peer.title, "package": peer.package, "version": metadata.version(peer.package)}
    return row | measure(workload, device, seconds)


def _table(rows: list[dict[str, Any]]) -> list[list[str]]:
    table = [["", "package", "its ms", "stock", "ours", "vs package", "vs stock", "its MiB", "stock", "ours", "form"]]
    for row in rows:
        ms = row["milliseconds"]
        times = [f"{median:.0f}" for median in ms.values()]
        gains = [f"{ms[rival] / ms['ours']:.2f}x" for rival in ("package", "stock")]
        peaks = [f"{peak / 2**20:.0f}" for peak in row["peak_bytes"].values()]
        table.append([row["name"], f"{row['package']} {row['version']}", *times, *gains, *peaks, row["form"]])
    return table


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=PEERS, default=list(PEERS), help="default: all")
    add("--seconds", type=float, default=5, help="of timing, for each model; at least 3 rounds (default: %(default)s)")
    add("--fresh-memory", action="store_true", help="on the CPU, do not make malloc keep its pages")
    args = parser.parse_args()
    keeps_pages = args.device.type == "cpu" and not args.fresh_memory and keep_freed_memory()
    rows = []
    errors = []
    for name in args.models:
        peer = PEERS[name]
        print(f"{peer.title} ...", flush=True)
        try:
            rows.append(_row(peer, args.device, args.seconds))
        except NotTimedError as error:
            errors.append(f"error: {peer.title} is not timed: {error}")
        gc.collect()
    if rows:
        print_table(f"{describe(args.device)}; float32; forward + backward of the whole model", _table(rows))
    write_json(args, fresh_memory=not keeps_pages, rows=rows)
    if errors:
        raise SystemExit("\n".join(errors))


if __name__ == "__main__":
    main()
