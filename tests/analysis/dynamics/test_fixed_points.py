"""Fixed points and their stability, against closed forms and published values."""

import numpy as np
import pytest
import sympy as sp
from scipy import special
from systems import FLIP_FLOP, OSCILLATOR, PULSE, REST, UNITS, system

import dynamold as dm
from dynamold.analysis import fixed_points, limit_cycle

TOGGLE = {"w": [[7, -6], [12, 15]], "h.bias": [-4, -16]}


def kinds(points):
    return [point.kind for point in points]


def xs(points):
    return [point.a["x"][0] for point in points]


def test_the_flip_flop_has_two_attractors_and_a_saddle(cluster):
    points = fixed_points(cluster, FLIP_FLOP)
    assert kinds(points) == ["stable", "stable", "saddle"]
    assert [point.stable for point in points] == [True, True, False]
    assert np.array([p.a["h"] for p in points]) == pytest.approx(np.outer([-3.830, 3.830, 0], [1, -1]), abs=5e-4)
    assert points[0].eigenvalues == pytest.approx([-0.834, -1.166], abs=5e-4)
    assert points[2].eigenvalues == pytest.approx([1, -3])
    assert points.exhausted and 0 < points.converged <= points.started


def test_the_other_clusters_rest_where_they_should(cluster):
    (focus,) = fixed_points(cluster, OSCILLATOR)
    assert focus.kind == "unstable" and focus.eigenvalues == pytest.approx([0.25 + 1j, 0.25 - 1j])
    pulse = fixed_points(cluster, PULSE)
    assert kinds(pulse) == ["stable", "saddle", "unstable"]
    assert pulse[0].a["h"] == pytest.approx([-2.978, -5.598], abs=5e-4)
    toggle = np.array([point.a["h"] for point in fixed_points(cluster, TOGGLE) if point.stable])
    assert toggle == pytest.approx(np.array([[-3.855, -15.751], [2.346, -4.943]]), abs=5e-4)
    quantum = fixed_points(*system("quantum"), **REST)
    assert kinds(quantum) == ["stable"] * 3 + ["saddle"] * 2
    assert xs(quantum) == pytest.approx([-1, 0, 1, -0.5, 0.5], abs=0.01)


def test_a_search_is_seeded_and_takes_starts(cluster):
    first, second = (fixed_points(cluster, TOGGLE, seed=3) for _ in range(2))
    assert first.converged == second.converged
    assert all((a.state == b.state).all() for a, b in zip(first, second, strict=True))
    near = fixed_points(cluster, FLIP_FLOP, starts={"h": [[3, -3], [4, -5]]})
    assert (kinds(near), near.started, near.converged) == (["stable"], 2, 2)


def test_a_search_whose_indices_do_not_add_up_says_so():
    assert len(points := fixed_points(*system("latches"), **REST)) == 27 and points.exhausted
    thin = [fixed_points(*system("latches"), **REST, starts=8, seed=seed) for seed in range(6)]
    short = [points for points in thin if sum(np.sign(np.linalg.det(-point.jacobian)) for point in points) != 1]
    assert short and not any(points.exhausted for points in short)


def test_a_clamped_unit_has_no_eigenvalue(cluster):
    (point,) = fixed_points(cluster, FLIP_FLOP, clamp={"h": [np.nan, 1.0]})
    assert point.a["h"] == pytest.approx([4 - 8 * special.expit(1), 1])
    assert point.eigenvalues == pytest.approx([-1])


@pytest.mark.parametrize("value", [6, [6], [[6]]])
def test_inputs_are_held_and_layers_reported(value):
    (point,) = fixed_points(*system("cusp", 1), data={"u": value})
    assert {name: a.tolist() for name, a in point.a.items()} == {
        name: [pytest.approx(a, abs=1e-12)] for name, a in {"u": 6, "x": 2, "y": 2, "z": 0, "twice": 4}.items()
    }


@pytest.mark.parametrize("units", [*UNITS, {"length": 1e-9}], ids=str)
def test_fixed_points_do_not_depend_on_units(units):
    model, params = system("lorenz", 28, **units)
    points = fixed_points(model, params, **REST)
    assert kinds(points) == ["saddle"] * 3
    scaled = (np.sort(xs(points)) - params["origin"]) / params["kx"]
    assert scaled == pytest.approx([-(72**0.5), 0, 72**0.5], abs=1e-6)


def test_slow_places_are_not_fixed_points():
    for gap in (1e-3, 1e-10):
        assert fixed_points(*system("fold", gap), **REST) == []
    assert xs(fixed_points(*system("fold", -1e-10), **REST)) == pytest.approx([-1e-5, 1e-5])
    assert xs(fixed_points(*system("tail", 0), **REST)) == pytest.approx([0])
    assert fixed_points(*system("tail", 1), **REST) == []


def test_points_that_the_eigenvalues_do_not_decide_are_marginal(cluster):
    assert kinds(fixed_points(cluster, {"w": [[0, -4], [-4, 0]], "h.bias": [2, 2]})) == ["marginal"]
    assert kinds(fixed_points(*system("cusp", 0), **REST)) == ["marginal"]
    assert kinds(fixed_points(*system("fold", 0), **REST)) == ["marginal"]
    assert kinds(fixed_points(*system("lotka-volterra"), **REST)) == ["marginal", "saddle"]
    line = fixed_points(*system("line"), **REST, starts=16)
    assert set(kinds(line)) == {"marginal"} and xs(line) == pytest.approx([point.a["y"][0] for point in line])


def test_a_ring_of_fixed_points_is_never_exhausted():
    points = fixed_points(*system("ring"), **REST, starts=16)
    ring = np.array([point.state for point in points if point.kind == "marginal"])
    assert len(ring) == len(points) - 1 and not points.exhausted
    assert np.linalg.norm(ring, axis=1) == pytest.approx(1)


@pytest.mark.parametrize(("gain", "kind"), [(0.5, "stable"), (2, "marginal")])
def test_a_point_on_a_kink_is_stable_only_if_its_sides_are(gain, kind):
    assert kinds(fixed_points(*system("relu", gain), **REST)) == [kind]


def test_an_infinite_slope_makes_no_fixed_point_and_hides_none():
    (full,) = fixed_points(*system("tanks", 2), **REST)
    assert full.stable and full.state == pytest.approx([4, 4, 0])
    assert fixed_points(*system("tanks", 2), **REST, starts={"x": 1e-40, "y": 1e-40}) == []
    (empty,) = fixed_points(*system("tanks", 0), **REST)
    assert empty.kind == "marginal" and empty.state == pytest.approx([0, 0, 0], abs=1e-9)


def test_endless_fixed_points_are_reported_nearby():
    points = fixed_points(*system("pendulum", 0.5), **REST)
    turns = np.array(xs(points)) / np.pi
    assert turns == pytest.approx(turns.round(), abs=1e-9) and {-1, 0, 1} <= set(turns.round())
    assert kinds(points) == ["saddle" if turn % 2 else "stable" for turn in turns.round()]
    assert len(points) < 50 and not points.exhausted


def test_a_map_is_judged_by_modulus():
    as_flow = fixed_points(*system("logistic map", 3.2), **REST)
    as_map = fixed_points(*system("logistic map", 3.2), **REST, discrete=True)
    assert as_flow[0].stable and xs(as_flow)[0] == pytest.approx(1 - 1 / 3.2)
    assert [point.eigenvalues[0] for point in as_map] == pytest.approx([3.2, -1.2])
    assert not any(point.stable for point in as_map)


def test_a_discrete_float32_network_is_a_map_in_float64():
    net = dm.Network("logistic map", discrete=True)
    x = net.units("x", 1, bias=False)
    x.dynamics = net.parameter("r", 3.2) * x.a * (1 - x.a) - x.a
    model = net.compile("euler", dtype="float32")
    assert xs(fixed_points(model, {"r": 2.9}))[0] == pytest.approx(1 - 1 / 2.9, abs=1e-14)
    cycle = limit_cycle(model, {"r": 3.2}, start={"x": 0.3})
    assert cycle.period == 2 and isinstance(cycle.period, int) and cycle.stable
    assert cycle.multipliers == pytest.approx([4 + 2 * 3.2 - 3.2**2])


def test_units_with_very_different_rates_have_the_same_fixed_points():
    net = dm.Network("stiff")
    h = net.units("h", 6, output=sp.tanh, bias=False)
    net.connect("w", h, h)
    h.dynamics = h.parameter("rate", 1.0) * (h.net - h.a)
    model, w = net.compile("euler"), 1.5 * (np.eye(6) + np.random.default_rng(0).normal(size=(6, 6)) / 6**0.5)
    for rate in (np.ones(6), np.logspace(-5, 5, 6)):
        assert len(fixed_points(model, {"w": w, "rate": rate})) == 27
