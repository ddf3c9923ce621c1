"""The two-stream model, its losses and its file."""

from reid_sparse.model.architecture import Architecture
from reid_sparse.model.backbones import find_backbone, register_backbone
from reid_sparse.model.backbones.resnet import ResNet
from reid_sparse.model.decompose import decompose
from reid_sparse.model.file import check_state, embedding_hash, load_model, read_model, save_model, weights_hash
from reid_sparse.model.heads import find_head
from reid_sparse.model.heads.base import ATTRIBUTES, IDENTITY, CoreTraining, Head
from reid_sparse.model.heads.side_by_side import ConcatHead, SingleStreamHead, side_by_side
from reid_sparse.model.heads.tucker import TuckerHead
from reid_sparse.model.loss_terms import loss_terms
from reid_sparse.model.losses import attribute_loss, batch_cosines
from reid_sparse.model.objective import Objective
from reid_sparse.model.outputs import Outputs, value_positions
from reid_sparse.model.provenance import Provenance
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
