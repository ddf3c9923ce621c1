"""The runs that studies share. A run is known by its data and settings, and is trained once."""

import hashlib
import json
import logging
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from reid_sparse.data import Dataset
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.unseen import keys_of, without_seen_people
from reid_sparse.devices import pick_device
from reid_sparse.errors import InputError
from reid_sparse.evaluation import Evaluation
from reid_sparse.model import TwoStreamModel, load_model
from reid_sparse.processes import World
from reid_sparse.training import Recipe, override, run_files, train
from reid_sparse.training.config import lasting_settings

log = logging.getLogger(__name__)

NO_SSL = {"sparsity": None, "ssl": 0, "threshold": 0}
FULL = {"fusion": "full"}
IDENTITY = {"fusion": "identity"}
ATTRIBUTES = {"fusion": "attributes"}

SCORE_COLUMNS = ["rank-1", "mAP", "flat mAP"]


@dataclass(frozen=True)
class Trial:
    folder: Path
    metrics: dict[str, Any]

    def model(self) -> TwoStreamModel:
        return load_model(self.folder / run_files.MODEL)

    def figures(self) -> dict[str, Any]:
        scores = {key: self.metrics[key] for key in ("rank1", "mAP", "mINP", "sparsity", "seconds")}
        return {"run": self.folder.name, "flat_mAP": self.metrics["flat"]["mAP"]} | scores


def percent(shares: Iterable[float]) -> str:
    """Returns the mean in percent, and over several seeds the standard deviation."""
    values = [100 * share for share in shares]
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")


def score_cells(trials: list[Trial]) -> list[str]:
    """Returns the cells under SCORE_COLUMNS."""
    return [percent(trial.figures()[key] for trial in trials) for key in ("rank1", "mAP", "flat_mAP")]


def best_concatenation(trials: list[Trial]) -> tuple[str, list[dict]]:
    """Returns the weight of g at which f and g side by side score best over all seeds, and each seed's scores."""
    weights = [name for name in trials[0].metrics["streams"] if name.startswith("concat")]
    best = max(weights, key=lambda name: sum(trial.metrics["streams"][name]["mAP"] for trial in trials))
    return best.split()[1], [trial.metrics["streams"][best] for trial in trials]


class Lab:
    """The data, the recipe and the folder of some studies."""

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe,
        out: Path,
        device: str | None = None,
        seeds: int = 1,
        labels: Path | None = None,
        model_labels: Path | None = None,
    ) -> None:
        if recipe.architecture.fusion != "tucker" or recipe.parent_file or recipe.teacher:
            raise InputError(
                "studies vary the whole model from its start: leave fusion, finetune, attribute_weights and teacher "
                "alone"
            )
        self.dataset = dataset
        self.recipe = recipe
        self.out = out
        self.labels = labels
        self.model_labels = model_labels
        self.device = pick_device(device)
        self.seeds = range(recipe.seed, recipe.seed + seeds)
        self._evaluations: dict[Path, Evaluation] = {}

    @cached_property
    def fingerprint(self) -> str:
        return self.dataset.fingerprint()

    def file(self, kind: str, *key: object) -> Path:
        """Returns a place in the study's folder for whatever `key` determines."""
        (self.out / "runs").mkdir(parents=True, exist_ok=True)
        return self.out / "runs" / f"{kind}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:10]}"

    def trial(self, *changes: Mapping[str, Any], dataset: Dataset | None = None) -> Trial:
        """Returns the run of the study's recipe with `changes`: finished before, resumed, or trained now."""
        recipe = override(self.recipe, *changes)
        data = dataset or self.dataset
        fingerprint = dataset.fingerprint() if dataset else self.fingerprint
        out = self.file(recipe.architecture.fusion, lasting_settings(recipe), fingerprint)
        if not all((out / name).exists() for name in (run_files.MODEL, run_files.METRICS)):
            log.info("\nRun %s: %s", out.name, {key: value for change in changes for key, value in change.items()})
            is_whole_model = override(recipe, {"seed": self.recipe.seed}) == self.recipe and data is self.dataset
            streams = is_whole_model or recipe.architecture.fusion == "concat"
            train(data, recipe, out, str(self.device), resume=True, streams=streams)
            (out / run_files.CHECKPOINT).unlink(
                missing_ok=True
            )  # three times the model's size, in each of dozens of runs
        return Trial(out, json.loads((out / run_files.METRICS).read_bytes()))

    def trials(self, *changes: Mapping[str, Any], dataset: Dataset | None = None) -> list[Trial]:
        """Returns a trial for each seed."""
        return [self.trial(*changes, {"seed": seed}, dataset=dataset) for seed in self.seeds]

    @cached_property
    def scored(self) -> Dataset:
        """The dataset without the test people who have a copy of a training picture, as each run scores it."""
        pictures = keys_of([sample.path for sample in self.dataset.train])
        return without_seen_people(self.dataset, pictures, redraw=False).dataset

    @cached_property
    def test_images(self) -> ImageStore:
        return ImageStore([sample.path for sample in self.scored.test], self.recipe.architecture.image_size)

    def evaluation(self, *changes: Mapping[str, Any]) -> Evaluation:
        """Returns the embeddings of the first seed's model."""
        trial = self.trial(*changes)
        if trial.folder not in self._evaluations:
            model = trial.model().to(self.device)
            self._evaluations[trial.folder] = Evaluation(model, self.scored, self.test_images, World())
        return self._evaluations[trial.folder]
