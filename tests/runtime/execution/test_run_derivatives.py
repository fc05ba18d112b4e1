"""model.vjp and model.sensitivities, against finite differences and against each other."""

import functools

import numpy as np
import pytest
import sympy as sp
from networks import assert_same_bits

import dynamold as dm
from dynamold.runtime.execution import planning

COUNT, SAMPLES = 11, 7


@functools.cache
def model(solver="euler", substeps=1):
    """It has no error."""
    net = dm.Network("open")
    x, h, y = net.inputs("x", 6), net.units("h", 7, sp.tanh), net.layer("y", 2)
    net.connect("u", x, h)
    net.connect("w", h, h, symmetric=True, mask=1 - np.eye(7))
    net.connect("v", h, y)
    slow = h.state("slow")
    slow.dynamics, slow.start = h.out * h.data("gain") - slow.a, h.data("gain") * net.parameter("first", 0.3)
    h.dynamics, h.noise = h.net - h.a - slow.a, 0.1 * sp.cos(h.a)
    return net.compile(solver, substeps)


def arrays():
    rng = np.random.default_rng(0)
    clamp = np.where(rng.random((COUNT, SAMPLES, 7)) < 0.15, 0.5, np.nan)
    data = {"x": rng.normal(size=(COUNT, SAMPLES, 6)), "gain": rng.normal(size=(1, 7)), "idle": np.ones((COUNT, 2))}
    return {"data": data, "start": {"h": rng.normal(size=(COUNT, 7))}, "clamp": {"h": clamp}}


def make_trials(**changes):
    return dm.Trials(dt=0.2, lengths=np.maximum(SAMPLES - np.arange(COUNT), 3), **arrays() | changes)


def cotangents(run):
    rng = np.random.default_rng(1)
    return {name: rng.normal(size=a.shape) + 0 * a for name, a in run.a.items()}  # NaN past each end


def pairing(model, params, trials, cotangent):
    run = model.simulate(params, trials, seed=5)
    return sum(np.nansum(cotangent[name] * run.a[name]) for name in cotangent)


SOLVERS = [("euler", 1), ("rk4", 2), ("exponential-euler", 1)]


@pytest.mark.parametrize("settings", SOLVERS, ids=lambda settings: settings[0])
def test_vjp_agrees_with_finite_differences(settings):
    net, trials, rng = model(*settings), make_trials(), np.random.default_rng(2)
    params = net.init(0)
    cotangent = cotangents(net.simulate(params, trials, seed=0))
    found = net.vjp(params, trials, cotangent, seed=5)

    def slope(moved):
        return (moved(1e-6) - moved(-1e-6)) / 2e-6

    for name, value in params.items():
        way = rng.normal(size=value.shape)
        way = (way + way.T) * (1 - np.eye(7)) if name == "w" else way
        along = slope(lambda h: pairing(net, params | {name: value + h * way}, trials, cotangent))  # noqa: B023
        assert (found.params[name] * way).sum() / (1 + (name == "w")) == pytest.approx(along, rel=1e-6), name
    for kind in ("data", "start"):
        for name, value in arrays()[kind].items():
            way, given = rng.normal(size=value.shape), arrays()[kind]
            assert getattr(found, kind)[name].shape == value.shape
            along = slope(
                lambda h: pairing(net, params, make_trials(**{kind: given | {name: value + h * way}}), cotangent)  # noqa: B023
            )
            assert (getattr(found, kind)[name] * way).sum() == pytest.approx(along, rel=1e-6), name


@pytest.mark.parametrize("settings", SOLVERS, ids=lambda settings: settings[0])
def test_sensitivities_agree_with_vjp(settings):
    net, trials = model(*settings), make_trials()
    params = net.init(0)
    run, found = net.simulate(params, trials), net.sensitivities(params, trials, seed=5)
    assert set(found) == {"h", "slow", "y"}
    cotangent = cotangents(run)
    for name, slopes in net.vjp(params, trials, cotangent, seed=5).params.items():
        assert found["h"][name].shape == (COUNT, SAMPLES, 7, *slopes.shape)
        pushed = sum(np.tensordot(np.nan_to_num(cotangent[g]), np.nan_to_num(found[g][name]), 3) for g in found)
        np.testing.assert_allclose(pushed, slopes, atol=1e-12)
    np.testing.assert_array_equal(np.isnan(found["y"]["first"]), np.isnan(run.a["y"]))


def test_layouts_threads_and_memory_budgets_agree(monkeypatch):
    net, trials = model(), make_trials()
    params = net.init(0)
    cotangent = cotangents(net.simulate(params, trials, seed=0))
    usual, sensitivities = (
        net.vjp(params, trials, cotangent, seed=0, threads=1),
        net.sensitivities(params, trials, seed=0),
    )
    frugal = net.vjp(params, trials, cotangent, seed=0, memory=1e-4, threads=2)
    for kind in ("params", "data", "start"):
        assert_same_bits(getattr(usual, kind), getattr(frugal, kind))
    for layout in ("ACROSS_TRIALS", "ACROSS_UNITS"):
        monkeypatch.setattr(planning.Planner, "layout", lambda *_, layout=layout: layout)
        other = net.vjp(params, trials, cotangent, seed=0)
        for kind in ("params", "data", "start"):
            for name, slopes in getattr(usual, kind).items():
                np.testing.assert_allclose(getattr(other, kind)[name], slopes, atol=1e-12)
    assert_same_bits(net.sensitivities(params, trials, seed=0)["h"], sensitivities["h"])


def test_trials_that_end_by_themselves_hold_their_samples_fixed():
    net, trials = model(), make_trials().replace(end=dm.End(distance=2.0), lengths=None)
    params = net.init(0)
    run = net.simulate(params, trials, seed=0)
    assert run.lengths.max() < SAMPLES
    found = net.vjp(params, trials, cotangents(run), seed=0)
    pushed = net.sensitivities(params, trials, seed=0)
    assert pushed["h"]["first"].shape == run.a["h"].shape
    total = sum(np.nansum(cotangents(run)[group] * pushed[group]["first"]) for group in pushed)
    assert found.params["first"] == pytest.approx(total)
    assert found.data["x"].shape == (COUNT, SAMPLES, 6)
    assert not found.data["x"][:, -1].any()


@pytest.mark.parametrize(
    ("cotangent", "message"),
    [
        (np.zeros((COUNT, SAMPLES, 7)), "Use a dict"),
        ({"hh": np.zeros((COUNT, SAMPLES, 7))}, "not a group.*Did you mean 'h'"),
        ({"h": np.zeros((COUNT, 7))}, r"shape \(11, 7\).*\(11, 7, 7\)"),
        ({"h": np.full((COUNT, SAMPLES, 7), np.nan)}, "nan in trial 0, sample 0"),
        ({"h": "ones"}, "real numbers"),
    ],
)
def test_bad_cotangents_are_refused(cotangent, message):
    with pytest.raises(dm.DataError, match=message):
        model().vjp(model().init(0), make_trials(), cotangent, seed=0)
