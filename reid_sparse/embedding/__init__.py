"""From images to embeddings: with a model, and through ONNX."""

from reid_sparse.embedding.batches import BATCH_SIZE, Features, embed_batches, embed_rows
from reid_sparse.embedding.bulk import BulkExtractor
from reid_sparse.embedding.export import TARGETS, export_onnx
from reid_sparse.embedding.extractor import Extractor
from reid_sparse.embedding.inputs import Picture, Pictures, as_rgb, each_picture, is_one_picture
from reid_sparse.embedding.models import Model, model_hash, open_model, read_model_bytes
from reid_sparse.embedding.onnx_model import OnnxModel
from reid_sparse.embedding.untrained import ROUGHNESS, imagenet_model, is_untrained
