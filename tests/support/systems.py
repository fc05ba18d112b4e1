"""Small dynamical systems with known answers: named ones in any units from one build, and two-unit clusters."""

import functools

import numpy as np
import sympy as sp

import dynamold as dm

REST = {"data": {"u": 0}}
UNITS = [{}, {"rate": 1e-7}, {"rate": 1e8}, {"length": 1e-6}, {"length": 1e6}, {"origin": 1e4}]

# Weights for `cluster_network`.
FLIP_FLOP = {"w": [[0, -8], [-8, 0]], "h.bias": [4, 4]}
OSCILLATOR = {"w": [[5, -4], [4, 5]], "h.bias": [-0.5, -4.5]}
PULSE = {"w": [[12, -16], [8, 4]], "h.bias": [-3.5, -6]}

# Each is the velocity of (x, y, z), given the constant p and the input u. One kernel holds them all.
SYSTEMS = {
    "lorenz": lambda x, y, z, p, u: (10 * (y - x), x * (p - z) - y, x * y - 8 * z / 3),
    "hopf": lambda x, y, z, p, u: (p * x - 2 * y - x * (x**2 + y**2), 2 * x + p * y - y * (x**2 + y**2), -z),
    "van der pol": lambda x, y, z, p, u: (y, p * (1 - x**2) * y - x, -z),
    "lotka-volterra": lambda x, y, z, p, u: (x - x * y, x * y - y, -z),
    "pendulum": lambda x, y, z, p, u: (y, -sp.sin(x) - p * y, -z),
    "cusp": lambda x, y, z, p, u: (u + p * x - x**3, x - y, -z),
    "fold": lambda x, y, z, p, u: (p + x**2, x - y, -z),
    "exchange": lambda x, y, z, p, u: (p * x - x**2, -y, -z),
    "isola": lambda x, y, z, p, u: (1 - x**2 - p**2, -y, -z),
    "tail": lambda x, y, z, p, u: (-x * sp.exp(-(x**2)), -y, 1 - sp.tanh(p * z) - (1 - p) * z),
    "line": lambda x, y, z, p, u: (y - x, x - y, -z),
    "kink": lambda x, y, z, p, u: (p - x + 2 * dm.relu(x), -y, -z),
    "relu": lambda x, y, z, p, u: (p * dm.relu(x) - x, -y, -z),
    "tanks": lambda x, y, z, p, u: (p - sp.sqrt(x), sp.sqrt(x) - sp.sqrt(y), -z),
    "ring": lambda x, y, z, p, u: (x * (1 - x**2 - y**2), y * (1 - x**2 - y**2), -z),
    "fitzhugh-nagumo": lambda x, y, z, p, u: (x - x**3 / 3 - y + p, 0.08 * (x + 0.7 - 0.8 * y), -z),
    "logistic map": lambda x, y, z, p, u: (p * x * (1 - x) - x, -y, -z),
    "henon map": lambda x, y, z, p, u: (1 - p * x**2 + y - x, 0.3 * x - y, -z),
    "linear": lambda x, y, z, p, u: (p * x, -y, -z),
    "integrator": lambda x, y, z, p, u: (1 + p * dm.relu(y) - x, 1 + p * dm.relu(x) - y, -z),
    "latches": lambda x, y, z, p, u: (2 * sp.tanh(x) - x, 2 * sp.tanh(y) - y, 3 * sp.tanh(z) - z),
    "switches": lambda x, y, z, p, u: (-sp.sign(z) - x, sp.sign(x) - y, sp.sign(y) - z),
    "friction": lambda x, y, z, p, u: (y, -x - p * sp.sign(y), -z),
    "gene": lambda x, y, z, p, u: (p + 2.5 * x**4 / (1 + x**4) - x, x - y, y - z),
    "latch": lambda x, y, z, p, u: (sp.Piecewise((2, x > 1), (0, True)) - x, x - y, -z),
    "ghost map": lambda x, y, z, p, u: (p + x**2 / (1 + x**2), -1.5 * y, -z),
    "crease": lambda x, y, z, p, u: (1 - y + 3 * sp.Abs(x), x - 1 - 2 * y, -z),
    "cascade": lambda x, y, z, p, u: (p - x, 2 * x - y, 3 * y - z),
    "quantum": lambda x, y, z, p, u: (
        dm.logistic(y) + dm.logistic(z) - 1 - x,
        100 * dm.logistic(x) - 37.75 - y,
        100 * dm.logistic(x) - 62.25 - z,
    ),
}


@functools.cache
def _model():
    net = dm.Network("systems")
    u = net.inputs("u", 1)
    groups = [net.units(name, 1, output=dm.identity, bias=False) for name in "xyz"]
    which, p, rate, origin, *lengths = (
        net.parameter(name, 1.0, trainable=False) for name in ("which", "p", "rate", "origin", "kx", "ky", "kz")
    )
    arguments = [dm.named(f"s{g.name}", (g.a - origin) / length) for g, length in zip(groups, lengths, strict=True)]
    velocities = [equations(*arguments, p, u.a) for equations in SYSTEMS.values()]
    for axis, group in enumerate(groups):
        cases = [(velocity[axis], which < number + 0.5) for number, velocity in enumerate(velocities)]
        group.dynamics = rate * lengths[axis] * sp.Piecewise(*cases, (0, True))
    net.connect("sum", groups[0], net.layer("twice", 1, bias=False), init=2.0, trainable=False)
    return net.compile("euler")


def system(name, p=0.0, rate=1.0, length=1.0, origin=0.0):
    """(model, params), in any unit of time and about any origin. `length` is the unit of all three, or of each."""
    lengths = dict(zip(("kx", "ky", "kz"), np.broadcast_to(length, 3), strict=True))
    return _model(), {"which": list(SYSTEMS).index(name), "p": p, "rate": rate, "origin": origin} | lengths


def cluster_network():
    net = dm.Network("cluster")
    h = net.units("h", 2)
    net.connect("w", h, h)
    return net
