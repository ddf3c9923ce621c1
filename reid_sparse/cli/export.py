"""Write a model as ONNX, after checking it against PyTorch under onnxruntime."""

import argparse

from reid_sparse.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=options.user_path, metavar="MODEL", help="a run's model.safetensors")
    parser.add_argument(
        "--out", type=options.user_path, metavar="FILE", help="default: beside the model, as [.TRACKER][.int8].onnx"
    )
    parser.add_argument(
        "--for",
        dest="target",
        choices=("boxmot", "ultralytics"),
        help="a tracker that will load the file: it takes that tracker's input, and gives only the flat embedding",
    )
    parser.add_argument(
        "--int8", action="store_true", help="multiply in 8-bit integers, which ONNX Runtime does faster on a CPU"
    )
    options.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from reid_sparse.embedding import TARGETS, export_onnx
    from reid_sparse.files import check_output
    from reid_sparse.model import load_model

    model = load_model(args.model)
    suffixes = filter(None, [args.target, "int8" if args.int8 else "", "onnx"])
    out = args.out or args.model.with_suffix("." + ".".join(suffixes))
    check_output(out, args.overwrite, inputs=[args.model])
    target = args.target or "any"
    difference = export_onnx(model, out, target, args.overwrite, args.int8)
    height, width = model.architecture.image_size
    print(f"Wrote {out}. Input: RGB from {TARGETS[target].input_range}, [batch, 3, {height}, {width}].")
    if not args.target:
        print("The file normalises its input itself. For a tracker, use --for boxmot or --for ultralytics.")
    if args.int8:
        print(
            f"The mean cosine between an embedding in int8 and in float32 is {1 - difference:.4f}, on generated crops."
        )
    else:
        print(f"Largest difference from PyTorch under onnxruntime: {difference:.1e}.")
