"""Every analysis gives the rescaled answer when the state and time are measured in other units."""

import re

import numpy as np
import pytest
import sympy as sp
from matplotlib.figure import Figure
from scipy.optimize import brentq
from systems import REST, system

import dynamold as dm
from dynamold.analysis import basins, bifurcation, fixed_points, limit_cycle, lyapunov, plots
from dynamold.analysis.reporting.dynamics import dynamics

# The units of three variables, and the rate at which time runs.
UNITS = {
    "plain": ((1, 1, 1), 1),
    "femto": ((1e-15, 1e-15, 1e-15), 1),
    "micro, fast": ((1e-6, 1e-6, 1e-6), 1e9),
    "mega, slow": ((1e6, 1e6, 1e6), 1e-9),
    "mixed": ((1e-15, 1e6, 1e-6), 1e3),
    "mixed the other way": ((1e6, 1e-15, 1), 1e-3),
}


class Units:
    def __init__(self, length, rate):
        self.length, self.rate = np.array(length, float), rate

    def system(self, name, p=0.0):
        return system(name, p, 1.0 if "map" in name else self.rate, self.length)

    def state(self, *values):
        return dict(zip("xyz", values * self.length, strict=True))


@pytest.fixture(params=UNITS)
def units(request):
    return Units(*UNITS[request.param])


GENE = [brentq(lambda x: 0.05 + 2.5 * x**4 / (1 + x**4) - x, *ends) for ends in [(0, 0.3), (2, 3), (0.5, 1)]]
WING = 72**0.5


@pytest.mark.parametrize(
    ("name", "p", "expected", "kinds"),
    [
        ("gene", 0.05, [[x, x, x] for x in GENE], "stable stable saddle"),
        ("lorenz", 28, [[-WING, -WING, 27], [0, 0, 0], [WING, WING, 27]], "saddle saddle saddle"),
        ("cusp", 1, [[-1, -1, 0], [1, 1, 0], [0, 0, 0]], "stable stable saddle"),
        ("lotka-volterra", 0, [[1, 1, 0], [0, 0, 0]], "marginal saddle"),
        ("cascade", 1, [[1, 2, 6]], "stable"),
        ("tanks", 2, [[4, 4, 0]], "stable"),
        ("latch", 0, [[0, 0, 0], [2, 2, 0]], "stable stable"),
        ("kink", -1, [[-1, 0, 0], [1, 0, 0]], "stable saddle"),
        ("fold", 1e-6, [], ""),
    ],
)
def test_fixed_points(units, name, p, expected, kinds):
    points = fixed_points(*units.system(name, p), **REST)
    assert [point.kind for point in points] == kinds.split()
    for point, state in zip(points, expected, strict=True):
        assert point.state / units.length == pytest.approx(state, abs=1e-9)


def test_a_jacobian_is_in_the_users_units(units):
    (point,) = fixed_points(*units.system("cascade", 1), **REST, starts=units.state(0, 5, 1))
    plain = point.jacobian / units.rate * units.length / units.length[:, None]
    assert plain == pytest.approx(np.array([[-1, 0, 0], [2, -1, 0], [0, 3, -1]]))
    assert point.eigenvalues / units.rate == pytest.approx([-1, -1, -1])


@pytest.fixture(scope="module")
def population():
    """Enough units to be probed by group: 20 that excite each other, and a linear readout of each."""
    net = dm.Network("population")
    kx, ky, rate = (net.parameter(name, 1.0) for name in ("kx", "ky", "rate"))
    x, y = (net.units(name, 20, output=dm.identity, bias=False) for name in "xy")
    x.dynamics = rate * (kx * dm.sum(sp.tanh(x.a / kx)) / 10 - x.a)
    y.dynamics = rate * (ky * x.a / kx - y.a)
    return net.compile("euler")


def test_fixed_points_of_many_units(units, population):
    points = fixed_points(population, {"kx": units.length[0], "ky": units.length[1], "rate": units.rate}, starts=16)
    level = brentq(lambda a: 2 * np.tanh(a) - a, 1, 3)
    states = np.array([point.state for point in points]) / units.length[:2].repeat(20)
    assert states == pytest.approx(np.outer([-level, level, 0], np.ones(40)), abs=1e-9)


def test_slow_points(units):
    model, params = units.system("fold", 0.01)
    start = {name: [[a]] for name, a in units.state(-1, 0.5, 1).items()}
    run = model.simulate(params, dm.Trials(dt=0.1 / units.rate, samples=200, data={"u": [[0]]}, start=start))
    (ghost,) = dm.analysis.slow_points(model, params, run, **REST)
    assert ghost.state / units.length == pytest.approx([0, 0, 0], abs=1e-5) and ghost.kind == "marginal"
    if units.length[0] == units.length.max():  # or else the others' rounding is faster
        assert ghost.speed / units.rate / units.length[0] == pytest.approx(0.01)


# The slower analyses are tried in fewer units.
fewer = pytest.mark.parametrize("units", ["femto", "mega, slow", "mixed"], indirect=True)


@fewer
def test_cycles(units):
    cycle = limit_cycle(*units.system("hopf", 0.25), **REST)
    assert cycle.period * units.rate == pytest.approx(np.pi, rel=1e-6)
    assert np.linalg.norm((cycle.states / units.length)[:, :2], axis=1) == pytest.approx(0.5, rel=1e-4)
    assert cycle.multipliers == pytest.approx([1, np.exp(-np.pi / 2), np.exp(-np.pi)], abs=1e-4)
    assert limit_cycle(*units.system("hopf", -0.01), **REST, start=units.state(1, 0, 1)) is None
    assert limit_cycle(*units.system("logistic map", 3.5), **REST, discrete=True).period == 4
    switching = limit_cycle(*units.system("switches"), **REST, start=units.state(0.3, -0.2, 0.1))
    assert switching.multipliers == pytest.approx(((1 + 5**0.5) / 2) ** np.array([0, -6, -12]), abs=1e-4)


@fewer
def test_basins(units):
    found = basins(*units.system("cusp", 1), **REST, resolution=8)
    starts = found.starts / units.length
    assert starts[[0, -1], [0, -1], :2] == pytest.approx(np.array([[-2, -2], [2, 2]]))
    assert (found.labels == (starts[..., 0] > 0)).all()
    line = basins(*units.system("fold", -1), **REST, over={"x": np.array([-3, 3]) * units.length[0]}, resolution=12)
    assert line.labels.tolist() == [0] * 8 + [-2] * 4
    lone = basins(*units.system("hopf", 0.25), **REST, resolution=4)
    assert lone.shares == [1] and 0.5 < np.abs(lone.starts / units.length).max() < 10


@pytest.mark.parametrize(
    ("name", "between", "expected"),
    [
        ("cusp", (-1, 1), [("pitchfork", 0)]),
        ("exchange", (-1, 1), [("transcritical", 0)]),
        ("lorenz", (20, 30), [("hopf", 470 / 19)] * 2),
        ("henon map", (-0.2, 1), [("fold", -0.1225), ("period-doubling", 0.3675)]),
    ],
)
@fewer
def test_bifurcations(units, name, between, expected):
    diagram = bifurcation(*units.system(name), "p", between, **REST, searches=3, discrete="map" in name)
    assert [(point.kind, pytest.approx(point.value, abs=1e-6)) for point in diagram.bifurcations] == expected
    assert diagram.plot(Figure().subplots()).get_ylabel() == "x"


def test_lyapunov_exponents(units):
    chaos = lyapunov(*units.system("lorenz", 28), **REST, start=units.state(-5, 3, 35), steps=400, trajectories=8)
    assert chaos.exponent / units.rate == pytest.approx(0.906, abs=0.3)
    rest = lyapunov(*units.system("cusp", 0.1), **REST, start=units.state(1, 0, 0), steps=100)
    assert rest.exponent / units.rate == pytest.approx(-0.2, abs=2e-3)


@pytest.mark.parametrize(("name", "p"), [("hopf", 0.25), ("cusp", 1), ("hopf", -1), ("cascade", 1)])
@fewer
def test_a_portrait_shows_the_same_window(units, name, p):
    def window(units):
        ax = plots.phase_portrait(
            (chosen := units.system(name, p))[0], Figure().subplots(), params=chosen[1], clamp={"z": 0}, **REST
        )
        return np.array([ax.get_xlim(), ax.get_ylim()]) / units.length[:2, None]

    # Where nothing moves, the window is a characteristic size, which is a power of two.
    assert window(units) == pytest.approx(window(Units(*UNITS["plain"])), rel=1.3 if p < 0 else 0.05, abs=0.02)


def test_a_projected_portrait_has_the_same_share_of_the_variance(units):
    def share(units):
        model, params = units.system("gene", 0.05)
        starts = {name: [[0.9 * k], [3 * k]] for name, k in zip("xyz", units.length * [1, 0.5, 0], strict=True)}
        return plots.phase_portrait(model, Figure().subplots(), params=params, starts=starts, **REST).get_title("right")

    assert share(units) == share(Units(*UNITS["plain"]))


@pytest.fixture(scope="module")
def parity():
    """The parity of the ones so far in x, the last symbol in y, and an answer in the unit kz."""
    net = dm.Network("parity", discrete=True)
    u = net.inputs("u", 1)
    x, y, z = (net.units(name, 1, output=dm.identity, bias=False) for name in "xyz")
    kx, ky, kz = (net.parameter(name, 1.0, trainable=False) for name in ("kx", "ky", "kz"))
    odd = sp.Abs(x.a / kx - u.a)
    x.dynamics, y.dynamics, z.dynamics = kx * odd - x.a, ky * u.a - y.a, kz * odd - z.a
    return net.compile("euler")


def test_state_machines_and_operators(units, parity):
    params, symbols = dict(zip(("kx", "ky", "kz"), units.length, strict=True)), {"0": 0, "1": 1}
    machine = dm.analysis.state_machine(parity, params, symbols, output="z")
    assert len(machine) == 2 and machine.run("01101") == [0, 1, 0, 0, 1]
    acting = dm.analysis.operators(parity, params, symbols, sequences=["01101010"])
    assert acting.context_dependence == pytest.approx(dict.fromkeys("01", 2 / 3), abs=0.02)
    labels = ["".join(map(str, row)) for row in (acting.states / units.length)[:, :2].round().astype(int)]
    assert acting.curried(labels)["10"].leads_to == {"0": "10", "1": "01"}


def test_clusters_and_projections(units):
    rng = np.random.default_rng(0)
    labels = np.arange(90) % 3
    states = 6 * rng.normal(size=(3, 3))[labels] + rng.normal(size=(90, 3))
    plain, scaled = (
        dm.analysis.discriminants(rows, labels).transform(rows) for rows in (states, states * units.length)
    )
    assert scaled == pytest.approx(plain)
    # These two measure distance in the units of the array, so its columns must share one.
    k = units.length[0]
    plain, scaled = (dm.analysis.principal_components(rows).transform(rows) for rows in (states, states * k))
    assert scaled / k == pytest.approx(plain)
    for method in ("k-means", "ward"):
        plain, scaled = (dm.analysis.clusters(rows, 3, method=method) for rows in (states, states * k))
        assert (scaled.labels == plain.labels).all() and (scaled.assign(states * k) == plain.assign(states)).all()


@pytest.fixture(scope="module")
def oscillator():
    net = dm.Network("oscillator")
    x, y = (net.units(name, 1, output=dm.identity, bias=False) for name in "xy")
    kx, ky, rate = (net.parameter(name, 1.0) for name in ("kx", "ky", "rate"))
    growth = 0.25 - (x.a / kx) ** 2 - (y.a / ky) ** 2
    x.dynamics = rate * (growth * x.a - 2 * kx * y.a / ky)
    y.dynamics = rate * (growth * y.a + 2 * ky * x.a / kx)
    net.error = dm.sum((x.a / kx) ** 2)
    return net.compile("euler")


@pytest.mark.parametrize("units", ["micro, fast", "mixed"], indirect=True)
@pytest.mark.soak
def test_the_reports_dynamics(units, oscillator):
    params = {"kx": units.length[0], "ky": units.length[1], "rate": units.rate}
    fit = dm.train(
        oscillator, dm.Trials(dt=0.1 / units.rate, samples=50, count=1), dm.Adam(0.01), epochs=0, params=params
    )
    text = " ".join(getattr(block, "text", "") for block in dynamics(fit))
    period = re.search(r"from elsewhere, reaches a stable cycle of period (\S+)\.", text)[1]
    assert float(period.replace("−", "-")) * units.rate == pytest.approx(np.pi, rel=1e-4)
    # Euler's steps keep the radius r at which |1 + 0.1 (0.25 − r² + 2i)| is 1.
    assert f"{(0.25 + 10 * (1 - 0.96**0.5)) ** 0.5 / 0.5:.2f} times as wide" in text
