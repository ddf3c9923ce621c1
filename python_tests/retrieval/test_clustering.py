import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch.nn import functional

from reid_sparse.retrieval import clustering, evaluate
from reid_sparse.retrieval.metric_learning import cluster, person_metric


def synthetic_features(people=80, cameras=3, shots=3, noise=0.3):
    """Returns each crop's features, person and camera. A camera's offset is far larger than a person's."""
    person, camera, _ = torch.cartesian_prod(torch.arange(people), torch.arange(cameras), torch.arange(shots)).T
    looks = torch.randn(people, 48)[person]
    views = 0.4 * torch.randn(people, cameras, 48)[person, camera]
    offsets = 3 * torch.randn(cameras, 48)[camera]
    return looks + views + offsets + noise * torch.randn(len(person), 48), person, camera


def people_of(clusters, person):
    return torch.empty_like(clusters.cameras).scatter_(0, clusters.groups, person)


def same_partition(first, second):
    return torch.equal(first[:, None] == first, second[:, None] == second)


def test_groups_are_a_person_on_a_camera_and_links_join_one_person():
    features, person, camera = synthetic_features()
    clusters = cluster([features], camera, torch.arange(len(person)))
    is_pure = people_of(clusters, person)[clusters.groups] == person
    assert is_pure.float().mean() > 0.9
    assert 0.9 * 240 < len(clusters.cameras) <= 240
    assert torch.equal(clusters.cameras[clusters.groups], camera)
    first, second = people_of(clusters, person)[clusters.links].T
    assert len(first) > 120
    assert (first == second).float().mean() > 0.95
    assert (clusters.cameras[clusters.links].diff() != 0).all()


def test_merging_is_scipys_average_linkage():
    units = functional.normalize(synthetic_features(cameras=1, shots=5, noise=0.9)[0].double(), dim=1)
    distances = 1 - units @ units.T
    background = distances.sort(1).values[:, 30]
    # With equal backgrounds, a ratio of means is a mean of ratios.
    with pytest.MonkeyPatch.context() as patch:
        everyone = torch.cartesian_prod(torch.arange(400), torch.arange(400))
        patch.setattr(clustering, "_close_pairs", lambda _: (everyone, background.mean().expand(400)))
        groups = clustering._merge_nearest(units)
    tree = linkage(squareform((distances / background.mean()).numpy(), checks=False), "average")
    expected = fcluster(tree, clustering._GROUP_RATIO, "distance")
    assert 80 < len(np.unique(expected)) < 350
    assert same_partition(groups, torch.from_numpy(expected))


def test_a_track_is_never_split():
    features, person, camera = synthetic_features(noise=3)
    tracks = person * 3 + camera
    groups = cluster([features], camera, tracks).groups
    assert (groups.view(-1, 3) == groups[::3, None]).all()


@pytest.mark.parametrize("features", [torch.ones(40, 8), torch.zeros(40, 8), torch.eye(40)[:, :8]])
@pytest.mark.parametrize("cameras", [torch.zeros(40).long(), torch.arange(40), (torch.arange(40) > 0).long()])
def test_equal_crops_and_cameras_of_one_crop(features, cameras):
    clusters = cluster([features], cameras, torch.arange(40))
    assert torch.equal(clusters.cameras[clusters.groups], cameras)
    assert person_metric(features, clusters, cameras, 4).isfinite().all()


def test_the_metric_serves_other_people():
    features, person, camera = synthetic_features(people=160)
    known = person < 80
    clusters = cluster([features[known]], camera[known], torch.arange(int(known.sum())))
    metric = person_metric(features[known], clusters, camera[known], 48)

    def mean_ap(rows):
        labels = [person[~known].tolist()] * 2 + [camera[~known].tolist()] * 2
        return evaluate(rows[~known], rows[~known], *labels).mAP

    centred = features - features[known].mean(0)
    assert mean_ap(centred) < 0.1
    assert mean_ap(centred @ metric) > 0.9
