"""One small network with ties, shared weights, a sparse mask, states on connections and rows, and its trials.

At rest each trace is pre · post and each tag is w · pre, so an independent solver can check the analyses.
"""

import functools

import numpy as np
import scipy.sparse
import sympy as sp

import dynamold as dm

PLASTIC = np.array([[0, 1, 1], [1, 0, 0], [0, 1, 0]], bool)
SPARSE = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], bool)
WHO = ["bo", "ann", "bo", "ann", "ann"]


def network():
    net = dm.Network("cohort")
    x, h, y = net.inputs("x", 1), net.units("h", 3, sp.tanh), net.layer("y", 1, bias=False)
    u = net.connect("u", x, h, tie=[[0], [1], [0]])
    net.connect("v", h, y, weights=u.T)
    w = net.connect("w", h, h, mask=PLASTIC, init=dm.Uniform(-0.3, 0.3))
    far = net.connect("far", h, h, mask=scipy.sparse.csr_array(SPARSE), symmetric=True, init=dm.Uniform(-0.3, 0.3))
    trace, tag = w.state("trace"), far.state("tag")
    trace.dynamics, tag.dynamics = w.pre.out * w.post.out - trace.a, far.w * far.pre.out - tag.a
    w.term, far.term = (w.w + trace.a / 10) * w.pre.out, tag.a
    h.dynamics = h.net - h.a + net.parameter("drive", dm.Normal(), by="subject")
    h.start = h.parameter("first", dm.Normal(), by="trial")
    aim = y.data("target") + net.parameter("offset", dm.Normal(), by="day")
    net.error = dm.sum((dm.over_time(y.a) - aim) ** 2)
    return net


@functools.cache
def model():
    return network().compile("euler")


def trials():
    """Sequences of two inputs."""
    x = np.random.default_rng(0).integers(2, size=(5, 4, 1)).repeat(6, axis=1)
    target = [[0], [1], [1], [0], [1]]
    return dm.Trials(dt=0.5, data={"x": x, "target": target}, by={"subject": WHO, "day": [0, 1, 2, 2, 0]})


@functools.cache
def fit():
    return dm.train(model(), trials(), dm.Adam(0.01), epochs=3)


def rest(params, drive, x):
    """The activations at the fixed point."""
    far = np.zeros((3, 3))
    far[SPARSE] = params["far"]
    h = np.zeros(3)
    for _ in range(2000):
        trace = np.outer(np.tanh(h), np.tanh(h)) * PLASTIC
        h = (params["w"] + trace / 10 + far) @ np.tanh(h) + params["u"][[0, 1, 0]] * x + params["h.bias"] + drive
    return {"h": h, "trace": trace, "tag": (far * np.tanh(h))[SPARSE]}
