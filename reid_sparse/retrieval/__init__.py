"""Embeddings, the scores of the rankings that they give, and search."""

from reid_sparse.retrieval.absence import ABSENCE_TRIALS, MISS_RATE, least_index_score, least_pair_score
from reid_sparse.retrieval.attribute_scores import AttributeScores, score_attributes
from reid_sparse.retrieval.calibration import MAX_RATE, MAX_TRIALS, Calibration, calibrate, pair_cosines
from reid_sparse.retrieval.clustering import Clusters, means_by
from reid_sparse.retrieval.cohort import MIN_COHORT_PEOPLE, cohort_offsets, make_cohort
from reid_sparse.retrieval.embeddings import Embeddings, TwoPart, concatenated, pooled, similarity, unit_parts
from reid_sparse.retrieval.feedback import rejection_penalties
from reid_sparse.retrieval.metric_learning import cluster, cluster_whole_people, person_metric
from reid_sparse.retrieval.metrics import Scores, evaluate
from reid_sparse.retrieval.protocol import Protocol
from reid_sparse.retrieval.same_frame import SameFrameCalibration, fit_cameras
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
    "roc",
    "score_attributes",
    "similarity",
]
