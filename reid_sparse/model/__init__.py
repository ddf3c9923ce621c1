"""The two-stream model, its losses and its file."""

from reid_sparse.model.architecture import Architecture
from reid_sparse.model.backbones import register_backbone
from reid_sparse.model.decompose import decompose
from reid_sparse.model.file import load_model, read_model, save_model
from reid_sparse.model.objective import Objective
from reid_sparse.model.outputs import Outputs
from reid_sparse.model.two_stream import TwoStreamModel

__all__ = [
    "Architecture",
    "Objective",
    "Outputs",
    "TwoStreamModel",
    "decompose",
    "load_model",
    "read_model",
    "register_backbone",
    "save_model",
]
