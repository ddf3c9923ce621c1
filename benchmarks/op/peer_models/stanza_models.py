"""Stanza's tagger and parser with their default arguments, on made-up text with an English treebank's vocabularies."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from stanza.models import parser, tagger
from stanza.models.common.biaffine import PairwiseBilinear
from stanza.models.common.vocab import VOCAB_PREFIX_SIZE
from stanza.models.depparse.model import GraphParser
from stanza.models.pos.model import Tagger
from stanza.models.pos.vocab import FeatureVocab
from torch import Tensor, nn

from benchmarks.op.peer_models.workload import Bilinear, Workload, replaced_forwards

TAGGER_SENTENCES = 250  # its default batch
TAGGER_WORDS = (3, 30)  # in the shortest sentence and in the longest
PARSER_SENTENCES = 200  # its default batch is 5,000 words, in sentences of like length
PARSER_WORDS = 25  # with the root

_VOCABULARY_SIZES = {"word": 5000, "lemma": 4000, "char": 110, "upos": 17, "xpos": 49, "deprel": 49, "pretrain": 100000}
_FEATURE_SIZES = (1, 3, 2, 3, 1, 1, 3, 3, 3, 5, 2, 3, 1, 1, 9, 1, 5, 2, 1, 4, 1)  # values of each morphological feature
_PRETRAINED_SIZE = 100
_LONGEST_WORD = 8

logging.getLogger("stanza").setLevel(logging.WARNING)


def _vocabularies() -> dict[str, Any]:
    """Returns what the models take as `vocab`. Of all but the features, they only ask the length."""
    features = [[f"Feature{number:02}={value}"] for number, size in enumerate(_FEATURE_SIZES) for value in range(size)]
    vocabularies = {name: range(VOCAB_PREFIX_SIZE + size) for name, size in _VOCABULARY_SIZES.items()}
    return vocabularies | {"feats": FeatureVocab([features])}


def _pretrained_vectors() -> Tensor:
    return torch.randn(VOCAB_PREFIX_SIZE + _VOCABULARY_SIZES["pretrain"], _PRETRAINED_SIZE)


def _padding(lengths: Sequence[int], device: torch.device) -> Tensor:
    return torch.arange(max(lengths), device=device) >= torch.tensor(lengths, device=device)[:, None]


def _random_ids(count: int, padding: Tensor) -> Tensor:
    ids = VOCAB_PREFIX_SIZE + torch.randint(count, padding.shape, device=padding.device)
    return ids.masked_fill(padding, 0)


def _random_tags(padding: Tensor) -> dict[str, Tensor]:
    tags = {name: _random_ids(_VOCABULARY_SIZES[name], padding) for name in ("upos", "xpos")}
    return tags | {"ufeats": torch.stack([_random_ids(size, padding) for size in _FEATURE_SIZES], dim=2)}


def _random_text(sentence_lengths: list[int], device: torch.device) -> dict[str, Any]:
    """Returns the arguments that both models take. Sentences, and the spellings of words, come longest first."""
    words = sum(sentence_lengths)
    word_lengths = sorted(torch.randint(1, _LONGEST_WORD + 1, (words,)).tolist(), reverse=True)
    word_padding = _padding(sentence_lengths, device)
    character_padding = _padding(word_lengths, device)
    return {
        "word": _random_ids(_VOCABULARY_SIZES["word"], word_padding),
        "word_mask": word_padding,
        "wordchars": _random_ids(_VOCABULARY_SIZES["char"], character_padding),
        "wordchars_mask": character_padding,
        "pretrained": _random_ids(_VOCABULARY_SIZES["pretrain"], word_padding),
        "word_orig_idx": torch.randperm(words).tolist(),
        "sentlens": sentence_lengths,
        "wordlens": word_lengths,
        "text": None,
    }


def _workload(model: nn.Module, batch: dict[str, Any]) -> Workload:
    """Makes the scorers random, since they start as zeros, and lets their products be swapped."""
    scorers = [module for module in model.modules() if isinstance(module, nn.Bilinear | PairwiseBilinear)]
    for scorer in scorers:
        for parameter in scorer.parameters():
            nn.init.normal_(parameter, std=0.02)

    def forward() -> dict[str, Tensor]:
        loss, _ = model(**batch)
        return {"loss": loss}

    def using(bilinear: Bilinear) -> AbstractContextManager:
        def score(scorer: Any, input1: Tensor, input2: Tensor) -> Tensor:
            if isinstance(scorer, nn.Bilinear):
                return bilinear(input1, input2, scorer.weight, scorer.bias)
            return bilinear(input1[:, :, None], input2[:, None], scorer.weight.permute(2, 0, 1), scorer.bias)

        return replaced_forwards(scorers, score)

    return Workload(model, forward, using)


def build_tagger(device: torch.device) -> Workload:
    model = Tagger(tagger.parse_args([]), _vocabularies(), _pretrained_vectors()).to(device)
    shortest, longest = TAGGER_WORDS
    lengths = torch.randint(shortest, longest + 1, (TAGGER_SENTENCES,)).tolist()
    batch = _random_text(sorted(lengths, reverse=True), device)
    batch["tags"] = list(_random_tags(batch["word_mask"]).values())
    return _workload(model, batch)


def build_parser(device: torch.device) -> Workload:
    model = GraphParser(parser.parse_args([]), _vocabularies(), _pretrained_vectors()).to(device)
    batch = _random_text([PARSER_WORDS] * PARSER_SENTENCES, device)
    padding = batch["word_mask"]
    batch |= _random_tags(padding)
    batch["lemma"] = _random_ids(_VOCABULARY_SIZES["lemma"], padding)
    batch["deprel"] = _random_ids(_VOCABULARY_SIZES["deprel"], padding[:, 1:])
    earlier_words = torch.arange(1, PARSER_WORDS, device=device)
    batch["head"] = torch.randint_like(batch["deprel"], 1 << 30) % earlier_words  # which makes a tree
    return _workload(model, batch)
