"""Score a trained model on a dataset's test split."""

import argparse
import logging
from dataclasses import replace

from reid_sparse.cli import options
from reid_sparse.cli.data_options import DataSource, add_data
from reid_sparse.errors import InputError
from reid_sparse.tables import format_table

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=options.user_path, metavar="MODEL", help="a run's model.safetensors, or any model as .onnx")
    add_data(parser, required=True)
    add("--rerank", action="store_true", help="also score with k-reciprocal re-ranking")
    add("--streams", action="store_true", help="also score each stream alone, and both side by side")
    add("--json", type=options.user_path, metavar="FILE", help="write every figure here")
    add("--html", type=options.user_path, metavar="FILE", help="write a report with curves and ranked lists here")
    options.add_overwrite(parser)
    options.add_device(parser)


def _check_outputs(args: argparse.Namespace) -> None:
    from reid_sparse.files import check_output

    for path in filter(None, (args.json, args.html)):
        check_output(path, args.overwrite, inputs=(args.model, args.data))
    if args.json and args.html and args.json.resolve() == args.html.resolve():
        raise InputError(f"--json and --html both name {args.json}; give each a file of its own")


def run(args: argparse.Namespace) -> None:
    from reid_sparse.data.checks import check
    from reid_sparse.data.image_store import check_files
    from reid_sparse.devices import pick_device
    from reid_sparse.embedding import OnnxModel, open_model
    from reid_sparse.evaluation import Evaluation, read_test_images, unseen_test_set
    from reid_sparse.files import write_atomically, write_json
    from reid_sparse.processes import World
    from reid_sparse.report import attribute_table, render_report, summary

    _check_outputs(args)
    model, header = open_model(args.model)
    model.to(pick_device(args.device))
    source = replace(DataSource.of(args), no_attributes=args.no_attributes or not model.attributes)
    dataset = source.open_for_scoring(str(args.data))
    check_files([sample.path for sample in dataset.test])
    check(dataset, training=False)
    unseen = unseen_test_set(dataset, model.provenance)
    if not unseen.dataset.test:
        raise InputError(unseen.explain())
    if isinstance(model, OnnxModel):
        log.warning("%s It does not say whom it was trained on, so the test people are taken as new.", model.limits())
    if args.streams and (isinstance(model, OnnxModel) or len(model.streams) == 1):
        log.warning("--streams is left out: the model has one stream, or is ONNX.")

    images = read_test_images(unseen.dataset, model, World())
    evaluation = Evaluation(model, unseen.dataset, images, World(), with_streams=args.streams)
    metrics = evaluation.metrics(rerank=args.rerank)
    metrics["left_out_people"] = unseen.left_out
    print(summary(metrics), f"  {'trapezoid':<12}mAP {metrics['mAP_trapezoid']:.1%}", sep="\n")
    if metrics["attributes"]:
        print("", format_table(attribute_table(metrics["attributes"])), sep="\n")
    if args.json:
        write_json(args.json, metrics, args.overwrite)
    if args.html:
        write_atomically(args.html, render_report(metrics, header.get("recipe"), evaluation), overwrite=args.overwrite)
