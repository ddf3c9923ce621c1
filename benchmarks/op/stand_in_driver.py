"""A Triton driver with no GPU behind it. The real launcher compiles for it what it would launch, and nothing runs."""

from dataclasses import dataclass
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

_SHARED_BYTES = 99 * 1024  # a block's limit on sm_86 and sm_89, which is the smallest
_MAX_THREADS = 1024


@dataclass(frozen=True)
class Binary:
    name: str
    cubin: bytes


@dataclass(frozen=True)
class Launched:
    binary: Binary
    grid: tuple[int, int, int]
    arguments: tuple


class StandInDriver:
    """Keeps the binaries that were loaded, and the launches if `records` is set."""

    def __init__(self, architecture: int, records: bool) -> None:
        self._architecture = architecture
        self.records = records
        self.utils = self
        self.binaries: list[Binary] = []
        self.launches: list[Launched] = []

    @classmethod
    def install(cls, architecture: int, records: bool = True) -> "StandInDriver":
        """Makes a new stand-in Triton's active driver, and returns it. `architecture` is such as 90, for sm_90."""
        driver = cls(architecture, records=records)
        triton.runtime.driver.set_active(driver)
        return driver

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self._architecture, warp_size=32)

    def get_current_device(self) -> int:
        return self._architecture  # Triton keeps its compiled kernels by device

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {"max_shared_mem": _SHARED_BYTES}

    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple:
        """Returns the module, the function, the counts of registers and of spills, and the most threads."""
        binary = Binary(name, cubin)
        self.binaries.append(binary)
        return binary, binary, 0, 0, _MAX_THREADS

    def unload_module(self, module: Binary) -> None:
        """Does nothing, since nothing was loaded."""

    def launcher_cls(self, source: Any, metadata: Any) -> Any:
        return self._launch

    @staticmethod
    def _launch(x: int, y: int, z: int, stream: int, binary: Binary, *arguments: Any) -> None:
        driver = triton.runtime.driver.active  # an earlier stand-in may have loaded this kernel
        if driver.records:
            driver.launches.append(Launched(binary, (x, y, z), arguments[4:]))  # after Triton's metadata and hooks
