"""HOOI against TensorLy's, with the same start, tolerance and limit of sweeps. Needs `pip install tensorly`."""

import time

import tensorly
import torch
from tensorly.decomposition import tucker

from benchmarks.harness.command_line import make_parser, print_table, write_json
from benchmarks.harness.timing import describe
from reid_sparse import SparseTuckerFusion, mode_product
from reid_sparse.tucker import hooi

SHAPE = (2048, 751, 32)
RANKS = (256, 128, 16)


def make_tensor(device: torch.device) -> torch.Tensor:
    """Returns a tensor of SHAPE and RANKS, under noise of half its norm."""
    torch.manual_seed(0)
    layer = SparseTuckerFusion((SHAPE[0], SHAPE[2]), SHAPE[1], RANKS, normalize=False)
    signal = layer.to_dense().detach()
    return (signal / signal.std() + torch.randn(SHAPE) / 2).to(device)


def main() -> None:
    args = make_parser(__doc__).parse_args()
    tensor = make_tensor(args.device)

    def tensorly_tucker(backend: str) -> tuple:
        with tensorly.backend_context(backend):
            return tucker(tensor.cpu().numpy() if backend == "numpy" else tensor, list(RANKS))

    contenders = {
        "ours": lambda: hooi(tensor, RANKS),
        "TensorLy on numpy": lambda: tensorly_tucker("numpy"),
        "TensorLy on pytorch": lambda: tensorly_tucker("pytorch"),
    }
    rows = {}
    for name, decompose in contenders.items():
        before = time.perf_counter()
        core, factors = decompose()
        rebuilt = torch.as_tensor(core).cpu().to(tensor)  # waits for the device
        seconds = time.perf_counter() - before
        for mode, factor in enumerate(factors):
            rebuilt = mode_product(rebuilt, torch.as_tensor(factor).to(tensor), mode)
        error = (rebuilt - tensor).double().norm() / tensor.double().norm()
        rows[name] = {"seconds": seconds, "relative_error": float(error)}
    table = [["", "seconds", "relative error"]]
    for name, row in rows.items():
        table.append([name, f"{row['seconds']:.1f}", f"{row['relative_error']:.6f}"])
    print_table(f"{describe(args.device)}; float32; {SHAPE} to {RANKS}", table)
    write_json(args, rows=rows)


if __name__ == "__main__":
    main()
