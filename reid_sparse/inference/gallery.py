"""A searchable set of crops: an index, with a copy of the model that made it."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from reid_sparse.data.checks import some
from reid_sparse.data.images import read_each
from reid_sparse.data.listing import images_under
from reid_sparse.errors import InputError
from reid_sparse.files import Format, locked, write_atomically
from reid_sparse.inference.extractor import Extractor
from reid_sparse.inference.inputs import Picture
from reid_sparse.model import TwoStreamModel, read_model
from reid_sparse.retrieval import Calibration, calibrate
from reid_sparse.retrieval.calibration import MAX_RATE, MAX_TRIALS
from reid_sparse.retrieval.index import Condition, Hit, Index, Stamp

CALIBRATION_FORMAT = Format("reid_sparse calibration")

_MODEL, _CALIBRATION = "index-model.safetensors", "calibration.safetensors"
_SHARD_ITEMS, _SHARD_SECONDS = 16384, 60  # a kill loses no more work than either


@dataclass(frozen=True)
class Answer:
    hits: list[Hit]  # the nearest, whether they match or not
    matches: list[bool | None]  # for each hit; None where there is no threshold
    threshold: float | None
    false_accept_rate: float
    verdict: str


def _identity_of(model: TwoStreamModel) -> str:
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        digest.update(tensor.contiguous().numpy().tobytes())
    digest.update(json.dumps([model.architecture.image_size, model.attributes]).encode())
    return digest.hexdigest()


def _images(source: Path) -> list[Path]:
    source = source.expanduser().resolve()
    paths = images_under(source) if source.is_dir() else [source] if source.is_file() else []
    if not paths:
        raise InputError(f"there are no images in {source}")
    return paths


def _stamp(path: Path) -> Stamp:
    """A link to nothing has one too, and is reported when it is read."""
    status = path.stat() if path.exists() else path.lstat()
    return status.st_size, status.st_mtime_ns


class Gallery:
    """Opens the index in `folder`. With `model`, makes it if there is none, and refuses one of another model."""

    def __init__(self, folder: str | Path, model: str | Path | None = None, device: str | None = None) -> None:
        self.folder = Path(folder).expanduser()
        exists = (self.folder / _MODEL).is_file()
        if not exists and model is None:
            raise InputError(f"{self.folder} is not an index; make one with `reid-sparse search index` and --model")
        if not exists and (self.folder.is_file() or any(self.folder.glob("[!.]*"))):
            raise InputError(f"{self.folder} is neither an index nor an empty folder")
        self._source = self.folder / _MODEL if exists else Path(model or "").expanduser()
        network, self._header = read_model(self._source)
        self._identity = _identity_of(network)
        if exists and model is not None and _identity_of(read_model(model)[0]) != self._identity:
            raise InputError(f"{self.folder} was made by another model than {model}; give that model a new index")
        self.extractor, self.index = Extractor(network, device), Index(self.folder, self._identity)

    def add(self, *sources: str | Path) -> tuple[int, list[str]]:
        """Embeds the new and changed images in these folders. Returns their count, and each broken one's fault."""
        stamps = {str(path): _stamp(path) for source in sources for path in _images(Path(source))}
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder):
            if not (self.folder / _MODEL).exists():
                write_atomically(self.folder / _MODEL, self._source.read_bytes())
            self.index.refresh()
            outdated = {}
            for path, stamp, place in self.index.entries():
                if stamps.get(path) == stamp:
                    del stamps[path]
                elif path in stamps:
                    outdated[path] = place
            return self._embed(stamps, outdated)

    def _embed(self, stamps: dict[str, Stamp], outdated: dict[str, tuple[int, int]]) -> tuple[int, list[str]]:
        images = read_each([Path(path) for path in stamps], self.extractor.image_size)
        pending = iter(tqdm(zip(stamps, images, strict=True), "embedding", len(stamps), unit="image", disable=None))
        broken: list[str] = []

        def one_shard(paths: list[str]) -> Iterator[np.ndarray]:
            deadline = time.monotonic() + _SHARD_SECONDS
            for path, image in pending:
                if isinstance(image, InputError):
                    broken.append(str(image))
                    continue
                paths.append(path)
                yield image
                if len(paths) == _SHARD_ITEMS or time.monotonic() > deadline:
                    return

        while True:
            paths: list[str] = []
            features = self.extractor.extract_resized(one_shard(paths))
            if not paths:
                return len(stamps) - len(broken), broken
            files, replaces = [(path, stamps[path]) for path in paths], [outdated[p] for p in paths if p in outdated]
            self.index.append(files, features.two_part, features.probabilities, replaces)

    def calibrate(self, strangers: str | Path) -> Calibration:
        """Sets the thresholds from crops of people who are not in the index, in place of the model's own."""
        paths = _images(Path(strangers))
        if not len(self.index):
            raise InputError(f"{self.folder} is empty")
        if indexed := {path for path, _, _ in self.index.entries()} & set(map(str, paths)):
            raise InputError(f"strangers must not be in the index, but these are: {some(sorted(indexed), 3)}")
        queries = self.extractor.embed_two_part(paths[:: -(-len(paths) // MAX_TRIALS)])
        found = calibrate(f"the strangers in {Path(strangers).name}", queries, self.index.embeddings())
        with locked(self.folder):
            CALIBRATION_FORMAT.write(self.folder / _CALIBRATION, {}, asdict(found))
        return found

    def _calibration(self) -> Calibration | None:
        own = self.folder / _CALIBRATION
        fields = CALIBRATION_FORMAT.read(own)[1] if own.exists() else self._header.get("calibration")
        return Calibration(**fields) if fields else None

    def _conditions(self, attributes: Mapping[str, str]) -> list[Condition]:
        known, first = {}, 0
        for name, values in self.extractor.attribute_values.items():
            known[name.lower()], first = (range(first, first + len(values)), values), first + len(values)
        conditions = []
        for name, value in attributes.items():
            if name.lower() not in known:
                raise InputError(f"the model has no attribute {name!r}; it has {', '.join(known) or 'none'}")
            columns, values = known[name.lower()]
            if value.lower() not in values:
                raise InputError(f"{name} must be one of {', '.join(values)}; got {value!r}")
            conditions.append((columns, columns[values.index(value.lower())]))
        return conditions

    def search(
        self,
        image: Picture | None = None,
        attributes: Mapping[str, str] | None = None,
        top: int = 10,
        false_accept_rate: float = 0.01,
    ) -> Answer:
        """By an image, by attributes such as {"backpack": "yes"}, or by an image among the crops that have them."""
        conditions, rate = self._conditions(attributes or {}), false_accept_rate
        if image is None and not conditions:
            raise InputError("search by an image, by attributes, or by both")
        if not 0 < rate <= MAX_RATE or top < 1:
            raise InputError(f"the false-accept rate must be above 0 and at most {MAX_RATE}, and top at least 1")
        hits = self.index.search(None if image is None else self.extractor.embed_two_part([image]), conditions, top)
        if image is None:
            fits: list[bool | None] = [hit.fits for hit in hits]
            return Answer(hits, fits, None, rate, f"{_count(fits)}: a match has each asked value as its likeliest.")
        calibration = self._calibration()
        threshold = calibration.threshold(len(self.index), rate) if calibration else None
        if calibration is None or threshold is None:
            verdict = (
                f"Undecided: too few strangers were tried to set a threshold at a false-accept rate of {rate * 100:g}% "
                f"for {len(self.index)} items. Run `reid-sparse search calibrate`, or allow a higher rate."
            )
            return Answer(hits, [None] * len(hits), None, rate, verdict)
        above: list[bool | None] = [hit.score > threshold for hit in hits]
        verdict = (
            f"{_count(above)} above {threshold:.3f}, the threshold for a false-accept rate of {rate * 100:g}% "
            f"of queries, calibrated on {calibration.source}."
        )
        return Answer(hits, above, threshold, rate, verdict)


def _count(matches: Sequence[bool | None]) -> str:
    count = sum(map(bool, matches))
    return f"{count} of the best {len(matches)} match" if count else "No match"
