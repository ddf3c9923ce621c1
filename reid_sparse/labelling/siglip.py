"""SigLIP, a model that embeds pictures and sentences so that those which fit each other lie close."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.data.images import to_model_input
from reid_sparse.errors import InputError
from reid_sparse.extras import require
from reid_sparse.hub import OFFLINE_OPTIONS, loading_quietly, local_folder
from reid_sparse.precision import fastest_dtype
from reid_sparse.tables import abbreviate

DEFAULT_LABELLER = "google/siglip2-base-patch16-224"

_MODEL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_BATCH_SIZE = 32


def labeller_name(name: str) -> str:
    """Returns what tables and models call a labeller. They may be passed on, so a folder loses its path."""
    folder = Path(name).expanduser()
    return folder.resolve().name if folder.is_dir() else name


class Siglip:
    """`name` is a repository of the Hugging Face hub, or a folder with its files. It computes in the fastest dtype."""

    def __init__(self, name: str, device: torch.device) -> None:
        transformers = require("transformers", "label")
        folder = local_folder(name, _MODEL_FILES, "labeller")
        with loading_quietly(transformers, f"the labeller {name}"):
            config = transformers.AutoConfig.from_pretrained(folder, **OFFLINE_OPTIONS)
            if config.model_type != "siglip":
                raise ValueError(f"it is a {config.model_type}, and not a SigLIP or SigLIP 2 of one resolution")
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **OFFLINE_OPTIONS)
            model, loading_info = transformers.SiglipModel.from_pretrained(
                folder, dtype=fastest_dtype(device), use_safetensors=True, output_loading_info=True, **OFFLINE_OPTIONS
            )
        if missing := sorted(loading_info["missing_keys"]):
            raise InputError(f"the labeller {name} lacks the tensors {abbreviate(missing, 3)}")
        self._model = model.to(device).eval().requires_grad_(False)
        self._sentence_tokens = config.text_config.max_position_embeddings
        self.image_size = (config.vision_config.image_size, config.vision_config.image_size)
        self.logit_scale = float(model.logit_scale.float().exp())  # turns a cosine into a logit

    def embed_sentences(self, sentences: Sequence[str]) -> Tensor:
        """Returns a unit row for each sentence, on the CPU. SigLIP learned from lower case, padded to one length."""
        lower_case = [sentence.lower() for sentence in sentences]
        tokens = self._tokenizer(
            lower_case, padding="max_length", truncation=True, max_length=self._sentence_tokens, return_tensors="pt"
        )
        batches = tokens["input_ids"].to(self._model.device).split(_BATCH_SIZE)
        embeddings = torch.cat([self._model.text_model(input_ids=batch).pooler_output for batch in batches])
        return functional.normalize(embeddings.float().cpu(), dim=1)

    def embed_pictures(self, pixels: Tensor) -> Tensor:
        """Takes uint8 pixels [n, height, width, 3] at `image_size`. Returns a unit row for each, on the CPU."""
        images = 2 * to_model_input(pixels.to(self._model.device)) - 1
        batches = images.to(self._model.dtype).split(_BATCH_SIZE)
        embeddings = torch.cat([self._model.vision_model(pixel_values=batch).pooler_output for batch in batches])
        return functional.normalize(embeddings.float().cpu(), dim=1)
