"""A rehearsal's inputs: generated pedestrians, the real networks with random weights, and an empty package."""

import platform
import zipfile
from pathlib import Path

import timm
from safetensors.torch import save_file

from gpu_check.pack import InputSources
from reid_sparse.data.demo import generate_demo
from reid_sparse.extras import require


def _random_weights(network: str, path: Path) -> str:
    save_file(timm.create_model(network).state_dict(), path)
    return str(path)


def _small_detector(folder: Path) -> str:
    transformers = require("transformers")
    config = transformers.DetrConfig(encoder_layers=1, decoder_layers=1, id2label={0: "person"})
    config.save_pretrained(folder)
    transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 128}).save_pretrained(folder)
    return str(folder)


def empty_wheel(folder: Path, name: str, tag: str = "py3-none-any", requires: str | None = None) -> str:
    """Writes a wheel with one empty module of this name. Returns its path."""
    path = folder / f"{name}-1-{tag}.whl"
    dependency = f"Requires-Dist: {requires}\n" if requires else ""
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{dependency}")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
    return str(path)


def make_sources(folder: Path) -> InputSources:
    """Writes into `folder` all that `pack` takes."""
    generate_demo(folder / "people", train_identities=6, test_identities=4)
    return InputSources(
        market=folder / "people",
        transfer=folder / "people",
        resnet=_random_weights("resnet50", folder / "resnet50.safetensors"),
        dinov2=_random_weights("vit_small_patch14_dinov2", folder / "dinov2.safetensors"),
        detector=_small_detector(folder / "detector"),
        packages=[empty_wheel(folder, "stand_in")],
        python_version=platform.python_version(),
    )
