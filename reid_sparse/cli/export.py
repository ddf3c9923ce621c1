"""Write a model as ONNX, after checking it against PyTorch under onnxruntime."""

import argparse

from reid_sparse.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=options.user_path, metavar="MODEL", help="a run's model.safetensors")
    parser.add_argument(
        "--out", type=options.user_path, metavar="FILE", help="default: beside the model, as .onnx or .TRACKER.onnx"
    )
    parser.add_argument(
        "--for",
        dest="target",
        choices=("boxmot", "ultralytics"),
        help="a tracker that will load the file: it takes that tracker's input, and gives only the flat embedding",
    )
    options.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from reid_sparse.embedding import TARGETS, export_onnx
    from reid_sparse.files import check_output
    from reid_sparse.model import load_model

    model = load_model(args.model)
    out = args.out or args.model.with_suffix(f".{args.target}.onnx" if args.target else ".onnx")
    check_output(out, args.overwrite, inputs=[args.model])
    target = args.target or "any"
    difference = export_onnx(model, out, target, args.overwrite)
    height, width = model.architecture.image_size
    print(f"Wrote {out}. Input: RGB from {TARGETS[target].input_range}, [batch, 3, {height}, {width}].")
    if not args.target:
        print("The file normalises its input itself. For a tracker, use --for boxmot or --for ultralytics.")
    print(f"Largest difference from PyTorch under onnxruntime: {difference:.1e}.")
