"""Dry friction that is trained until the mass sticks."""

import numpy as np
import pytest
import sympy as sp
from networks import scalar_network

import dynamold as dm

TIMES = np.linspace(0, 12, 25)
OPTIMIZERS = [dm.Adam(0.02), dm.LBFGS(), dm.LevenbergMarquardt()]


@pytest.fixture(scope="module")
def model():
    net, x, v = scalar_network("x v")
    x.dynamics, x.start = v.a, 1
    v.dynamics, v.start = -x.a - net.parameter("friction", 0.02) * sp.sign(v.a), 0.1
    net.error = dm.errors.position(x, x.data("seen"))
    return net.compile()


def fading(rate):
    return dm.Trials(times=TIMES, data={"seen": (np.maximum(1 - rate * TIMES, 0) * np.cos(TIMES))[None, :, None]})


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: type(optimizer).__name__)
@pytest.mark.parametrize("friction", [0.02, 0.4], ids=["on the way", "from the start"])
def test_training_passes_on_the_solvers_diagnosis(model, optimizer, friction):
    with pytest.raises(dm.DivergenceError, match="back and forth") as caught:
        dm.train(model, fading(0.3), optimizer, 200, params={"friction": friction})
    message = str(caught.value)
    assert "in trial 0 at t = " in message and caught.value.fit.failure == message
    assert not any(advice in message for advice in ("bounds=", "the rate", "clip="))


@pytest.mark.parametrize("optimizer", OPTIMIZERS[1:], ids=lambda optimizer: type(optimizer).__name__)
def test_a_search_finds_a_minimum_just_short_of_sliding(model, optimizer):
    fit = dm.train(model, fading(0.1), optimizer, 200)
    assert fit.status == "converged" and fit.params["friction"] == pytest.approx(0.14327, rel=1e-3)
