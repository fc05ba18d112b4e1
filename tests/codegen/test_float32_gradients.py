"""float32 loses nothing to the length of a trial, beyond what the network makes of a rounding in its weights."""

import numpy as np
import sympy as sp

import dynamold as dm


def distance(gradient, exact):
    return max(np.abs(gradient[name] - exact[name]).max() / np.abs(exact[name]).max() for name in exact)


def test_the_error_is_that_of_rounding_the_weights():
    net, size, rng = dm.Network("rate"), 130, np.random.default_rng(0)
    x, h = net.inputs("x", 3), net.units("h", size, output=sp.tanh)
    net.connect("u", x, h)
    net.connect("w", h, h)
    net.error = dm.sum((h.out - 0.5) ** 2)
    single, double = net.compile("euler", dtype="float32"), net.compile("euler")
    trials = dm.Trials(dt=0.125, data={"x": rng.normal(size=(1, 3000, 3)).astype(np.float32)})
    for gain in (0.8, 1.5):
        params = single.init(0) | {"w": (rng.normal(size=(size, size)) * gain / np.sqrt(size)).astype(np.float32)}
        exact = double.loss_and_grad(params, trials)[1]
        nudged = {name: value * (1 + 1e-7 * rng.uniform(-1, 1, value.shape)) for name, value in params.items()}
        sensitivity = distance(double.loss_and_grad(nudged, trials)[1], exact)
        assert distance(single.loss_and_grad(params, trials)[1], exact) < 6e-6 + 30 * sensitivity
