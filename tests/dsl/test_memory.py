"""The memory's measure against its closed form, and the trained example against what a memory must do."""

import importlib.util

import numpy as np
import pytest
from networks import finite_difference
from project import example_path

import dynamold as dm

spec = importlib.util.spec_from_file_location("memory_example", example_path("memory"))
example = importlib.util.module_from_spec(spec)
spec.loader.exec_module(example)
PATTERNS, STRENGTHS = example.PATTERNS, np.array(example.STRENGTHS)


@pytest.fixture(scope="module")
def model():
    return example.net.compile("euler")


@pytest.fixture(scope="module")
def params(model):
    return dm.train(model, example.trials, example.optimizer, example.epochs, seed=0, batch=example.batch).params


def cued(cues, samples=8):
    return dm.Trials(dt=0.25, samples=samples, data={"cue": cues})


def asked_for(cues, sharpness=16):
    weights = (STRENGTHS / (((cues[:, None] - PATTERNS) ** 2).sum(axis=2) / 2 + 1e-6)) ** sharpness
    return weights @ PATTERNS / weights.sum(axis=1, keepdims=True)


# The origin is as far from every pattern, and the patterns themselves are where the weights are largest.
CUES = np.vstack([np.random.default_rng(0).uniform(-3, 3, (12, 4)), np.zeros(4), PATTERNS])


def test_the_loss_is_the_velocity_error_toward_the_pattern_that_the_cue_recalls(model):
    first, trials = model.init(1), cued(CUES)
    run = model.simulate(first, trials)
    shortfall = run.d["v"] - (asked_for(CUES)[:, None] - run.a["v"])
    assert model.loss(first, trials) == pytest.approx((shortfall**2).sum(axis=2).mean() / 2, rel=1e-12)


def test_the_gradient_is_exact(model):
    first, trials, rng = model.init(1), cued(CUES), np.random.default_rng(0)
    gradient = model.loss_and_grad(first, trials)[1]
    for name in ("w_vv", "w_vh", "w_hv", "w_hh", "v.bias", "h.bias"):
        direction = rng.normal(size=first[name].shape)
        slope = finite_difference(lambda params: model.loss(params, trials), first, name, direction)
        assert (gradient[name] * direction).sum() == pytest.approx(slope, rel=1e-7)


def test_each_pattern_becomes_a_lasting_attractor(model, params):
    nudged = PATTERNS + np.random.default_rng(0).uniform(-0.7, 0.7, PATTERNS.shape)
    run = model.simulate(params, cued(np.vstack([PATTERNS, nudged]), samples=2000), last=True)
    np.testing.assert_allclose(run.final["v"], np.vstack([PATTERNS, PATTERNS]), atol=0.1)
    np.testing.assert_allclose(run.d["v"], 0, atol=1e-8)
    assert example.solved(model, params)


def test_strength_moves_the_borders_between_basins(model, params):
    cues = np.random.default_rng(3).uniform(-3, 3, (2000, 4))
    squared = ((cues[:, None] - PATTERNS) ** 2).sum(axis=2)
    nearest, strongest = squared.argmin(axis=1), (squared / STRENGTHS).argmin(axis=1)
    recalled, disputed = example.recall(model, params, cues), nearest != strongest
    assert np.mean(recalled == strongest) > 0.85
    assert np.mean(recalled[disputed] == strongest[disputed]) > 2 * np.mean(recalled[disputed] == nearest[disputed])


def test_a_network_that_recalls_one_pattern_from_every_cue_is_not_solved(model, params):
    collapsed = params | {"w_vv": np.zeros((4, 4)), "w_vh": np.zeros((4, 3)), "v.bias": PATTERNS[0]}
    assert (example.recall(model, collapsed, CUES) == 0).all()
    assert not example.solved(model, collapsed)


def test_a_cue_of_ones_own_needs_no_start():
    net = dm.Network("memory")
    v = net.units("v", 4)
    net.error = dm.errors.memory(v, PATTERNS, cue=v.data("hint"))
    assert net.error.has(v.data("hint"))


def test_a_constant_start_is_refused_with_the_remedy():
    v = dm.Network("memory").units("v", 4)
    with pytest.raises(dm.DeclarationError, match=r"v\.start = v\.data\('cue'\)"):
        dm.errors.memory(v, PATTERNS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sharpness": 0}, "sharpness is 0"),
        ({"speed": -1}, "speed is -1"),
        ({"cue": PATTERNS[0]}, "The cue is"),
        ({"strengths": [1, 2]}, "list of 3"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    v = example.network(4).groups["v"]
    with pytest.raises(dm.DeclarationError, match=message):
        dm.errors.memory(v, PATTERNS, **arguments)
