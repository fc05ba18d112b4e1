"""Limit cycles, their periods and their multipliers, against closed forms and published values."""

import numpy as np
import pytest
from networks import scalar_network
from scipy import integrate, special
from systems import FLIP_FLOP, OSCILLATOR, REST, UNITS, system

import dynamold as dm
from dynamold.analysis import fixed_points, limit_cycle, lyapunov


def test_the_oscillator_has_its_period(cluster):
    cycle = limit_cycle(cluster, OSCILLATOR, start={"h": [1, 0]})
    assert cycle.period == pytest.approx(7.941, abs=5e-4) and cycle.stable

    def velocity(_, a):
        return OSCILLATOR["w"] @ special.expit(a) + OSCILLATOR["h.bias"] - a

    path = integrate.solve_ivp(velocity, (0, cycle.period), cycle.a["h"][0], "DOP853", cycle.t, rtol=1e-11, atol=1e-11)
    assert cycle.a["h"] == pytest.approx(path.y.T, abs=1e-6)
    assert cycle.a["h"][-1] == pytest.approx(cycle.a["h"][0], abs=1e-6)


@pytest.mark.parametrize(("p", "units"), [*((0.25, units) for units in UNITS), (1e-3, {})], ids=str)
def test_a_circular_cycle_has_its_period_radius_and_multipliers(p, units):
    model, params = system("hopf", p, **units)
    length, origin = params["kx"], params["origin"]
    cycle = limit_cycle(model, params, **REST, start=dict.fromkeys("xyz", origin + 0.1 * length))
    assert cycle.period * params["rate"] == pytest.approx(np.pi, rel=1e-6)
    assert np.hypot(cycle.a["x"] - origin, cycle.a["y"] - origin) / length == pytest.approx(p**0.5, rel=1e-4)
    assert cycle.multipliers == pytest.approx([1, np.exp(-2 * np.pi * p), np.exp(-np.pi)], abs=1e-4)


@pytest.mark.parametrize(("p", "period"), [(1, 6.6632868593), (100, 162.8370710924)])
def test_van_der_pol_has_its_period_even_when_stiff(p, period):
    assert limit_cycle(*system("van der pol", p), **REST, start={"x": 0.5}).period == pytest.approx(period, rel=1e-6)


def test_a_relaxation_cycle_has_its_least_period_from_several_starts():
    periods = [limit_cycle(*system("van der pol", 100), **REST, start={"x": x}).period for x in np.linspace(0.3, 3, 3)]
    assert periods == pytest.approx([162.8370710924] * 3, rel=1e-6)


def test_a_declared_start_that_repels_is_left():
    assert limit_cycle(*system("van der pol", 1), **REST).period == pytest.approx(6.6632868593, rel=1e-6)
    assert limit_cycle(*system("logistic map", 3.2), **REST, discrete=True).period == 2
    assert limit_cycle(*system("cusp", 1), **REST) is None


def test_one_results_activations_start_the_next_analysis():
    (rest,) = fixed_points(*system("fitzhugh-nagumo", 0), **REST)
    assert limit_cycle(*system("fitzhugh-nagumo", 0.5), **REST, start=rest.a).stable
    with pytest.raises(dm.DataError, match="start has 'u'"):
        limit_cycle(*system("fitzhugh-nagumo"), **REST, start={"u": 1})


def test_neutral_cycles_keep_their_own_amplitude():
    swing = limit_cycle(*system("pendulum"), **REST, start={"x": 2.5})
    assert swing.period == pytest.approx(4 * special.ellipk(np.sin(1.25) ** 2), rel=1e-6)
    cycle = limit_cycle(*system("lotka-volterra"), **REST, start={"x": 3, "y": 1})
    x, y = cycle.a["x"], cycle.a["y"]
    assert x - np.log(x) + y - np.log(y) == pytest.approx(4 - np.log(3), abs=1e-5)
    assert (swing.kind, cycle.kind, cycle.stable) == ("marginal", "marginal", False)


def test_a_network_that_settles_has_no_cycle(cluster):
    assert limit_cycle(cluster, FLIP_FLOP, start={"h": [1, 0]}) is None
    assert limit_cycle(cluster, OSCILLATOR, start={"h": 0}) is None
    for name, p in [("pendulum", 1e-5), ("hopf", -1e-4), ("hopf", 0), ("line", 0), ("cusp", 0), ("lorenz", 10)]:
        assert limit_cycle(*system(name, p), **REST, start={"x": 1}) is None, name


def test_chaos_and_divergence_are_errors():
    with pytest.raises(dm.UnsettledError, match="chaotic"):
        limit_cycle(*system("lorenz", 28), **REST, start={"x": 1}, steps=10_000)
    with pytest.raises(dm.UnsettledError, match="chaotic"):
        limit_cycle(*system("logistic map", 3.9), **REST, start={"x": 0.3}, discrete=True, steps=3000)
    for analysis in (limit_cycle, lyapunov):
        with pytest.raises(dm.DivergenceError, match="without bound"):
            analysis(*system("fold", 1), **REST)


@pytest.mark.parametrize(("r", "period"), [(2.999, None), (3.001, 2), (3.449, 2), (3.5, 4), (3.56, 8), (3.83, 3)])
def test_the_logistic_map_has_its_least_period(r, period):
    cycle = limit_cycle(*system("logistic map", r), **REST, start={"x": 0.3}, discrete=True)
    assert (cycle and cycle.period) == period


@pytest.mark.parametrize(("capacity", "death"), [(20, 0.2), (30, 0.1), (60, 0.3)])
def test_a_cycle_on_which_the_prey_all_but_dies_out(capacity, death):
    """It falls by 45 to 150 orders of magnitude. SciPy solves for the logarithms."""
    net, x, y = scalar_network("x y")
    x.dynamics = x.a * (1 - x.a / net.parameter("capacity", 1.0) - y.a / (1 + x.a))
    y.dynamics, x.start, y.start = y.a * (x.a / (1 + x.a) - net.parameter("death", 1.0)), 1, 1

    def rates(_, logs):
        prey, predator = np.exp(logs)
        return [1 - prey / capacity - predator / (1 + prey), prey / (1 + prey) - death]

    (turns,) = integrate.solve_ivp(
        rates, (0, 3000), [0, 0.1], "LSODA", events=lambda _, u: u[0], rtol=1e-10, atol=1e-10, max_step=1
    ).t_events
    cycle = dm.analysis.limit_cycle(net.compile(), {"capacity": capacity, "death": death})
    assert (cycle.period, cycle.kind) == (pytest.approx(turns[-1] - turns[-3], rel=1e-5), "stable")
