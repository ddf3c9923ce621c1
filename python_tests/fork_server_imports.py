"""What the server of `forked.py` imports, so that no fork has to."""

import gc
from contextlib import suppress
from importlib import import_module

_MODULES = (
    "pytest",
    "timm",
    "torch.utils.tensorboard",
    "reid_sparse.cli.train",
    "reid_sparse.report.run_plots",
    "reid_sparse.training",
    "reid_sparse.video",
    "distributed",
    "onnxruntime",
    "trackers",
)

gc.disable()
for name in _MODULES:
    with suppress(ImportError):  # some are extras
        import_module(name)
gc.freeze()  # or a fork's first collection would copy all of the server's memory
gc.enable()
