"""A formula that is long enough to be split into parts means what it would mean whole."""

import numpy as np
import pytest
import sympy as sp
from networks import finite_difference, generate_afresh

import dynamold as dm
from dynamold.codegen.lowering import splitting


def wave(x, count=30):
    return sum(sp.cos(k * x) / k**2 for k in range(1, count))


def beyond(p, a, inside):
    return sp.Piecewise((inside, a > p), (0, True))


@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.parametrize(
    ("potential", "jumps"),
    [
        (lambda a, p, count: abs(wave(a - p, count)), True),
        (lambda a, p, count: sp.Max(wave(a * p, count), 0), True),
        (lambda a, p, count: beyond(p, a, (a - p) * wave(a, count)), True),
        (lambda a, p, count: beyond(p, a, (a - p) ** 2 * wave(a, count)), False),
        (lambda a, p, count: p * abs(wave(a, count)), False),
    ],
)
def test_a_trained_jump_in_a_dm_grad_is_refused_at_any_length(potential, jumps, count):
    net = dm.Network("descent")
    h = net.units("h", 1, bias=False)
    h.dynamics, net.error = -dm.grad(dm.sum(potential(h.a, net.parameter("p", 1.0), count)), h), h.a
    assert bool(net.compile("euler")._executor.kernel().objection) == jumps


@pytest.mark.parametrize("count", [10, 40])
def test_a_kink_on_a_periodic_boundary_is_no_jump(count):
    net = dm.Network("leaky")
    h, p = net.units("h", 1, bias=False), net.parameter("p", 1.0)
    drive = sum(sp.sin(k * h.a + p) for k in range(1, count))
    h.dynamics, net.error = sp.Piecewise((drive, drive > 0), (drive / 9, True)), h.a
    assert net.compile("euler")._executor.kernel().objection is None


def long_network():
    """Long formulas under a mask, dm.grad, dm.frozen, a branch that is not taken and missing targets."""
    net = dm.Network("long")
    h, k = net.units("h", 3), net.parameter("k", 0.7)
    c = net.connect("w", h, h, mask=[[0, 1, 1], [0, 0, 1], [1, 0, 0]])
    gap, miss = wave(c.pre.a - k * c.post.a, 25), wave(h.a - h.data("target"), 8)
    c.term = c.w * gap * sp.tanh(gap)
    h.dynamics = h.net - dm.grad(dm.sum(sp.sin(wave(k * h.a, 8)) * wave(k * h.a, 8)), h) * dm.frozen(wave(dm.t, 20))
    net.error = dm.sum(miss * sp.tanh(miss)) + dm.sum(beyond(0, h.a, k * wave(sp.log(h.a), 20) * h.a**2))
    return net


def test_parts_change_no_value_and_no_gradient(monkeypatch):
    rng = np.random.default_rng(0)
    target = np.where(rng.random((3, 5, 3)) < 0.3, np.nan, rng.normal(size=(3, 5, 3)))
    trials = dm.Trials(dt=0.05, data={"target": target}, start={"h": rng.normal(size=(3, 3))})
    model = long_network().compile("euler")
    params = model.init(0)
    loss, gradient = model.loss_and_grad(params, trials)
    for name, slopes in gradient.items():
        along = finite_difference(lambda p: model.loss(p, trials), params, name, 1.0 * (slopes != 0))
        assert slopes.sum() == pytest.approx(along, rel=1e-5), name

    generate_afresh(monkeypatch)
    monkeypatch.setattr(splitting, "_REPEATED", np.inf)
    monkeypatch.setattr(splitting, "_SINGLE", np.inf)
    whole = long_network().compile("euler")
    assert "sum_in_" in model.source
    assert "sum_in_" not in whole.source
    assert whole.loss(params, trials) == pytest.approx(loss, rel=1e-12)


@pytest.mark.parametrize("targets", [1, 3])
def test_exponential_euler_follows_a_leak_through_a_long_synapse(targets):
    net = dm.Network("long")
    x, h = net.inputs("x", 3), net.units("h", targets, bias=False)
    c = net.connect("w", x, h, init=5 / 3)
    c.term = c.w * (sum((1 - c.post.a) * sp.cos(k * c.pre.a) for k in range(1, 61)) / 60)
    h.dynamics = h.net
    model = net.compile("exponential-euler")
    final = model.simulate(model.init(0), dm.Trials(dt=1, samples=2, data={"x": np.zeros((1, 3))})).final
    np.testing.assert_allclose(final["h"], -np.expm1(-5), rtol=1e-12)
