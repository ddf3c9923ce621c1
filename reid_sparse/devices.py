"""Where a command runs, and why not on a GPU."""

import ctypes
import logging
import os
import re
from functools import cache

import torch

from reid_sparse.errors import InputError

log = logging.getLogger(__name__)

_MIN_DRIVER_VERSIONS = {12: 525, 13: 580}  # by CUDA's major version
_IMPORTING_PID = os.getpid()


def driver_cuda_version() -> tuple[int, int] | None:
    """Returns the newest version of CUDA that NVIDIA's driver runs, or None if there is no such driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    status = driver.cuDriverGetVersion(ctypes.byref(version))
    if status != 0 or version.value == 0:
        return None
    major, rest = divmod(version.value, 1000)
    return major, rest // 10


def _driver_problem() -> str | None:
    """Returns why this torch cannot use the NVIDIA driver that is installed, or None."""
    driver = driver_cuda_version()
    if driver is None:
        return None
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA; install a build that has it"
    torch_cuda = int(torch.version.cuda.partition(".")[0])
    major, minor = driver
    if major >= torch_cuda:
        return None
    min_driver = _MIN_DRIVER_VERSIONS.get(torch_cuda)
    advice = f"driver {min_driver} or newer" if min_driver else "a newer driver"
    return (
        f"torch {torch.__version__} is built for CUDA {torch_cuda}, and NVIDIA's driver runs CUDA "
        f"{major}.{minor} at most; install {advice}, or a build of torch for CUDA {major}"
    )


def _architecture_problem(index: int) -> str | None:
    """Returns a reason if the GPU is older than all that this torch has kernels for, or None."""
    arch_list = " ".join(torch.cuda.get_arch_list())
    architectures = [int(number) for number in re.findall(r"(?:sm|compute)_(\d+)", arch_list)]
    major, minor = torch.cuda.get_device_capability(index)
    if not architectures or 10 * major + minor >= min(architectures):
        return None
    return (
        f"{torch.cuda.get_device_name(index)} is sm_{major}{minor}, and torch {torch.__version__} has kernels only "
        f"from sm_{min(architectures)} on; install a build of torch for an older CUDA, such as 12.6"
    )


def _gpu_count() -> int:
    """Returns how many GPUs CUDA can open. torch's own count includes those whose driver is too old."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _installation_problem(index: int) -> str | None:
    return _architecture_problem(index) if index < _gpu_count() else _driver_problem()


def gpu_problem(index: int) -> str | None:
    """Returns why the GPU of this number cannot be used, or None if it can."""
    if problem := _installation_problem(index):
        return problem
    return None if index < _gpu_count() else f"torch finds {_gpu_count()} GPU(s)"


def _local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


@cache
def default_device() -> str:
    """Returns "cuda" if a GPU can be used, and else "cpu". It warns once if the installation is the cause."""
    if problem := _installation_problem(_local_rank()):
        log.warning("Running on the CPU, since the GPU cannot be used: %s.", problem)
        return "cpu"
    return "cuda" if _gpu_count() else "cpu"


def use_one_thread_if_forked() -> None:
    """Keeps torch from waiting for ever, in a forked process, for the OpenMP threads that only its parent has."""
    if os.getpid() != _IMPORTING_PID:
        torch.set_num_threads(1)


def pick_device(name: str | torch.device | None) -> torch.device:
    """Returns the named device, or else a GPU if there is one. Under torchrun, that is the GPU of the local rank."""
    use_one_thread_if_forked()
    name = name or default_device()
    kind, _, number = str(name).partition(":")
    is_numbered_gpu = kind == "cuda" and number.isdecimal()
    if str(name) not in ("cpu", "cuda") and not is_numbered_gpu:
        raise InputError(f"device must be cpu, cuda or cuda:N; got {name!r}")
    if kind == "cpu":
        return torch.device(kind)
    index = int(number) if number else _local_rank()
    if problem := gpu_problem(index):
        raise InputError(f"device cuda:{index} cannot be used: {problem}")
    return torch.device(kind, index)
