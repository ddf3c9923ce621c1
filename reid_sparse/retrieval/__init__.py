"""Embeddings, the scores of the rankings that they give, and search."""

from reid_sparse.retrieval.attributes import AttributeScores, score_attributes
from reid_sparse.retrieval.calibration import Calibration, calibrate
from reid_sparse.retrieval.embeddings import Embeddings, TwoPart, pooled, similarity
from reid_sparse.retrieval.metrics import Scores, evaluate
from reid_sparse.retrieval.verification import Roc, roc

__all__ = [
    "AttributeScores",
    "Calibration",
    "Embeddings",
    "Roc",
    "Scores",
    "TwoPart",
    "calibrate",
    "evaluate",
    "pooled",
    "roc",
    "score_attributes",
    "similarity",
]
