"""Packs the pieces' inputs, each small enough to travel with one call."""

import csv
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

from gpu_check.workspace import DETECTOR, DINOV2, MARKET, PACKAGES, RESNET, TRANSFER
from reid_sparse.data import load_dataset
from reid_sparse.data.checks import check
from reid_sparse.data.layouts import market1501
from reid_sparse.errors import InputError
from reid_sparse.files import read_tensors
from reid_sparse.model.backbones.base import download_weights

MAX_INPUT_BYTES = 60_000_000  # of one piece's input

_WHEEL_PLATFORMS = "manylinux2014_x86_64", "manylinux_2_28_x86_64"


@dataclass(frozen=True)
class InputSources:
    market: Path
    transfer: Path  # a dataset with a test set
    resnet: str  # a safetensors file, or a repository on the Hugging Face hub
    dinov2: str
    detector: str  # a folder, or a repository
    packages: Sequence[str]  # as pip takes them
    python_version: str  # on the GPU's machine, such as 3.12


def _write_archive(target: Path, members: Mapping[str, Path | bytes]) -> None:
    """Writes a .tar.gz or .tar.xz. The files get no owner and no time, so that their headers compress well."""
    with tarfile.open(target, "w:xz") if target.suffix == ".xz" else tarfile.open(target, "w:gz") as archive:
        for name, source in members.items():
            content = source if isinstance(source, bytes) else source.read_bytes()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def pack_training_set(source: Path, target: Path) -> None:
    """Packs the images that a run reads, which leaves out Market-1501's junk, and the file of their labels."""
    dataset = load_dataset(source)
    check(dataset)
    root = Path(os.path.commonpath(dataset.paths))
    labels = [market1501.LABELS.find(root)] if dataset.published else list(root.glob("*.csv"))
    images = {str(path.relative_to(root)): path for path in sorted(dataset.paths)}
    _write_archive(target, images | {path.name: path for path in labels})


def pack_test_set(source: Path, target: Path) -> None:
    """Packs a dataset's queries and gallery, with a CSV that lists them."""
    dataset = load_dataset(source, attributes=False)
    check(dataset, training=False)
    members: dict[str, Path | bytes] = {}
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["path", "identity", "camera", "split"])
    for split, samples in {"query": dataset.query, "gallery": dataset.gallery}.items():
        for number, sample in enumerate(samples):
            name = f"{split}/{number}{sample.path.suffix}"
            members[name] = sample.path
            table.writerow([name, sample.identity, sample.camera, split])
    members[f"{source.stem}.csv"] = text.getvalue().encode()
    _write_archive(target, members)


def pack_weights(source: str, target: Path) -> None:
    """Writes the weights in float16, at half their size. A tensor whose values would overflow stays as it is."""
    tensors, _ = read_tensors(Path(source) if Path(source).exists() else download_weights(source))
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and tensor.half().isfinite().all():
            tensors[name] = tensor.half()
    save_file(tensors, target)


def pack_detector(source: str, target: Path) -> None:
    """Copies the detector's configuration, which is all that timing it needs."""
    target.mkdir(exist_ok=True)
    for name in ("config.json", "preprocessor_config.json"):
        path = Path(source, name) if Path(source).is_dir() else hf_hub_download(source, name)
        shutil.copyfile(path, target / name)


def pack_packages(packages: Sequence[str], python_version: str, target: Path) -> None:
    """Packs the packages and their dependencies, from their wheels for that Python on x86-64 Linux.

    They travel installed, since xz then makes them much smaller than the wheels.
    """
    with tempfile.TemporaryDirectory() as folder:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder]
        install += ["--only-binary=:all:", "--implementation=cp", f"--python-version={python_version}"]
        install += [f"--platform={platform}" for platform in _WHEEL_PLATFORMS]
        if packages and subprocess.call([*install, "--disable-pip-version-check", *packages]):
            raise InputError(f"pip could not fetch wheels of {', '.join(packages)} for Python {python_version}")
        files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        _write_archive(target, {str(path.relative_to(folder)): path for path in files})


def pack(sources: InputSources, inputs: Path) -> None:
    """Writes a folder for each piece into `inputs`, and prints its size. Refuses one that is too large."""
    folders = [(inputs / name).parent for name in (MARKET, RESNET, DINOV2, TRANSFER, DETECTOR)]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    pack_packages(sources.packages, sources.python_version, inputs / PACKAGES)
    pack_training_set(sources.market, inputs / MARKET)
    pack_weights(sources.resnet, inputs / RESNET)
    pack_weights(sources.dinov2, inputs / DINOV2)
    pack_test_set(sources.transfer, inputs / TRANSFER)
    pack_detector(sources.detector, inputs / DETECTOR)
    sizes = {folder: sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) for folder in folders}
    for folder, size in sizes.items():
        print(f"{folder}: {size / 1e6:.1f} MB")
    if too_large := [str(folder) for folder, size in sizes.items() if size >= MAX_INPUT_BYTES]:
        raise InputError(f"an input must be under {MAX_INPUT_BYTES / 1e6:.0f} MB, which {', '.join(too_large)} is not")
