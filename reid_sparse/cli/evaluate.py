"""Score a trained model on a dataset's test split."""

import argparse
import logging
from typing import TYPE_CHECKING

from reid_sparse.cli import options
from reid_sparse.errors import InputError, MissingLabelsError
from reid_sparse.tables import format_table

if TYPE_CHECKING:
    from reid_sparse.data import Dataset

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=options.user_path, metavar="MODEL", help="a run's model.safetensors")
    options.add_data(parser, required=True)
    add("--rerank", action="store_true", help="also score with k-reciprocal re-ranking")
    add("--streams", action="store_true", help="also score each stream alone, and both side by side")
    add("--json", type=options.user_path, metavar="FILE", help="write every figure here")
    options.add_overwrite(parser)
    options.add_device(parser)


def _open_data(args: argparse.Namespace, with_attributes: bool) -> "Dataset":
    source = options.data_source(args)
    try:
        return options.open_data(source | {"no_attributes": args.no_attributes or not with_attributes})
    except MissingLabelsError as error:
        log.info("The attributes are not scored: %s.", str(error).partition(";")[0])
        return options.open_data(source | {"no_attributes": True})


def run(args: argparse.Namespace) -> None:
    from reid_sparse.data.checks import check
    from reid_sparse.data.store import ImageStore, check_files
    from reid_sparse.devices import pick_device
    from reid_sparse.files import check_output, write_json
    from reid_sparse.model import load_model
    from reid_sparse.report.summary import attribute_table, summary
    from reid_sparse.training import held_out
    from reid_sparse.training.scoring import Evaluation
    from reid_sparse.training.world import World

    if args.json:
        check_output(args.json, args.overwrite, inputs=(args.model, args.data))
    model = load_model(args.model).to(pick_device(args.device))
    dataset = _open_data(args, with_attributes=bool(model.attributes))
    check_files([sample.path for sample in dataset.test])
    check(dataset, training=False)
    provenance = held_out.completed(model.provenance, dataset)
    unseen = held_out.unseen_part(dataset, provenance)
    if not unseen.dataset.test:
        raise InputError(unseen.explain())
    if provenance.earlier_runs:
        names = ", ".join(run["name"] for run in provenance.earlier_runs)
        log.info(
            "The model does not record its training pictures. These people are taken not to be those of %s.", names
        )
    if args.streams and not all(model.widths):
        log.warning("--streams is left out: the model has one stream.")
    images = ImageStore([sample.path for sample in unseen.dataset.test], model.architecture.image_size)
    metrics = Evaluation(model, unseen.dataset, images, World(), args.streams).metrics(args.rerank)
    metrics["left_out_people"] = unseen.left_out
    print(summary(metrics), f"  {'trapezoid':<12}mAP {metrics['mAP_trapezoid']:.1%}", sep="\n")
    if metrics["attributes"]:
        print("", format_table(attribute_table(metrics["attributes"])), sep="\n")
    if args.json:
        write_json(args.json, metrics, args.overwrite)
