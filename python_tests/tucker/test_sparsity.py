import pickle
from copy import deepcopy
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.optim import Adam

from reid_sparse import LiveSlices, SparseTuckerFusion
from reid_sparse.tucker import CoreAdam, SparsitySchedule, prune_weak_slices, ssl_penalty


@pytest.fixture(params=["CoreAdam", "torch's Adam"])
def steer(request):
    def steps_of(layer, sparsity, steps, learning_rate=1e-2):
        """Trains the core on noise, and yields the optimizer after each step."""
        schedule, fused = SparsitySchedule(layer, sparsity, steps), request.param == "CoreAdam"
        optimizer = CoreAdam(layer, learning_rate, schedule=schedule) if fused else Adam([layer.core], learning_rate)
        for _ in range(steps):
            optimizer.zero_grad()
            (layer(torch.randn(8, 20), torch.randn(8, 20)) - torch.randn(8, 10)).square().mean().backward()
            optimizer.step()
            if not fused:
                schedule.step(optimizer)
            yield optimizer

    return steps_of


def new_layer(**options):
    return SparseTuckerFusion((20, 20), 10, (20, 10, 8), **options)


def test_penalty_sums_every_slices_norm_and_has_a_finite_gradient_at_zero():
    core = torch.randn(3, 4, 5)
    core[1] = 0
    expected = sum(piece.norm() for mode in range(3) for piece in core.unbind(mode))
    penalty = ssl_penalty(core.requires_grad_())
    torch.testing.assert_close(penalty, expected)
    assert torch.autograd.grad(penalty, core)[0].isfinite().all()


@pytest.mark.parametrize("steps", [1, 2, 7, 60])
def test_the_target_is_reached_as_exact_zeros(steer, steps):
    layer = new_layer()
    *_, optimizer = steer(layer, (0.25, 0.5, 0.99), steps)
    assert layer.live.counts == (15, 5, 1)
    for tensor in (layer.core, optimizer.state[layer.core]["exp_avg"], optimizer.state[layer.core]["exp_avg_sq"]):
        assert all(map(torch.equal, LiveSlices.of(tensor).masks, layer.live.masks))


def test_slices_die_between_15_and_60_percent_and_stay_dead(steer):
    layer = new_layer()
    masks = torch.stack([layer.live.masks[0].clone() for _ in steer(layer, 0.5, 100)])
    counts = masks.sum(1).tolist()
    assert counts[14] == 20 and 10 < counts[29] < 15 and counts[59:] == [10] * 41
    assert not (masks[1:] & ~masks[:-1]).any()


def test_the_weakest_fade_out_but_never_the_constant_channel(steer):
    layer = new_layer(constant=100.0)
    with torch.no_grad():
        layer.core[[3, 7]] *= 0.1
    norms = [float(layer.core.detach()[3].norm()) for _ in steer(layer, (0.1, 0, 0.5), 200, learning_rate=0)]
    assert (~layer.live.masks[0]).nonzero().flatten().tolist() == [3, 7]
    assert layer.live_2[0] and layer.live.counts[2] == 4
    assert max(before - after for before, after in pairwise(norms)) < norms[0] / 5


def test_slices_that_were_dead_before_count_towards_the_target(steer):
    layer = new_layer()
    layer.live_0[:2] = False
    list(steer(layer, 0.25, 20))
    assert layer.live.counts[0] == 15 and not layer.core[:2].any()


def test_threshold():
    layer = new_layer()
    with torch.no_grad():
        layer.core[:, 4] *= 1e-3
    prune_weak_slices(layer, 0.01)
    assert layer.live.counts == (20, 9, 8) and not layer.core[:, 4].any()


@pytest.mark.parametrize("sparsity", [1, -0.1, 22, float("nan"), (0.1, 0.2), np.array([0.1, 0.2]), torch.tensor(1.0)])
def test_a_wrong_sparsity(steer, sparsity):
    with pytest.raises(ValueError, match="sparsity must be"):
        next(steer(new_layer(), sparsity, 5))


@pytest.mark.parametrize(
    ("sparsity", "counts"),
    [
        (np.float32(0.5), (10, 5, 4)),
        (np.array(0.5), (10, 5, 4)),
        (torch.tensor(0.5), (10, 5, 4)),
        (np.array([0.25, 0, 0.5]), (15, 10, 4)),
        (torch.tensor([0.25, 0, 0.5]), (15, 10, 4)),
        ([torch.tensor(0.25), np.int64(0), np.float16(0.5)], (15, 10, 4)),
    ],
)
@pytest.mark.parametrize("steps", [np.int64(5), torch.tensor(5)])
def test_shares_and_steps_of_numpy_and_torch(steer, sparsity, counts, steps):
    pruned = new_layer()
    pruned.prune(sparsity)
    steered = new_layer()
    list(steer(steered, sparsity, steps))
    assert pruned.live.counts == steered.live.counts == counts


def test_core_adam_with_numpy_settings_has_a_state_that_torch_loads(tmp_path):
    adam = CoreAdam(new_layer(), np.float32(0.25), np.array([0.5, 0.75]), np.float64(1e-6))
    torch.save(adam.state_dict(), tmp_path / "adam.pt")
    (group,) = torch.load(tmp_path / "adam.pt", weights_only=True)["param_groups"]
    assert (group["lr"], group["betas"], group["eps"]) == (0.25, (0.5, 0.75), 1e-6)


def test_core_adam_without_a_schedule_is_adam_and_its_state_can_be_reloaded():
    ours = new_layer()
    theirs, core_adam = deepcopy(ours), CoreAdam(ours)
    adam = Adam([theirs.core])
    for _ in range(4):
        ours.core.grad = theirs.core.grad = torch.randn_like(ours.core)
        core_adam.step(), adam.step()
        state, core_adam = core_adam.state_dict(), CoreAdam(ours)
        core_adam.load_state_dict(state)
    torch.testing.assert_close(ours.core, theirs.core)


def test_a_cuda_graph_is_refused_before_anything_changes(monkeypatch):
    layer = SparseTuckerFusion((6, 5), 4, (6, 4, 5))
    layer.core.grad = torch.ones_like(layer.core)
    schedule = SparsitySchedule(layer, 0.5, total_steps=10)
    adam = CoreAdam(layer, schedule=schedule)
    monkeypatch.setattr("reid_sparse.ops.gpu.is_capturing", lambda _: True)
    for step in (adam.step, lambda: schedule.step(adam)):
        with pytest.raises(RuntimeError, match="cannot be captured in a CUDA graph"):
            step()
    assert not adam.state
    assert schedule.state_dict()["steps"] == 0


@pytest.fixture(scope="module")
def lessons():
    """An untrained layer, and batches with a teacher's labels. The last batch is for testing."""
    torch.manual_seed(0)
    teacher = SparseTuckerFusion((16, 12), 6, (4, 4, 4), normalize=False).requires_grad_(False)
    layer = SparseTuckerFusion((16, 12), 6, (12, 6, 10))
    inputs = [(torch.randn(size, 16), torch.randn(size, 12)) for size in [128] * 300 + [4000]]
    return layer, [(f, g, teacher(f, g).argmax(1)) for f, g in inputs]


def fit_to_a_teacher(lessons, make_optimizer, sparsity):
    """Returns the layer, and its accuracy on new inputs."""
    untrained, (*batches, test_batch) = lessons
    layer = deepcopy(untrained)
    optimizer = make_optimizer(layer.parameters())
    schedule = SparsitySchedule(layer, sparsity, len(batches)) if sparsity else None
    for f, g, labels in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(layer(f, g), labels).backward()
        optimizer.step()
        if schedule:
            schedule.step(optimizer)
    f, g, labels = test_batch
    return layer, (layer.eval()(f, g).argmax(1) == labels).float().mean()


@pytest.mark.parametrize(
    "make_optimizer",
    [
        partial(torch.optim.SGD, lr=0.5),
        partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=1e-4),
        partial(torch.optim.Adadelta, lr=3),
        partial(torch.optim.Adagrad, lr=0.1),
        partial(torch.optim.RMSprop, lr=0.005),
        partial(torch.optim.Adafactor, lr=0.05),
        partial(torch.optim.Adafactor, lr=0.025),
        partial(torch.optim.Adamax, lr=0.02),
        partial(torch.optim.ASGD, lr=0.5),
        partial(torch.optim.RAdam, lr=0.03),
        partial(torch.optim.NAdam, lr=0.01),
    ],
)
def test_any_optimizer_reaches_the_sparsity_and_keeps_its_accuracy(lessons, make_optimizer):
    _, dense = fit_to_a_teacher(lessons, make_optimizer, None)
    layer, sparse = fit_to_a_teacher(lessons, make_optimizer, (0.5, 0, 0.5))
    assert LiveSlices.of(layer.core).counts == layer.live.counts == (6, 6, 5)
    assert dense > 0.75 and sparse > dense - 0.05


def test_the_schedule_does_not_slow_an_optimizer_whose_steps_follow_the_norm():
    """Each step here turns the core by a fixed angle, so only the schedule can change its norm."""
    torch.manual_seed(0)
    layer = new_layer()
    optimizer = torch.optim.SGD([layer.core], lr=0.05)
    schedule = SparsitySchedule(layer, (0.5, 0, 0.5), 200)
    core = layer.core.detach()
    start = core.norm()
    for _ in range(200):
        norm = core.norm()
        core += 0.05 * core.square().mean().sqrt() * torch.randn_like(core) * (core != 0)
        core *= norm / core.norm()
        schedule.step(optimizer)
    assert LiveSlices.of(core).counts == (10, 10, 4)
    assert 0.95 * start < core.norm() < 1.001 * start


@pytest.mark.parametrize("scale", [1, 0])
def test_live_entries_stay_as_they_are_while_the_optimizer_stands_still(scale):
    layer = new_layer()
    layer.core.data *= scale
    before = layer.core.detach().clone()
    optimizer = torch.optim.SGD([layer.core], lr=0)
    schedule = SparsitySchedule(layer, 0.5, 40)
    for _ in range(40):
        schedule.step(optimizer)
    assert layer.live.counts == (10, 5, 4)
    torch.testing.assert_close(layer.live.select(layer.core.detach()), layer.live.select(before))


def test_what_an_optimizer_writes_into_dead_slices_does_not_reach_the_live_ones():
    layer = new_layer()
    layer.prune(0.5)
    before = layer.core.detach().clone()
    optimizer = torch.optim.SGD([layer.core])
    schedule = SparsitySchedule(layer, 0.5, 10)
    for _ in range(10):
        layer.core.data[~layer.live.masks[0]] = 1
        schedule.step(optimizer)
    assert torch.equal(layer.core, before)


@pytest.mark.parametrize("seed", range(3))
def test_lbfgs_goes_on_fitting_while_slices_fade(seed):
    torch.manual_seed(seed)
    teacher = SparseTuckerFusion((16, 12), 6, (4, 4, 4), normalize=False).requires_grad_(False)
    layer = SparseTuckerFusion((16, 12), 6, (12, 6, 10))
    f, g = torch.randn(600, 16), torch.randn(600, 12)
    labels = teacher(f, g).argmax(1)
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=3, history_size=10, line_search_fn="strong_wolfe")
    schedule = SparsitySchedule(layer, (0.5, 0, 0.5), 100)

    def closure():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(layer(f, g), labels)
        loss.backward()
        return loss

    for _ in range(100):
        optimizer.step(closure)
        schedule.step(optimizer)
    assert layer.live.counts == (6, 6, 5)
    assert closure() < 0.2


def step_on(layer, optimizer, schedule, inputs):
    optimizer.zero_grad()
    layer(*inputs).sub(1).square().mean().backward()
    optimizer.step()
    if not isinstance(optimizer, CoreAdam):
        schedule.step(optimizer)


@pytest.mark.parametrize("copy", [deepcopy, lambda things: pickle.loads(pickle.dumps(things))])
def test_a_copy_of_core_adam_goes_on_training_its_own_layer(copy):
    layer = new_layer()
    schedule = SparsitySchedule(layer, 0.5, 6)
    original = layer, CoreAdam(layer, schedule=schedule), schedule
    inputs = torch.randn(8, 20), torch.randn(8, 20)
    step_on(*original, inputs)
    twin = copy(original)
    for things in (original, twin) * 5:
        step_on(*things, inputs)
    assert twin[0].live.counts == (10, 5, 4)
    torch.testing.assert_close(twin[0].state_dict(), layer.state_dict(), atol=0, rtol=0)


def test_a_schedule_under_sgd_resumes_exactly():
    def trainer(layer):
        return layer, torch.optim.SGD(layer.parameters(), 0.1), SparsitySchedule(layer, 0.5, 20)

    original = trainer(new_layer())
    inputs = torch.randn(8, 20), torch.randn(8, 20)
    step_on(*original, inputs)
    resumed = trainer(deepcopy(original[0]))
    resumed[2].load_state_dict(original[2].state_dict())
    for things in (original, resumed):
        step_on(*things, inputs)
    assert torch.equal(resumed[0].core, original[0].core)


@pytest.mark.parametrize("ranks", [None, (8, 10, 8)])
@pytest.mark.parametrize("way", ["schedule", "share", "threshold"])
def test_a_slice_that_is_an_output_is_never_pruned(steer, way, ranks):
    layer = SparseTuckerFusion.from_bilinear(torch.nn.Bilinear(20, 20, 10), ranks)
    with torch.no_grad():
        layer.core[:, 4] *= 1e-3
        layer.core[2] *= 1e-3
    if way == "schedule":
        list(steer(layer, 0.3, 10))
    elif way == "share":
        layer.prune(0.3)
    else:
        prune_weak_slices(layer, 0.01)
    assert layer.live.masks[1].all() and not layer.live.masks[0][2]


def test_pruning_to_a_share_takes_the_slices_with_the_least_effect():
    layer = new_layer(normalize=False)
    with torch.no_grad():
        layer.core[:5] *= 1e-3
        layer.factor_u[:, 5:10] *= 1e-3  # the core alone does not show these to be weak
        layer.core[10] *= 1e-4  # nor this one to be strong
        layer.factor_u[:, 10] *= 1e4
        layer.core[:, :, 1::2] *= 1e-3
    f, g = torch.randn(50, 20), torch.randn(50, 20)
    before = layer(f, g)
    layer.prune((0.5, 0, 0.5))
    assert LiveSlices.of(layer.core).counts == layer.live.counts == (10, 10, 4)
    assert (layer(f, g) - before).norm() < 0.01 * before.norm()
    layer.prune(0.25)
    assert layer.live.counts == (10, 8, 4)


def test_pruning_to_a_share_spares_the_constant_and_refuses_bad_input():
    layer = new_layer(constant=1000.0)
    layer.prune(0.99)
    assert layer.live.masks[2].tolist() == [True] + [False] * 7
    with pytest.raises(ValueError, match="sparsity must be"):
        layer.prune(50)
    layer = new_layer()
    layer.core.data[0, 0, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        layer.prune(0.5)
