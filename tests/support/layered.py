"""A network with each kind of parameter, for the tests of the JAX and PyTorch layers."""

import functools

import numpy as np
import scipy.sparse
import sympy as sp

import dynamold as dm

DT, TRIALS, SAMPLES = 0.2, 3, 6
MASK = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1]])
SIGNS = np.array([1, -1])


@functools.cache
def layered(dtype="float64"):
    net = dm.Network("layered")
    x, h, y = net.inputs("x", 2), net.units("h", 3, output=sp.tanh), net.layer("type", 2)
    net.connect("u", x, h, sign=SIGNS, init=dm.Uniform(0.2, 1))
    net.connect("w", h, h, symmetric=True, mask=MASK)
    net.connect("v", h, y, rank=1)
    h.dynamics = (h.net - net.parameter("training", 1.0, trainable=False) * h.a) / h.parameter(
        "tau", 1, bounds=(0.5, 2)
    )
    h.noise = 0.3
    net.error = dm.errors.position(y, y.data("target"))
    return net.compile("euler", dtype=dtype)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def driven(**more):
    return dm.Trials(dt=DT, **{"data": {"x": normal(TRIALS, SAMPLES, 2)}} | more)


def by_hand(library, p, x, a):
    """The same run without noise, in the operations of `library`, which can then differentiate it."""
    w, path = (p["w"] + p["w"].T) / 2 * library.asarray(MASK), []
    for k in range(x.shape[1]):
        path.append(a)
        a = a + DT * (x[:, k] @ p["u"].T + library.tanh(a) @ w.T + p["h.bias"] - a) / p["tau"]
    h = library.stack(path, 1)
    return {"x": x, "h": h, "type": library.tanh(h) @ p["v.right"] @ p["v.left"].T + p["type.bias"]}


def any_loss(library, run):
    return (library.sin(run["type"]) * run["x"]).sum() + (run["h"][:, -1] ** 2).sum()


@functools.cache
def wired():
    """Tied, sparse and symmetric weights, a state on connections, and rows by subject and by trial."""
    net = dm.Network("wired")
    x, h = net.inputs("x", 2), net.units("h", 3, output=sp.tanh)
    plastic = net.connect("u", x, h, mask=MASK[:, :2])
    net.connect("ring", h, h, tie=np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]]))
    net.connect("w", h, h, mask=scipy.sparse.csr_array(MASK), symmetric=True)
    trace = plastic.state("trace")
    trace.dynamics = plastic.pre.out * plastic.post.out - trace.a
    plastic.term = (plastic.w + trace.a) * plastic.pre.out
    h.dynamics = h.net - h.parameter("leak", dm.Uniform(0.5, 1), bounds=(0.1, None), by="subject") * h.a
    h.start = h.parameter("first", dm.Normal(), by="trial")
    return net.compile("euler")


def of_subjects(*names):
    return driven(by={"subject": list(names)})
