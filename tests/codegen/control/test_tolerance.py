"""The default tolerance on variables of very different sizes, against closed forms."""

import functools
import itertools

import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from networks import scalar_network
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.stats import gamma

import dynamold as dm

SOLVERS = ["adaptive", "stiff"]
UNITS = 40
BANDS = np.eye(UNITS, k=1) + np.eye(UNITS, k=-1) > 0


@functools.cache
def band(solver, atol=None):
    """A linear system with a tridiagonal matrix, which is multiplied by the input."""
    net = dm.Network("band")
    h = net.units("h", UNITS, output=dm.identity, bias=False)
    net.connect("w", h, h, mask=scipy.sparse.csr_array(BANDS))
    h.dynamics = net.inputs("way", 1).a * (h.net + h.parameter("own", -1.0) * h.a)
    net.error, net.integrate = dm.sum(h.a), "final"
    return net.compile(solver, atol=atol)


def solved(model, matrix, start, times, way=1.0):
    data = {"way": np.broadcast_to(np.reshape(way, (1, -1, 1)), (1, len(times), 1))}
    trials = dm.Trials(times=times, start={"h": np.reshape(start, (1, -1))}, data=data)
    return model.simulate({"w": matrix[BANDS], "own": np.diag(matrix)}, trials)


def chain(length, last=-1.0):
    matrix = np.eye(UNITS, k=-1) - np.eye(UNITS)
    matrix[length:], matrix[length - 1, length - 1] = 0, last
    return matrix


FIRST = np.eye(UNITS)[0]


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_decay_is_right_to_twenty_orders_down(solver):
    times = np.array([0, 1, 8, 24, 45.0])
    assert_allclose(solved(band(solver), chain(1), FIRST, times).a["h"][0, :, 0], np.exp(-times), rtol=3e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("orders", [10, 20, 30, 100, 250])
def test_a_variable_that_falls_and_grows_back(solver, orders):
    fall = orders * np.log(10)
    run = solved(band(solver), chain(1), FIRST, [0, fall, 2 * fall], [1, -1, -1])
    assert run.final["h"][0, 0] == pytest.approx(1, rel=2e-5 * orders)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("orders", [15, 40])
def test_an_oscillation_that_dies_and_grows_back(solver, orders):
    spiral, fall = np.zeros((UNITS, UNITS)), orders * np.log(10)
    spiral[:2, :2] = [[-1, 2], [-2, -1]]
    run = solved(band(solver), spiral, FIRST, [0, fall, 2 * fall], [1, -1, -1])
    assert_allclose(run.final["h"][0, :2], [1, 0], atol=5e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_decay_that_does_not_come_back_is_not_followed_for_ever(solver):
    steps = [solved(band(solver), chain(1), FIRST, [0, end]).steps[0] for end in (60, 600)]
    assert steps[1] < steps[0] + 200


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_trace_is_not_judged_by_its_neighbour(solver):
    matrix, start = np.diag(np.r_[0, -1.0, np.zeros(UNITS - 2)]), np.r_[55, 1e-30, np.zeros(UNITS - 2)]
    assert_allclose(solved(band(solver), matrix, start, [0, 9]).final["h"][0, :2], [55, 1e-30 * np.exp(-9)], rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("matrix", "end"),
    [(chain(8), 10), (chain(20), 20), (chain(30), 25), (BANDS - 2.0 * np.eye(UNITS), 100)],
    ids=["8", "20", "30", "diffusion"],
)
def test_a_rise_from_zero_costs_about_what_a_good_atol_would(solver, matrix, end):
    own, absolute = (solved(band(solver, atol), matrix, FIRST, [0, end]) for atol in (None, 1e-9))
    assert_allclose(own.final["h"][0], expm(matrix * end)[:, 0], rtol=3e-4)
    assert own.steps[0] < 2 * absolute.steps[0]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("length", "growth", "end"), [(20, -1, 1), (8, 2, 20), (8, 20, 3), (25, 300, 0.5), (3, 50, 2)])
def test_errors_in_a_rise_from_zero_are_never_multiplied(solver, length, growth, end):
    """The last unit's value is what the chain feeds it, by a convolution in high precision."""
    s = sp.Symbol("s")
    fed = s ** (length - 2) * sp.exp(-s) / sp.factorial(length - 2) * sp.exp(growth * (end - s))
    exact = float(sp.Integral(fed, (s, 0, end)).evalf(20))
    run = solved(band(solver), chain(length, growth), FIRST, [0, end])
    assert run.final["h"][0, length - 1] == pytest.approx(exact, rel=1e-3, abs=0)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_units_of_measure_change_no_bit(solver):
    scales, matrix = 2.0 ** np.random.default_rng(0).integers(-60, 60, UNITS), chain(12)
    plain = solved(band(solver), matrix, FIRST, [0, 3, 9])
    scaled = solved(
        band(solver), 2.0**10 * scales[:, None] * matrix / scales, FIRST * scales, np.array([0, 3, 9]) / 2**10
    )
    assert_array_equal(scaled.a["h"], plain.a["h"] * scales)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_trial_that_is_solved_again_changes_nothing_in_the_others(solver):
    model, params = band(solver), {"w": chain(20)[BANDS], "own": np.diag(chain(20))}
    ways = np.array([[1, -1, -1], [0.01, 0.01, 0], [0.1, 0.1, 0], [0, 0, 0], [0.3, 0, 0]])[..., None]
    trials = dm.Trials(times=[0, 70, 140], start={"h": np.eye(UNITS)[[19, 0, 0, 0, 12]]}, data={"way": ways})
    together = model.simulate(params, trials).a["h"]
    for n in range(trials.count):
        assert_array_equal(model.simulate(params, trials[[n]]).a["h"][0], together[n])
    losses = [model.loss_and_grad(params, trials[[n]])[0] for n in range(trials.count)]
    loss, gradient = model.loss_and_grad(params, trials, memory=0.001)
    assert loss == pytest.approx(np.mean(losses), rel=1e-12)
    assert_array_equal(gradient["own"], model.loss_and_grad(params, trials)[1]["own"])


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_velocity_that_cancels_to_rounding_does_not_stall_the_steps(solver):
    net, x, v, u, a, b, gap = scalar_network("x v u a b gap")
    x.dynamics, v.dynamics, x.start = v.a, 0.3 - x.a - 3 * v.a, 1
    u.dynamics, u.start = 0.5 - dm.logistic(u.a), 2
    a.dynamics, b.dynamics, a.start, b.start = sp.cos(dm.t / 50) - a.a, sp.cos(dm.t / 50) / 3 - b.a, 3, 1
    gap.dynamics = a.a - 3 * b.a - gap.a  # nothing but rounding
    run = net.compile(solver).simulate({}, dm.Trials(times=[0, 300]))
    assert_allclose([run.final[name].item() for name in ("x", "v", "u", "gap")], [0.3, 0, 0, 0], atol=1e-9)
    assert run.steps[0] < 1000


def test_the_firings_of_a_trial_that_is_solved_again_are_listed_once():
    net, y, clock = scalar_network("y clock")
    y.dynamics, y.start, clock.dynamics = sp.sign(dm.t - 80) * y.a, 1, 1
    net.event("tick", clock.a > 50, reset={clock: 0})
    run = net.compile().simulate({}, dm.Trials(times=[0, 160], count=2))
    assert_allclose(run.final["y"], 1, rtol=1e-3)
    assert_allclose(run.events["tick"]["time"], [50, 100, 150] * 2)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("samples", [2, 101])
def test_a_fall_that_turns_smoothly_into_growth(solver, samples):
    net = dm.Network("seasons")
    x, depth, seasonal = net.state("x", start=1), net.inputs("depth", 1).a, net.inputs("seasonal", 1).a
    x.dynamics = depth * x * ((1 - seasonal) * (8 * dm.t - 4) - seasonal * sp.pi * sp.sin(2 * sp.pi * dm.t))
    depths = np.arange(40.0, 200, 3.5)
    data = {"depth": np.tile(depths, 2)[:, None], "seasonal": np.repeat([0.0, 1], len(depths))[:, None]}
    run = net.compile(solver).simulate({}, dm.Trials(times=np.linspace(0, 1, samples), data=data))
    assert_allclose(run.final["x"], 1, rtol=3e-3)


@pytest.mark.parametrize("sizes", [(1, 1), (1, 1e-6), (55, 1e-9)])
def test_the_gradient_of_units_that_rest_at_their_equilibria(sizes):
    net = dm.Network("rest")
    c = net.units("c", 2, output=dm.identity, bias=False)
    c.dynamics = c.parameter("level", 1.0) - c.a
    net.error, net.integrate = dm.sum(sp.log(c.a)), "final"
    trials = dm.Trials(times=[0, 100], start={"c": [sizes]})
    slopes = net.compile().loss_and_grad({"level": np.array(sizes, float)}, trials)[1]["level"]
    assert_allclose(slopes * sizes, 1, rtol=1e-3)


def test_nothing_is_lost_that_a_log_reads():
    net = dm.Network("logged")
    x = net.state("x", start=1)
    x.dynamics, net.error, net.integrate = -x, dm.sum(sp.log(x.a)), "final"
    assert net.compile().loss({}, dm.Trials(times=[0, 100])) == pytest.approx(-100, rel=1e-5)


def test_a_log_reads_the_early_samples_of_a_cascade():
    net, times = dm.Network("early"), np.array([0.05, 0.1, 0.25, 0.5, 1, 2, 20])
    stages = [net.state(f"x{n}", start=float(n == 0)) for n in range(12)]
    for before, stage in itertools.pairwise([0, *stages]):
        stage.dynamics = before - stage
    net.output("logged", sp.log(stages[-1]))
    run = net.compile().simulate({}, dm.Trials(times=np.r_[0, times]))
    assert_allclose(run["logged"].ravel()[1:], gamma.logpdf(times, 12), atol=1e-4)


def test_a_rise_that_is_only_driven_is_not_taken_for_growth():
    """Its units change from one power of the time to a higher one, which for a while looks like exponential growth."""
    matrix, start = chain(30), FIRST + np.eye(UNITS)[18] * 1e-25
    own, absolute = (solved(band("stiff", atol), matrix, start, [0, 25]) for atol in (None, 1e-9))
    assert_allclose(own.final["h"][0], expm(matrix * 25) @ start, rtol=3e-4)
    assert own.steps[0] < 4 * absolute.steps[0]


def test_a_lost_unit_is_followed_only_in_the_trials_that_magnify_it():
    net = dm.Network("magnified")
    x, y, scale, rest = net.state("x", 1), net.state("y"), net.inputs("scale", 1), net.state("rest")
    x.dynamics, y.dynamics, rest.dynamics = -x, 0, 0
    net.output("share", x / (x + rest))
    net.event("late", dm.t > 100, reset={y: 1 + scale * x})
    trials = dm.Trials(times=[0, 101, 600], data={"scale": [[0], [1e44], [0]]}, start={"rest": [[1], [1], [1e-262]]})
    run = net.compile().simulate({}, trials)
    assert run["y"][1, -1] == pytest.approx(1 + 1e44 * np.exp(-100), rel=1e-4)
    assert run["share"][2, -1] == pytest.approx(1 / (1 + 1e-262 * np.exp(600)), rel=1e-4)
    assert run.steps[0] < run.steps[2] / 4


def test_each_dose_adds_the_same_gradient_through_a_root():
    net = dm.Network("doses")
    gut, blood, effect = (net.state(name, start=0) for name in ("gut", "blood", "effect"))
    gut.dynamics, gut.impulse = -50 * gut, net.inputs("dose", 1).a
    blood.dynamics = 50 * gut - net.parameter("k", 20.0) * blood
    effect.dynamics = blood**0.7 / (0.1**0.7 + blood**0.7)
    net.error, net.integrate = dm.sum(effect.a), "final"
    model = net.compile("stiff")
    one, three = (dm.Trials(times=24 * np.arange(doses + 1), data={"dose": [[1]]}) for doses in (1, 3))
    slope = (model.loss({"k": 20.1}, one) - model.loss({"k": 19.9}, one)) / 0.2
    assert model.loss_and_grad({"k": 20.0}, three)[1]["k"] == pytest.approx(3 * slope, rel=1e-3)


def test_a_cascade_of_fractional_powers_starts_from_zero():
    net = dm.Network("cascade")
    stages = [net.state(name, start=0) for name in "abcde"]
    stages[0].dynamics = 1 - stages[0]
    for before, stage in itertools.pairwise(stages):
        stage.dynamics = before**2.5 / (0.5**2.5 + before**2.5) - stage

    def velocity(_, y):
        return np.r_[1, 1 - 1 / (1 + abs(2 * y[:-1]) ** 2.5)] - y

    exact = solve_ivp(velocity, (0, 10), np.zeros(5), rtol=1e-9, atol=1e-12).y[-1, -1]
    assert net.compile().simulate({}, dm.Trials(times=[0, 10])).final["e"].item() == pytest.approx(exact, rel=1e-5)
