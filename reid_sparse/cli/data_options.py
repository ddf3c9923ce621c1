"""The options that name data, and the datasets that they stand for."""

import argparse
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_sparse.cli.options import DATA_HELP, user_path
from reid_sparse.errors import InputError, MissingLabelsError

if TYPE_CHECKING:
    from reid_sparse.data import Dataset

log = logging.getLogger(__name__)


def _add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--no-attributes", action="store_true", help="use no attribute labels")
    add("--validate", action="store_true", help="score on the split val, or on a held-out tenth of the training people")


def add_data(parser: argparse.ArgumentParser, required: bool = False) -> None:
    """Adds the options of a command that takes one dataset."""
    default = "" if required else " (default: generated pedestrians)"
    parser.add_argument("--data", type=user_path, required=required, metavar="PATH", help=DATA_HELP + default)
    _add_shared(parser)


def add_training_data(parser: argparse.ArgumentParser) -> None:
    """Adds the options of a run, which may train on several datasets and be scored on others."""
    add = parser.add_argument
    several: dict[str, Any] = {"type": user_path, "nargs": "+", "action": "extend", "default": [], "metavar": "PATH"}
    add("--data", **several, help=f"{DATA_HELP}. Name several to train on all (default: generated pedestrians)")
    add("--test", **several, help="other datasets to score the model on")
    add("--train-on-all", action="store_true", help="train on the test people of --data too, and give no score there")
    _add_shared(parser)


@dataclass(frozen=True)
class DataSource:
    """The data options, as a run's config keeps them."""

    path: str | None = None  # None: generated pedestrians
    no_attributes: bool = False
    validate: bool = False
    more_paths: list[str] = field(default_factory=list)
    test_paths: list[str] = field(default_factory=list)
    train_on_all: bool = False

    @classmethod
    def of(cls, args: argparse.Namespace) -> "DataSource":
        given = args.data if isinstance(args.data, list) else filter(None, [args.data])
        paths = [str(path.absolute()) for path in given]
        return cls(
            path=paths[0] if paths else None,
            no_attributes=args.no_attributes,
            validate=args.validate,
            more_paths=paths[1:],
            test_paths=[str(path.absolute()) for path in getattr(args, "test", ())],
            train_on_all=getattr(args, "train_on_all", False),
        )

    def completed_by(self, stored: dict[str, Any]) -> "DataSource":
        """Returns these options, with a stored run's in place of those that were not given."""
        given = asdict(self)
        options = {name: value or stored.get(name, value) for name, value in given.items()}
        if self.path:
            options["more_paths"] = self.more_paths
        return DataSource(**options)

    def open(self, out: Path | None = None) -> "Dataset":
        """Returns the first dataset. With no path, it generates pedestrians in `out`."""
        from reid_sparse.data import load_dataset
        from reid_sparse.data.demo import generate_demo

        if self.path is not None:
            return self._sides(load_dataset(self.path, attributes=not self.no_attributes))
        assert out is not None
        log.info("No --data: generating synthetic pedestrians.")
        dataset = generate_demo(out / "demo-data")
        return self._sides(dataset.without_attributes() if self.no_attributes else dataset)

    def open_for_scoring(self, path: str) -> "Dataset":
        """Returns a dataset that is only scored. It needs no attribute labels."""
        from reid_sparse.data import holdout, load_dataset

        try:
            dataset = load_dataset(path, attributes=not self.no_attributes)
        except MissingLabelsError as error:
            log.info("The attributes are not scored: %s.", str(error).partition(";")[0])
            dataset = load_dataset(path, attributes=False)
        return holdout(dataset) if self.validate else dataset

    def with_the_others(self, first: "Dataset") -> tuple["Dataset", list["Dataset"]]:
        """Takes what `open` gave. Returns all that is trained on as one dataset, and the others that are scored."""
        from reid_sparse.data import load_dataset, mix
        from reid_sparse.data.mixture import named_apart

        more = [self._sides(load_dataset(path, attributes=not self.no_attributes)) for path in self.more_paths]
        tests = [self.open_for_scoring(path) for path in self.test_paths]
        paths = [Path(path) for path in (self.path or "demo-data", *self.more_paths, *self.test_paths)]
        first, *others = named_apart([first, *more, *tests], paths)
        more, tests = others[: len(more)], others[len(more) :]
        return mix([first, *more]), [*(dataset for dataset in more if dataset.test), *tests]

    def _sides(self, dataset: "Dataset") -> "Dataset":
        from reid_sparse.data import all_for_training, holdout

        if self.validate and self.train_on_all:
            raise InputError("--validate holds people out, and --train-on-all trains on everyone; choose one")
        if self.train_on_all:
            return all_for_training(dataset)
        return holdout(dataset) if self.validate else dataset
