"""Follow the people in a video, and write their tracks as MOTChallenge text. After a kill, the same command goes on."""

import argparse
import logging
from contextlib import closing

from reid_sparse.cli import options, video_options
from reid_sparse.tables import printable

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("video", type=options.user_path, metavar="VIDEO_OR_FRAMES", help="a video file, or a folder of frames")
    add(
        "--model",
        type=options.user_path,
        help="a run's model.safetensors, or an .onnx file (default: ImageNet's weights)",
    )
    add("--out", type=options.user_path, required=True, metavar="FILE", help="write the tracks here")
    options.add_overwrite(parser)
    options.add_device(parser)
    video_options.add_tracking(parser, takes_tracks=False)


def run(args: argparse.Namespace) -> None:
    from reid_sparse.data.fingerprints import Fingerprint
    from reid_sparse.embedding import ROUGHNESS, OnnxModel, imagenet_model, open_model
    from reid_sparse.files import check_output
    from reid_sparse.inference import Extractor
    from reid_sparse.model import weights_hash
    from reid_sparse.video import VideoOpener, check_local, write_tracks
    from reid_sparse.workers import Workers

    check_local(args.video)
    check_output(args.out, overwrite=args.overwrite, inputs=[args.video, args.model, *args.detections])
    settings = video_options.tracking_settings(args)
    settings.box_files([args.video])
    if args.model is None:
        log.warning(ROUGHNESS)
    model = imagenet_model() if args.model is None else open_model(args.model)[0]
    model_hash = model.content_hash if isinstance(model, OnnxModel) else weights_hash(model)
    extractor = Extractor(model, args.device)
    video = args.video.absolute()  # a worker may be in another folder
    opener = VideoOpener(settings, [video], extractor.device)
    opened = opener.open(Fingerprint(video))
    stamps = {video: opened.fingerprint.stamp}
    with (
        closing(Workers(args.workers, args.cluster)) as workers,
        opener.start_workers(workers, lambda: extractor, stamps),
    ):
        count = write_tracks(opened, workers, model_hash, args.out, overwrite=args.overwrite)
    print(printable(f"Wrote {count} track(s) in {opened.footage.frame_count} frames to {args.out}."))
