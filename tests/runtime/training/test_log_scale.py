"""Parameters that step in their logarithm, and starts drawn by decade."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import dynamold as dm

TIMES = np.linspace(0, 10, 21)
TRIALS = dm.Trials(times=TIMES, data={"seen": np.exp(-TIMES / 5)[None, :, None]})


def leak(capacitance):
    net = dm.Network("leak")
    y = net.units("y", 1, output=dm.identity, bias=False)
    y.dynamics, y.start = -y.a * 1e-12 / capacitance(net), net.parameter("first", 1.0)
    net.error = dm.errors.position(y, y.data("seen"))
    return net.compile(solver="rk4")


@pytest.fixture(scope="module")
def model():
    return leak(lambda net: net.parameter("C", 2e-12, scale="log", bounds=(1e-13, 1e-10)))


@pytest.mark.parametrize("optimizer", [dm.SGD(0.5, 0.5, clip=0.02), dm.DeltaBarDelta(), dm.Adam(0.05)], ids=repr)
def test_each_rule_steps_as_if_the_logarithm_were_declared(model, optimizer):
    by_hand = leak(lambda net: sp.exp(net.parameter("log_C", np.log(2e-12))))
    fit, expected = (dm.train(each, TRIALS, optimizer, 15) for each in (model, by_hand))
    assert_allclose(fit.losses, expected.losses, rtol=1e-8)
    assert_allclose(fit.params["C"], np.exp(expected.params["log_C"]), rtol=1e-9)


def test_a_tiny_capacitance_fits_with_the_defaults_and_is_saved_with_its_scale(model, tmp_path):
    dm.train(model, TRIALS, dm.Adam(0.01), epochs=10).save(tmp_path / "fit")
    fit = dm.train(dm.load(tmp_path / "fit").model, TRIALS, epochs=1000, resume=tmp_path / "fit")
    assert_allclose(fit.params["C"], 5e-12, rtol=1e-4)


def test_a_value_that_is_left_alone_keeps_its_bits(model):
    assert dm.train(model, TRIALS, dm.Adam(0.01), epochs=5, only="first").params["C"] == 2e-12


def test_starts_are_even_by_decade():
    net = dm.Network("draws")
    g = net.units("g", 4000, bias=False)
    g.dynamics = -g.parameter("k", dm.LogUniform(1e-3, 10), scale="log") * g.a
    decades = np.histogram(np.log10(net.compile("euler").init(0)["k"]), np.arange(-3, 2))[0]
    assert decades.sum() == 4000
    assert_allclose(decades, 1000, rtol=0.1)


@pytest.mark.parametrize("init", [0.0, -1.0, dm.Normal(1, 0.1), dm.Uniform(0, 1)], ids=repr)
def test_a_start_without_a_logarithm_is_refused(init):
    with pytest.raises(dm.DeclarationError, match="positive init"):
        dm.Network("n").parameter("k", init, scale="log")


def test_other_bad_input_is_refused():
    with pytest.raises(dm.DeclarationError, match="scale= of 'k'"):
        dm.Network("n").parameter("k", 1, scale="ln")
    with pytest.raises(dm.DeclarationError, match="LogUniform's low"):
        dm.LogUniform(0, 1)
    model = leak(lambda net: net.parameter("C", 2e-12, scale="log"))
    with pytest.raises(dm.DataError, match="Make it positive"):
        dm.train(model, TRIALS, dm.Adam(0.01), params={"C": -1e-12, "first": 1.0})
