"""What every piece starts with: the build, and the unpacking of the packages and datasets that have arrived."""

import sys
from functools import partial
from pathlib import Path

from gpu_check.steps import Runner
from gpu_check.workspace import MARKET, PACKAGES, TRANSFER

# By Python, since `tar` would need the program xz.
_EXTRACT = "import sys, tarfile; tarfile.open(sys.argv[1]).extractall(sys.argv[2])"


def _build(runner: Runner) -> None:
    """Builds offline against the installed packages. If the CUDA kernels do not compile, it builds without them."""
    workspace = runner.workspace
    if workspace.site.is_dir():
        return
    offline = "--no-build-isolation", "--no-deps", "--no-index", "--disable-pip-version-check"
    install = sys.executable, "-m", "pip", "install", *offline, "--target", workspace.site, "."
    demands_cuda = {} if workspace.is_rehearsal else {"REID_SPARSE_CUDA": "1"}
    if not runner.run("build", install, 180, demands_cuda):
        runner.run("build-without-cuda", install, 120, {"REID_SPARSE_CUDA": "0"})


def _unpack(runner: Runner, archive: str, folder: Path) -> None:
    source = runner.workspace.inputs / archive
    name = f"unpack-{folder.name}"
    if source.exists() and not runner.has_passed(name):
        folder.mkdir(parents=True, exist_ok=True)
        runner.run(name, [sys.executable, "-c", _EXTRACT, source, folder], 60)


def prepare(runner: Runner) -> None:
    """Does what an earlier piece has not done already."""
    workspace = runner.workspace
    runner.together(
        partial(_build, runner),
        partial(_unpack, runner, PACKAGES, workspace.packages),
        *(partial(_unpack, runner, archive, workspace.dataset(archive)) for archive in (MARKET, TRANSFER)),
    )
