"""The steps that run pytest, and what the outcome of the kernels' tests means for later steps."""

import re
import sys

from gpu_check.steps import Runner
from gpu_check.workspace import ROOT, Workspace

KERNELS = ("cuda", "triton")

_OPS = "python_tests/ops"
_SANITIZED_FILES = [f"{_OPS}/test_{name}.py" for name in ("cuda", "update", "mode_product", "core_product")]
_CHOICE_TESTS = "test_auto"


def _pytest(workspace: Workspace, workers: int, *arguments: str) -> list[str]:
    if workspace.is_rehearsal:
        workers = min(workers, 1)
        arguments = ("-p", "gpu_check.few_tests", *arguments)
    return [sys.executable, "-m", "pytest", "-q", "--tb=short", f"-n{workers}", f"--maxprocesses={workers}", *arguments]


def _keyword(workspace: Workspace, backend: str) -> str:
    """Returns what the names of a backend's tests hold. In a rehearsal the CPU's kernels stand in for CUDA's."""
    if workspace.is_rehearsal and backend == "cuda":
        return "cpu-cpu"
    return f"{backend}-{workspace.device}"


def test_kernels(runner: Runner, backend: str) -> None:
    """Runs a backend's tests in processes of their own, since after a bad access CUDA refuses all further work."""
    selection = _OPS, "-k", _keyword(runner.workspace, backend)
    runner.run(f"tests-{backend}", _pytest(runner.workspace, 4, "--dist=worksteal", *selection), 240)


def test_choice(runner: Runner) -> None:
    runner.run("tests-auto", _pytest(runner.workspace, 0, _OPS, "-k", _CHOICE_TESTS), 240)


def test_the_rest(runner: Runner) -> None:
    done = [*(_keyword(runner.workspace, backend) for backend in KERNELS), _CHOICE_TESTS]
    runner.run("tests-other", _pytest(runner.workspace, 8, "-k", f"not ({' or '.join(done)})"), 540)


def passing_kernels(runner: Runner) -> list[str]:
    """Returns the backends whose tests have passed."""
    return [backend for backend in KERNELS if runner.has_passed(f"tests-{backend}")]


def kernel_filters() -> list[str]:
    """Returns compute-sanitizer's options for checking our kernels alone. It would take far longer over torch's."""
    sources = sorted((ROOT / "reid_sparse/ops").glob("**/triton/*.py"))
    names = [name for path in sources for name in re.findall(r"^def (\w+_kernel)\(", path.read_text(), re.MULTILINE)]
    filters = ["kernel_substring=reid_sparse", *(f"kernel_name={name}" for name in names)]
    return [word for pair in filters for word in ("--kernel-name", pair)]


def sanitize(runner: Runner, tool: str, backend: str) -> None:
    """Runs a backend's tests under one tool of compute-sanitizer. That needs a GPU, so a rehearsal runs them bare."""
    workspace = runner.workspace
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *kernel_filters()]
    if workspace.is_rehearsal:
        sanitizer = []
    tests = _pytest(workspace, 0, *_SANITIZED_FILES, "-k", f"{_keyword(workspace, backend)} and not recipes_shape")
    # Without torch's caching allocator, an access past a tensor is an access past an allocation.
    runner.run(f"{tool}-{backend}", [*sanitizer, *tests], 300, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
