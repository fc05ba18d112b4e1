"""The vector field that the analyses share, and the networks and arguments that they refuse."""

import numpy as np
import pytest
import sympy as sp
from scipy import special
from systems import FLIP_FLOP, PULSE, cluster_network, system

import dynamold as dm
from dynamold.analysis import basins, bifurcation, fixed_points, limit_cycle, lyapunov
from dynamold.analysis.dynamics.field import Field


def test_the_field_is_the_equation_and_its_slope(cluster):
    states = np.random.default_rng(0).normal(size=(11, 2))
    w, out = np.array(PULSE["w"]), special.expit(states)
    field = Field(cluster, PULSE)
    assert field.velocity(states) == pytest.approx(out @ w.T + PULSE["h.bias"] - states)
    assert field.jacobian(states) == pytest.approx(w * (out * (1 - out))[:, None] - np.eye(2))


def test_dynamics_that_read_the_time_are_refused():
    net = cluster_network()
    net.groups["h"].dynamics += sp.sin(dm.t)
    with pytest.raises(dm.DataError, match=r"read dm\.t"):
        fixed_points(net.compile("euler"), FLIP_FLOP)


def test_a_missing_input_is_named():
    with pytest.raises(dm.DataError, match="the data 'u', which is missing"):
        fixed_points(*system("cusp"))


@pytest.mark.parametrize(
    ("analysis", "arguments", "message"),
    [
        (fixed_points, {"data": {"x": 1}}, "data has 'x'"),
        (fixed_points, {"clamp": {"h": [1, 2, 3]}}, r"shape \(3,\)"),
        (fixed_points, {"clamp": {"h": 0}}, "Every unit is clamped"),
        (fixed_points, {"starts": [[0, 0]]}, "if not a dict"),
        (fixed_points, {"seed": -1}, "seed"),
        (limit_cycle, {"start": [0, 0]}, "Use a dict"),
        (limit_cycle, {"start": {"h": [np.nan, 0]}}, "NaN"),
        (lyapunov, {"trajectories": 1}, "trajectories"),
        (basins, {"over": {"h": (0, 1)}}, "Say which"),
        (basins, {"over": {("h", 0): (1, 0)}}, "the lower first"),
        (bifurcation, {"over": "w", "between": (0, 1)}, "Say which entry"),
        (bifurcation, {"over": ("w", 0, 2), "between": (0, 1)}, "from 0 to 1"),
        (bifurcation, {"over": "v", "between": (0, 1)}, "Use one of"),
    ],
)
def test_bad_arguments_are_explained(cluster, analysis, arguments, message):
    with pytest.raises(dm.DataError, match=message):
        analysis(cluster, FLIP_FLOP, **arguments)
