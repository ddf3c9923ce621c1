"""An attribute stream for data without attribute labels: MoCo, and then a few labelled images."""

from reid_sparse.training.pretrain.few_labels import finetune_stream, pick_images
from reid_sparse.training.pretrain.moco import Moco, pretrain_stream
from reid_sparse.training.pretrain.stream import attribute_model

__all__ = ["Moco", "attribute_model", "finetune_stream", "pick_images", "pretrain_stream"]
