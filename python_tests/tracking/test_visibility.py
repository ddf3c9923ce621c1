import numpy as np
import pytest

from reid_sparse.tracking import Boxes
from reid_sparse.tracking.linking.sample_rate import SampleRate
from reid_sparse.tracking.linking.visibility import embedding_weights, occluded_shares_of

HALF_CUT_OFF = (0, 0, 20, 100)
IN_FRONT = (100, 10, 140, 110)
HALF_BEHIND = (120, 10, 160, 109)
ALONE = (300, 0, 340, 100)


@pytest.mark.parametrize(("interval", "weights"), [(1, [0.25, 1, 0.5, 1]), (0.1, [0.25, 0.25, 0.25, 1])])
def test_a_box_counts_as_far_as_its_person_can_be_seen(interval, weights):
    boxes = Boxes.of_frame(1, 0, [HALF_CUT_OFF, IN_FRONT, HALF_BEHIND, ALONE], np.ones(4))
    sample_rate = SampleRate.measure(boxes.times, np.array([0, interval]))
    assert embedding_weights(boxes, boxes.overlaps(), occluded_shares_of(boxes), sample_rate) == pytest.approx(
        weights, abs=0.01
    )
