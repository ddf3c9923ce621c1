"""Scores a model on a test set."""

from reid_sparse.evaluation.attribute_search import COMMON_ATTRIBUTES, mean_attribute_search, score_attribute_search
from reid_sparse.evaluation.held_out import unseen_test_set
from reid_sparse.evaluation.scoring import Evaluation, describe, read_images, read_test_images
