"""Where the pieces keep their files, and how large their problems are."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Each input's path under `inputs`. The folder is the number of the piece with which it travels.
MARKET = "1/market.tar.gz"
PACKAGES = "1/packages.tar.xz"
RESNET = "2/resnet50.safetensors"
DINOV2 = "3/dinov2.safetensors"
TRANSFER = "4/transfer.tar.gz"
DETECTOR = "5/detector"


@dataclass(frozen=True)
class Workspace:
    """A folder that git ignores, and that stays between pieces. A rehearsal is small, and runs on the CPU."""

    folder: Path
    is_rehearsal: bool = False

    @property
    def device(self) -> str:
        return "cpu" if self.is_rehearsal else "cuda"

    @property
    def inputs(self) -> Path:
        return self.folder / "inputs"

    @property
    def packages(self) -> Path:
        """The folder of the Python packages that have travelled with the inputs."""
        return self.folder / "packages"

    @property
    def runs(self) -> Path:
        return self.folder / "runs"

    @property
    def results(self) -> Path:
        """The folder that each piece's archive is made of. It holds logs and figures, and no picture or model."""
        return self.folder / "results"

    def part(self, name: str) -> Path:
        """Returns the file of the figures that `benchmarks/record.py` stores under this name."""
        return self.results / "parts" / f"{name}.json"

    def dataset(self, archive: str) -> Path:
        """Returns the folder into which an input is unpacked."""
        return self.folder / "data" / Path(archive).name.removesuffix(".tar.gz")

    def model(self, run: str) -> Path:
        return self.runs / run / "model.safetensors"

    @cached_property
    def site(self) -> Path:
        """The folder of the compiled module. Its name changes with the sources, so a stale build is never used."""
        sources = sorted(path for path in (ROOT / "csrc").rglob("*") if path.is_file())
        digest = hashlib.sha256()
        for path in (*sources, ROOT / "CMakeLists.txt", ROOT / "setup.py"):
            digest.update(path.read_bytes())
        return self.folder / f"site-{digest.hexdigest()[:16]}"

    def environment(self) -> dict[str, str]:
        """Returns the steps' environment. The Python comes from the checkout, and nothing may be downloaded."""
        paths = ROOT, self.site, self.packages, ROOT / ".ci"
        added = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
        if self.is_rehearsal:
            added["CUDA_VISIBLE_DEVICES"] = ""
        return os.environ | added
