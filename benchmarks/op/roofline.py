"""The least time that a job could take on this machine, by the roofline model."""

from collections.abc import Mapping

import torch

from benchmarks.harness.timing import Call, Timing
from benchmarks.op.rivals import convolve

_PROBE_SIZES = {"cpu": (1536, 96 << 20), "cuda": (8192, 1 << 30)}  # the side of the product, and the bytes copied


class Roofline:
    """A large matrix product and a large copy, whose times show the machine's peak arithmetic and bandwidth.

    A job's floor is the time that it would take at those peak rates.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        side, copied = _PROBE_SIZES[device.type]
        a, b, c = torch.randn(3, side, side, device=device, dtype=dtype)
        source, target = torch.ones(2, copied, device=device, dtype=torch.uint8)
        self._flops = 2 * side**3
        self._bytes = 2 * copied
        self.calls: dict[str, Call] = {"matmul": lambda: torch.mm(a, b, out=c), "copy": lambda: target.copy_(source)}
        if device.type == "cpu":  # on AMD processors torch's BLAS reaches half of oneDNN's rate
            self.calls["convolution"] = lambda: convolve(a, b)

    def rates(self, timings: Mapping[str, Timing]) -> tuple[float, float]:
        """Returns the peak rates: GFLOP/s, and GB/s counting bytes read and written."""
        product = min(timings[name].median for name in self.calls if name != "copy")
        return self._flops / product / 1e6, self._bytes / timings["copy"].median / 1e6

    def floor(self, timings: Mapping[str, Timing], flops: float, moved_bytes: float) -> float:
        """Returns a job's floor in milliseconds: the longer of the arithmetic and the traffic."""
        arithmetic, bandwidth = self.rates(timings)
        return max(flops / arithmetic, moved_bytes / bandwidth) / 1e6
