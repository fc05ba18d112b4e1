"""Declarations as modellers write them, where SymPy or the lowering could change their meaning."""

import numpy as np
import pytest
import sympy as sp

import dynamold as dm
from dynamold.codegen.kernel import generate
from dynamold.codegen.solvers.tableaux import SOLVERS
from dynamold.dsl.description import Description


def cases(*pairs):
    return sp.Piecewise(*pairs[:-1], (pairs[-1], True))


@pytest.fixture(scope="module")
def model():
    net = dm.Network("spellings")
    x, late, well = net.inputs("x", 1), net.units("late", 1, bias=False), net.units("well", 1, bias=False)
    trace = x.state("trace")
    trace.dynamics = x.a - trace.a
    late.dynamics = 3 * sp.exp(-(dm.t - 1000.0)) + sp.exp((dm.t - 1000.0) / 2) * sp.exp(trace.a - 1.0)
    well.dynamics, well.start = -dm.grad(well.a**2 * dm.frozen(well.a), well.a), np.array(1.5)
    net.error = (well.a - well.data("target")) ** 2
    return net.compile("euler", dtype="float32")


TRIALS = dm.Trials(times=[1000, 1001], data={"x": [[2]], "target": [[1]]})


def test_an_exponential_with_a_late_onset_does_not_overflow(model):
    run = model.simulate({}, TRIALS)
    np.testing.assert_allclose(run.a["trace"][0, :, 0], [0, 2])
    np.testing.assert_allclose(run.d["late"][0, :, 0], [3 + np.exp(-1), 3 * np.exp(-1) + np.exp(1.5)], rtol=1e-6)


def test_a_group_of_one_unit_is_a_scalar(model):
    assert model.loss({}, TRIALS) == pytest.approx((0.5**2 + 4**2) / 2)


def test_the_true_slope_of_a_frozen_factor_in_a_gradient(model):
    # The velocity is −2a², and would be −3a² if the factor were thawed before dm.grad.
    assert model.jacobian({}, TRIALS)[0, 1, 1] == pytest.approx(-6)


def refused(switch):
    net = dm.Network("switch")
    h, p, q = net.units("h", 3), net.parameter("p", 1.0), net.parameter("q", 2.0)
    h.dynamics = switch(h.a, p, q, p * h.a - h.data("x")) + p * q
    net.error = dm.sum(h.a**2)
    return generate(Description(net), SOLVERS["euler"], 1, "float64", "adjoint").objection is not None


JUMPS = {
    "after a fixed time": lambda a, p, q, r: cases((0, dm.t < 10), (1, dm.t < p), 0),
    "in a narrow window": lambda a, p, q, r: cases((1, (dm.t > 1000) & (dm.t < 1001) & (dm.t > p)), 0),
    "between trained times": lambda a, p, q, r: cases((1, (dm.t > p + 5000) & (dm.t < q)), 0),
    "only below zero": lambda a, p, q, r: cases((a, dm.t < p), abs(a)),
    "of a nanoampere": lambda a, p, q, r: cases((1e-9, dm.t < p), 0),
    "on a curved boundary": lambda a, p, q, r: cases((1, abs(r) < 1), 0),
}
KINKS = {
    "huber": lambda a, p, q, r: cases((r**2 / 2, abs(r) < 0.1), 0.1 * (abs(r) - 0.05)),
    "soft threshold": lambda a, p, q, r: cases((a + p, a < -p), (0, a < p), a - p),
    "ramp": lambda a, p, q, r: cases((0, dm.t < p), ((dm.t - p) / q, dm.t < p + q), 1),
    "ramp from the top": lambda a, p, q, r: cases((1, a > p), (a / p, a > 0), 0),
    "steep root": lambda a, p, q, r: cases((1e6 * sp.sqrt(r), r > 0), 0),
    "trained power": lambda a, p, q, r: cases((r**q, r > 0), 0),
    "below the start": lambda a, p, q, r: cases((p + 5, p < -5), 0),
}


@pytest.mark.parametrize("name", [*JUMPS, *KINKS])
def test_a_trained_jump_is_refused_and_a_kink_is_not(name):
    assert refused((JUMPS | KINKS)[name]) == (name in JUMPS)
