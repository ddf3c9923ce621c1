"""Embeddings, and the scores of the rankings that they give."""

from reid_sparse.retrieval.attributes import AttributeScores, score_attributes
from reid_sparse.retrieval.embeddings import Embeddings, TwoPart, similarity
from reid_sparse.retrieval.metrics import Scores, evaluate

__all__ = ["AttributeScores", "Embeddings", "Scores", "TwoPart", "evaluate", "score_attributes", "similarity"]
