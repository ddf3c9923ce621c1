"""Score a trained model on a dataset's test split."""

import argparse

from reid_sparse.cli import options
from reid_sparse.tables import format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=options.user_path, metavar="MODEL", help="a run's model.safetensors")
    options.add_data(parser, required=True)
    add("--rerank", action="store_true", help="also score with k-reciprocal re-ranking")
    add("--streams", action="store_true", help="also score each stream alone, and both side by side")
    add("--json", type=options.user_path, metavar="FILE", help="write every figure here")
    options.add_overwrite(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from reid_sparse.data.checks import check
    from reid_sparse.data.store import ImageStore
    from reid_sparse.devices import pick_device
    from reid_sparse.files import check_output, write_json
    from reid_sparse.model import load_model
    from reid_sparse.report.summary import attribute_table, summary
    from reid_sparse.training.scoring import Evaluation
    from reid_sparse.training.world import World

    if args.json:
        check_output(args.json, args.overwrite)
    model = load_model(args.model).to(pick_device(args.device))
    source = options.data_source(args)
    dataset = options.open_data(source | {"no_attributes": args.no_attributes or not model.attributes})
    check(dataset, training=False)
    images = ImageStore([sample.path for sample in dataset.query + dataset.gallery], model.architecture.image_size)
    metrics = Evaluation(model, dataset, images, World(), args.streams).metrics(args.rerank)
    print(summary(metrics), f"  {'trapezoid':<12}mAP {metrics['mAP_trapezoid']:.1%}", sep="\n")
    if metrics["attributes"]:
        print("", format_table(attribute_table(metrics["attributes"])), sep="\n")
    if args.json:
        write_json(args.json, metrics)
