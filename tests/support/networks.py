"""Networks and checks that several test files share."""

import numpy as np

import dynamold as dm


def xor_network():
    net = dm.Network("xor")
    x = net.inputs("x", 2)
    h = net.units("h", 2)
    y = net.units("y", 1)
    net.connect("w", x, h)
    net.connect("v", h, y)
    net.error = dm.errors.nodes_toward_targets(y, y.data("target"))
    net.goal = abs(y.a - y.data("target")) < 0.1
    return net


def xor_trials():
    return dm.Trials(dt=0.25, samples=40, data={"x": [[0, 0], [0, 1], [1, 0], [1, 1]], "target": [[0], [1], [1], [0]]})


def finite_difference(loss, params, name, direction=1.0, step=1e-5):
    """The slope of `loss(params)` along a direction in one parameter, to fourth order."""

    def at(steps):
        return loss(params | {name: params[name] + steps * step * np.asarray(direction)})

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def assert_same_bits(one, other):
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)


def scalar_network(names):
    """A network, and then one unit without a bias for each name."""
    net = dm.Network("scalars")
    return net, *(net.units(name, 1, output=dm.identity, bias=False) for name in names.split())


def assert_slopes(loss, params, gradient, rel=1e-5, step=1e-4):
    """Each entry of `gradient` agrees with finite differences along a random direction."""
    rng = np.random.default_rng(0)
    for name, slopes in gradient.items():
        direction = rng.normal(size=np.shape(slopes))
        along = finite_difference(loss, params, name, direction, step)
        np.testing.assert_allclose(np.sum(slopes * direction), along, rtol=rel, err_msg=name)


def generate_afresh(patch):
    """A test that changes the generator must neither read kernels from the cache nor leave its own there."""
    patch.setattr("dynamold.runtime.build.cache.remembered", lambda _, generate: generate())
