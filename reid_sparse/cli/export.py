"""Write a model as ONNX, after checking it against PyTorch under onnxruntime."""

import argparse

from reid_sparse.cli import options
from reid_sparse.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=options.user_path, metavar="MODEL", help="a run's model.safetensors")
    parser.add_argument("--out", type=options.user_path, metavar="FILE", help="default: beside the model, as .onnx")
    options.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from reid_sparse.files import check_output
    from reid_sparse.inference.export import export_onnx
    from reid_sparse.model import load_model

    model, out = load_model(args.model), args.out or args.model.with_suffix(".onnx")
    if out.resolve() == args.model.resolve():
        raise InputError(f"{out} is the model itself; name another --out")
    check_output(out, args.overwrite)
    difference, (height, width) = export_onnx(model, out), model.architecture.image_size
    print(f"Wrote {out}. Input: RGB from 0 to 1, [batch, 3, {height}, {width}].")
    print(f"Largest difference from PyTorch under onnxruntime: {difference:.1e}.")
