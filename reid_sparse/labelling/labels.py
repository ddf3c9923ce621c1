"""Asks the labeller which value of each attribute fits a group of crops."""

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from reid_sparse.data.image_store import refuse_broken
from reid_sparse.data.images import crop_of, open_image, read_each, resized
from reid_sparse.errors import InputError
from reid_sparse.labelling.siglip import Siglip
from reid_sparse.labelling.words import AttributeWords

log = logging.getLogger(__name__)

CROPS_PER_GROUP = 4

Group = Sequence[Path | bytes]  # pictures of one person
Labels = list[str | None]  # a value for each attribute, or None for unknown

_GROUPS_PER_BATCH = 8


def _open(picture: Path | bytes) -> Image.Image:
    return open_image(picture) if isinstance(picture, Path) else open_image(Path("a still"), picture)


def _spread(group: Group, count: int) -> Group:
    """Returns up to `count` pictures from all along the group, which then has other views and cameras."""
    count = min(count, len(group))
    return [group[(2 * step + 1) * len(group) // (2 * count)] for step in range(count)]


class AttributeScorer:
    """Compares each attribute's region of a crop with the mean of each value's sentences."""

    def __init__(self, labeller: Siglip, words: Mapping[str, AttributeWords]) -> None:
        self._labeller = labeller
        self._words = list(words.values())
        self._value_embeddings = [self._embed_values(attribute) for attribute in self._words]

    def _embed_values(self, attribute: AttributeWords) -> Tensor:
        means = [self._labeller.embed_sentences(attribute.sentences(value)).mean(0) for value in attribute.values]
        return torch.nn.functional.normalize(torch.stack(means), dim=1)

    def _embed_region(self, images: Sequence[Image.Image], region: tuple[float, float]) -> Tensor:
        top, bottom = region
        parts = (crop_of(image, (0, top * image.height, image.width, bottom * image.height)) for image in images)
        pixels = np.stack([resized(part, self._labeller.image_size) for part in parts if part])
        return self._labeller.embed_pictures(torch.from_numpy(pixels))

    def probabilities(self, groups: Sequence[Group]) -> list[Tensor]:
        """Returns [groups, values] for each attribute, from the mean of each group's logits."""
        images = [_open(picture) for group in groups for picture in group]
        pooled = {}
        for region in {attribute.region for attribute in self._words}:
            by_group = self._embed_region(images, region).split([len(group) for group in groups])
            pooled[region] = torch.stack([embeddings.mean(0) for embeddings in by_group])
        return [
            (self._labeller.logit_scale * pooled[attribute.region] @ values.T).softmax(1)
            for attribute, values in zip(self._words, self._value_embeddings, strict=True)
        ]

    def labels(self, groups: Sequence[Group]) -> Iterator[Labels]:
        """Yields each group's likeliest values, where the labeller is sure enough of them."""
        for probabilities in zip(*self.probabilities(groups), strict=True):
            yield [
                list(attribute.values)[int(row.argmax())] if row.max() >= attribute.confidence else None
                for attribute, row in zip(self._words, probabilities, strict=True)
            ]


def _checked_digest(groups: Sequence[Group], *settings: object) -> str:
    """Reads every picture, and refuses broken ones. Returns a hash of all that decides the labels."""
    digest = hashlib.sha256(repr(([len(group) for group in groups], settings)).encode())
    pictures = [picture for group in groups for picture in group]
    broken = []
    for result in read_each(pictures, lambda picture: hashlib.sha256(_open(picture).tobytes()).digest()):
        if isinstance(result, InputError):
            broken.append(result)
        else:
            digest.update(result)
    refuse_broken(broken)
    return digest.hexdigest()


def _labels_in_journal(journal: Path, digest: str) -> list[Labels]:
    """Returns the labels that the same work has made before. A kill may have cut the last line short."""
    labels: list[Labels] = []
    with suppress(FileNotFoundError, ValueError):
        stored_digest, *lines = journal.read_text("ascii").splitlines()
        for line in lines if stored_digest == digest else ():
            labels += json.loads(line)
    return labels


def label_groups(
    groups: Sequence[Group],
    words: Mapping[str, AttributeWords],
    labeller_name: str,
    device: torch.device,
    journal: Path,
    crops_per_group: int = CROPS_PER_GROUP,
) -> list[Labels]:
    """Returns each group's labels. They are also noted in the file `journal`, so that the same call goes on."""
    groups = [_spread(group, crops_per_group) for group in groups]
    digest = _checked_digest(groups, words, labeller_name)
    labels = _labels_in_journal(journal, digest)
    if labels:
        log.info("Going on after %d of %d.", len(labels), len(groups))
    scorer = AttributeScorer(Siglip(labeller_name, device), words)
    journal.touch(0o600)
    progress = tqdm(desc="labelling", total=len(groups), initial=len(labels), disable=None)
    with journal.open("w", encoding="ascii") as file, progress:
        print(digest, json.dumps(labels), sep="\n", file=file, flush=True)
        for start in range(len(labels), len(groups), _GROUPS_PER_BATCH):
            batch_labels = list(scorer.labels(groups[start : start + _GROUPS_PER_BATCH]))
            print(json.dumps(batch_labels), file=file, flush=True)
            labels += batch_labels
            progress.update(len(batch_labels))
    return labels
