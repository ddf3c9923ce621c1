"""CUHK03 (Li et al. 2014) as cuhk-03.mat, under the protocol of Zhong et al. 2017."""

import hashlib
import io
import logging
import re
from pathlib import Path

from PIL import Image

from reid_sparse.data.dataset import Dataset, Sample
from reid_sparse.data.layouts.matlab import open_mat_file
from reid_sparse.errors import InputError
from reid_sparse.files import cache_folder, write_atomically

log = logging.getLogger(__name__)

LAYOUT = "CUHK03 (cuhk-03.mat and cuhk03_new_protocol_config_detected.mat)"
PROTOCOL_FILE_NAME = re.compile(r"cuhk03_new_protocol_config_(detected|labeled)\.mat")

_IMAGE_ARCHIVES = ("cuhk-03.mat", "cuhk03_release/cuhk-03.mat")


def _find_image_archive(folder: Path) -> Path | None:
    for name in _IMAGE_ARCHIVES:
        if (folder / name).is_file():
            return folder / name
    return None


def recognise(root: Path) -> bool:
    """Returns whether `root` holds cuhk-03.mat."""
    return _find_image_archive(root) is not None


def load(root: Path, attributes: bool) -> Dataset:
    """Lists the detected boxes, unless only the protocol of the labeled ones is there."""
    for box_kind in ("detected", "labeled"):
        for folder in (root, root / "cuhk03_release", root.parent):
            protocol = folder / f"cuhk03_new_protocol_config_{box_kind}.mat"
            if protocol.is_file():
                return load_protocol(protocol, attributes=attributes)
    raise InputError(
        f"cuhk03_new_protocol_config_detected.mat is not in {root}; "
        "get it from https://github.com/zhunzhong07/person-re-ranking"
    )


def load_protocol(protocol: Path, attributes: bool) -> Dataset:
    """Lists the splits of a protocol file. Images that are not yet in the cache folder are unpacked to it."""
    box_kind = protocol.stem.rpartition("_")[2]  # "detected" or "labeled"
    archive = _find_image_archive(protocol.parent)
    if archive is None:
        raise InputError(f"cuhk-03.mat is not beside {protocol}")
    stamp = repr((str(archive.resolve()), archive.stat().st_size, archive.stat().st_mtime_ns))
    digest = hashlib.sha256(stamp.encode()).hexdigest()[:12]
    folder = cache_folder() / f"cuhk03-{box_kind}-{digest}"
    with open_mat_file(protocol, "CUHK03's protocol file") as variables:
        samples = []
        for name in variables["filelist"]:
            pair, person, view, slot = map(int, name.removesuffix(".png").split("_"))
            identity = f"{pair}_{person:03d}"
            samples.append(Sample(folder / f"{identity}_{view}_{slot:02d}.png", identity, view))
        splits = {}
        for split in ("train", "query", "gallery"):
            numbers = variables[f"{split}_idx"].tolist()  # MATLAB counts from 1
            splits[split] = tuple(samples[number - 1] for number in numbers)
    missing = [sample.path for sample in samples if not sample.path.exists()]
    if missing:
        log.info("Unpacking %d images of %s to %s.", len(missing), archive, folder)
        folder.mkdir(exist_ok=True)
        _unpack(archive, box_kind, missing)
    return Dataset(f"CUHK03 ({box_kind})", splits["train"], splits["query"], splits["gallery"], published=True)


def _unpack(archive: Path, box_kind: str, paths: list[Path]) -> None:
    """Writes these images as PNG files. The archive is HDF5, which shows each of MATLAB's arrays transposed."""
    import h5py

    try:
        with h5py.File(archive, "r") as file:
            pairs = [file[reference][()].T for reference in file[box_kind][()].ravel()]
            for path in paths:
                pair, person, _, slot = map(int, path.stem.split("_"))
                png = io.BytesIO()
                pixels = file[pairs[pair - 1][person - 1, slot - 1]][()].T
                Image.fromarray(pixels).save(png, "png", compress_level=1)
                write_atomically(path, png.getvalue(), durable=False)
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot unpack the {box_kind} images of {archive} ({type(error).__name__}: {error})"
        ) from error
