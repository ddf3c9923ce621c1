"""How the items that a user has rejected lower the scores of those that look like them."""

from torch import Tensor

from reid_sparse.retrieval.embeddings import TwoPart, similarity

_REJECTION_WEIGHT = 0.25  # chosen on the training halves of CUHK01 and CUHK03


def rejection_penalties(cosines: Tensor, items: TwoPart, rejected: TwoPart) -> Tensor:
    """Returns what to take off each item's cosine with the query: [items].

    An item loses a share of the amount by which it is nearer to some rejected item than to the query. No score rises.
    """
    nearest_rejected = similarity(items, rejected).amax(1)
    return _REJECTION_WEIGHT * (nearest_rejected - cosines).clamp(min=0)
