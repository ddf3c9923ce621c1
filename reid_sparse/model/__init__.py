"""The two-stream model, its losses and its file."""

from reid_sparse.model.file import load_model, save_model
from reid_sparse.model.losses import Objective
from reid_sparse.model.two_stream import Architecture, Outputs, TwoStreamModel

__all__ = ["Architecture", "Objective", "Outputs", "TwoStreamModel", "load_model", "save_model"]
