"""Slow points, against closed forms and SciPy's minimiser."""

import numpy as np
import pytest
import sympy as sp
from matplotlib.figure import Figure
from scipy.optimize import minimize
from systems import REST, system

import dynamold as dm
from dynamold.analysis import slow_points
from dynamold.analysis.reporting.blocks import Picture, Table
from dynamold.analysis.reporting.dynamics import dynamics


def run_from(model, params, starts, dt=0.1, samples=100):
    start = dict(zip("xyz", np.array(starts, float).T[:, :, None], strict=True))
    return model.simulate(params, dm.Trials(dt=dt, samples=samples, data={"u": [[0]]}, start=start), strict=False)


def test_the_ghost_of_a_saddle_node_is_where_the_speed_is_least():
    model, params = system("fold", 0.01)
    run = run_from(model, params, [[-1, 0, 1]], samples=600)  # which passes the ghost, and diverges
    (ghost,) = slow_points(model, params, starts=run, **REST)
    assert ghost.state == pytest.approx([0, 0, 0], abs=1e-5) and ghost.speed == pytest.approx(0.01)
    assert ghost.eigenvalues == pytest.approx([0, -1, -1], abs=1e-4) and ghost.kind == "marginal"


def test_the_tolerance_bounds_half_the_squared_speed():
    model, params = system("fold", 0.5)
    starts = {"x": [[-0.5], [0.2]]}
    found = [len(slow_points(model, params, starts, tolerance=limit, **REST)) for limit in (0.126, 0.124, None)]
    assert found == [1, 0, 0]


def test_data_and_clamps_are_held():
    model, params = system("cusp", 3)
    points = slow_points(model, params, {"x": [[-1.5], [2.5]]}, data={"u": 2.01}, clamp={"y": 7, "z": 0})
    assert [point.kind for point in points] == ["stable", "marginal"]
    assert [point.speed for point in points] == pytest.approx([0, 0.01], abs=1e-12)
    assert points[1].state == pytest.approx([-1, 7, 0], abs=1e-6) and points[1].jacobian.shape == (1, 1)


def test_a_line_attractor_is_sampled_along_its_length():
    model, params = system("line")
    run = run_from(model, params, [[x + 1, x - 1, 1] for x in range(-3, 4)])
    points = slow_points(model, params, run, **REST)
    states = np.array([point.state for point in points])
    assert states[np.argsort(states[:, 0])] == pytest.approx(np.outer(range(-3, 4), [1, 1, 0]), abs=1e-6)
    assert {point.kind for point in points} == {"marginal"} and points.converged == points.started == 128

    ax = points.plot(Figure().subplots())
    (marks,) = (line.get_xydata() for line in ax.lines if line.get_label() == "slow point")
    assert np.diff(np.sort(marks[:, 0])) == pytest.approx(2**0.5) and "principal component 1" in ax.get_xlabel()


def test_a_map_is_judged_by_modulus():
    model, params = system("ghost map", 1e-3)
    run = run_from(model, params, [[-0.5, 1, 1]], dt=1, samples=50)
    (ghost,) = slow_points(model, params, run, **REST, discrete=True)
    assert ghost.speed == pytest.approx(1e-3) and ghost.kind == "marginal"
    assert ghost.eigenvalues == pytest.approx([1, -0.5, 0], abs=1e-4)


def test_a_maximum_and_an_endless_tail_are_no_minima():
    assert slow_points(*system("fold", -1e-2), {"x": 0}, tolerance=1, **REST) == []
    assert slow_points(*system("tail", 0), {"x": [[2], [3]], "z": 0}, tolerance=1, **REST) == []


def test_a_minimum_on_a_kink_is_one_point():
    # With x = 0, the squared speed is (1 − y)² + (1 + 2y)², which is least at y = −0.2.
    starts = dict(zip("xyz", np.random.default_rng(0).normal(size=(3, 20, 1)), strict=True))
    (point,) = slow_points(*system("crease"), starts, tolerance=1, **REST)
    assert point.state == pytest.approx([0, -0.2, 0], abs=1e-4) and point.speed**2 == pytest.approx(1.8)


@pytest.fixture(scope="module")
def integrator():
    """100 tanh units with an approximate line attractor, and a bias that makes them drift along it."""
    rng = np.random.default_rng(0)
    line = rng.choice([-1.0, 1.0], 100)
    net = dm.Network("integrator")
    h = net.units("h", 100, output=sp.tanh)
    net.connect("w", h, h)
    net.error = dm.sum(h.a**2)
    params = {"w": 1.1 * np.outer(line, line) / 100 + rng.normal(size=(100, 100)) * 0.002, "h.bias": 0.025 * line}
    start = np.outer(np.linspace(-1, 1, 6), line) + 0.2 * rng.normal(size=(6, 100))
    return dm.train(
        net.compile("euler"),
        dm.Trials(dt=0.25, samples=100, start={"h": start}),
        dm.Adam(0.01),
        epochs=0,
        params=params,
    )


def test_a_hundred_units_have_the_minima_that_scipy_finds(integrator):
    model, params = integrator.model, integrator.params

    def half_square(a):
        velocity = params["w"] @ np.tanh(a) + params["h.bias"] - a
        return velocity @ velocity / 2, velocity @ (params["w"] / np.cosh(a) ** 2 - np.eye(100))

    run = model.simulate(params, integrator.trials)
    points = slow_points(model, params, run)
    assert [point.kind for point in points] == ["stable", "marginal"]
    for point, start in zip(points, run.a["h"][[-1, 0], 20], strict=True):
        best = minimize(half_square, start, jac=True, tol=1e-12)
        assert point.state == pytest.approx(best.x, abs=1e-5) and point.speed**2 / 2 == pytest.approx(best.fun)


@pytest.mark.soak
def test_the_report_lists_and_draws_the_slow_points_that_are_not_fixed(integrator):
    blocks = list(dynamics(integrator))
    (listed,) = (block for block in blocks if isinstance(block, Table) and "Speed" in block.header)
    ghost = slow_points(
        integrator.model, integrator.params, integrator.model.simulate(integrator.params, integrator.trials)
    )[1]
    assert [float(row[0]) for row in listed.rows] == pytest.approx([ghost.speed], rel=1e-2)
    assert any(isinstance(block, Picture) and "slow points" in block.caption for block in blocks)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"starts": [[0, 0, 0]]}, "what model.simulate returns"),
        ({"starts": {"x": 0}, "tolerance": 0}, "tolerance"),
        ({"starts": {"x": 0}, "count": 0}, "count"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(dm.DataError, match=message):
        slow_points(*system("fold"), **arguments, **REST)


def test_a_run_of_another_model_is_refused(integrator):
    with pytest.raises(dm.DataError, match="no group 'x'"):
        slow_points(*system("fold"), integrator.model.simulate(integrator.params, integrator.trials), **REST)
