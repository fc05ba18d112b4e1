"""No kink or pulse in time is stepped over, even with only two samples."""

import numpy as np
import pytest
import sympy as sp
from exported import run_in_c
from networks import scalar_network
from numpy.testing import assert_allclose
from scipy.special import i0e

import dynamold as dm

t, ROOT_PI = dm.t, np.sqrt(np.pi)
SOAK = pytest.mark.soak

# Each is a function of the centre, with its integral from 0 to 1,000 for a centre of 690.
PULSES = {
    "gaussian": (lambda c: sp.exp(-(((t - c) / 0.01) ** 2)), 0.01 * ROOT_PI),
    "expanded": (lambda c: sp.exp(sp.expand(-((t - c) ** 2))), ROOT_PI),
    "two sigmoids": (lambda c: dm.logistic((t - c) / 0.01) - dm.logistic((t - c - 0.2) / 0.01), 0.2),
    "triangle": (lambda c: sp.Max(0, 1 - 10 * sp.Abs(t - c)), 0.1),
    "alpha": (lambda c: sp.Piecewise(((t - c) * sp.exp(-(t - c) / 0.01), t > c), (0, True)), 1e-4),
    "gate": (lambda c: sp.Piecewise((1, sp.exp(-((t - c) ** 2)) > 0.5), (0, True)), 2 * np.sqrt(np.log(2))),
    "periodic": (lambda c: sp.exp(1e4 * (sp.cos(2 * sp.pi * (t - c) / 200) - 1)), 1000 * i0e(1e4)),
    "daylight": (lambda c: dm.relu(sp.sin(2 * sp.pi * (t - c) / 25) - 0.5), 500 / np.pi * (3**0.5 - np.pi / 3)),
    "train": (lambda c: sp.exp(-(((sp.Mod(t - c, 100) - 50) / 0.1) ** 2)), ROOT_PI),
    "lognormal": (lambda c: sp.exp(-((sp.log((t + 10) / (c + 10)) / 1e-4) ** 2)), 0.07 * ROOT_PI),
    "sech": (lambda c: 1 / sp.cosh((t - c) / 2) ** 2, 4),
    "named": (lambda c: sp.exp(-dm.named("square", dm.named("since", t - c) ** 2) * 100), 0.1 * ROOT_PI),
    "at the start": (lambda c: t**2 * sp.exp(-t * c), 2 / 690**3),
    "hill": (lambda c: (t / c) ** 400 / (1 + (t / c) ** 400) ** 2, 690 / 400),
}


@pytest.mark.parametrize("solver", ["auto", pytest.param("stiff", marks=SOAK)])
@pytest.mark.parametrize("name", [pytest.param(name, marks=[SOAK] * (n > 7)) for n, name in enumerate(PULSES)])
def test_a_pulse_is_found(name, solver):
    (pulse, area), (net, y) = PULSES[name], scalar_network("y")
    y.dynamics = pulse(net.parameter("centre", 690.0))
    trials = dm.Trials(times=[0, 1000], start={"y": [[0], [area]]})
    run = net.compile(solver).simulate({"centre": 690.0}, trials)
    assert_allclose(run.final["y"].ravel(), [area, 2 * area], rtol=2e-4)
    assert run.steps.max() < 3000


@pytest.mark.parametrize("solver", ["auto", pytest.param("stiff", marks=SOAK)])
def test_a_narrow_bump_in_a_state_is_found(solver):
    """The state is exp(−t), so a bump of area A at c adds A / c."""
    net, width = dm.Network("bumps"), 1e-4
    x = net.state("x", 1)
    x.dynamics = -x
    bumps = {
        0.9: (lambda u: sp.exp(-(u**2)), ROOT_PI),
        0.75: (lambda u: 1 / (1 + u**4) ** 2, 3 * np.pi / 32**0.5),
        0.6: (lambda u: sp.Max(0, 1 - sp.Abs(u)), 1),
        0.45: (lambda u: 1 / sp.cosh(u) ** 2, 2),
        0.3: (lambda u: sp.tanh(u + 1) - sp.tanh(u - 1), 4),
        0.15: (lambda u: sp.exp(-((u + (dm.delay(x, 0.1) - x) / width) ** 2)), ROOT_PI),
    }
    for n, (centre, (bump, _)) in enumerate(bumps.items()):
        net.state(f"y{n}", 1).dynamics = bump((x - centre) / width) / width
    final = net.compile(solver).simulate({}, dm.Trials(times=[0, 3])).final
    areas = [final[f"y{n}"].item() - 1 for n in range(len(bumps))]
    assert_allclose(areas, [area / centre for centre, (_, area) in bumps.items()], rtol=1e-3)


@pytest.mark.parametrize(("shared", "bumps"), [(True, 2), (False, 0)])
def test_two_sigmoids_are_a_window_only_in_one_equation(shared, bumps):
    """A neuron's gates are sigmoids of one voltage, and watching those would shorten its steps."""
    net, x, y, z = scalar_network("x y z")
    rise, fall = dm.named("rise", sp.tanh(x + 1)), dm.named("fall", sp.tanh(x - 1))
    x.dynamics, y.dynamics, z.dynamics = -x, rise - fall if shared else rise, fall
    assert f"BUMPS = {bumps}\n" in net.compile().source


@pytest.mark.parametrize("solver", ["adaptive", "stiff"])
def test_trained_centres_have_their_gradients(solver):
    net = dm.Network("pulses")
    y, z = (net.units(name, 3, output=dm.identity, bias=False) for name in "yz")
    centre = y.parameter("centre", 1.0)
    y.dynamics = sp.exp(-(((t - centre) / 0.1) ** 2)) - y.a / 50
    z.dynamics = sp.Max(0, 1 - sp.Abs(t - 2 - centre)) - z.a / 50
    net.error, net.integrate = dm.sum(y.a + z.a), "final"
    centres = np.array([13.0, 69, 91])
    gaussian = 0.1 * ROOT_PI * np.exp((centres - 100) / 50 + 1e-6)
    triangle = 5000 * (np.cosh(0.02) - 1) * np.exp((centres - 98) / 50)
    loss, gradient = net.compile(solver).loss_and_grad({"centre": centres}, dm.Trials(times=[0, 100]))
    assert loss == pytest.approx((gaussian + triangle).sum(), rel=1e-5)
    assert_allclose(gradient["centre"], (gaussian + triangle) / 50, rtol=2e-3)  # a pulse's two flanks cancel


def test_a_clock_and_a_ramp_count_as_time():
    net, clock, y, z = scalar_network("clock y z")
    clock.dynamics, y.dynamics, y.start, z.start = 2, sp.exp(-((clock.a - 1380) ** 2)), 1, 1
    z.dynamics = sp.exp(-((net.inputs("u", 1, interpolate="linear").a - 200) ** 2))
    run = net.compile().simulate({}, dm.Trials(times=[0, 1000], data={"u": [[[0], [1000]]]}))
    assert_allclose([run.final["y"].item(), run.final["z"].item()], [1 + ROOT_PI / 2, 1 + ROOT_PI], rtol=1e-4)


@pytest.mark.parametrize("solver", ["adaptive", "stiff"])
def test_a_delayed_pulse_is_found(solver):
    net, y, z = scalar_network("y z")
    y.dynamics = dm.delay(net.inputs("u", 1, interpolate="linear").a, 300)
    z.dynamics, y.start, z.start = dm.delay(sp.exp(-(((t - 90) / 0.1) ** 2)), 500), 1, 1
    trials = dm.Trials(times=[0, 10, 10.1, 10.2, 1000], data={"u": np.reshape([0, 0, 10, 0, 0], (1, -1, 1))})
    run = net.compile(solver).simulate({}, trials)
    assert_allclose([run.final["y"].item(), run.final["z"].item()], [2, 1 + 0.1 * ROOT_PI], rtol=1e-4)


@pytest.mark.parametrize("solver", ["adaptive", "stiff"])
def test_a_variable_that_dies_away_between_pulses_is_not_followed_to_underflow(solver):
    net, y, area = scalar_network("y area")
    y.dynamics, area.dynamics = sp.exp(-((sp.Mod(t, 100) - 50) ** 2)) - 5 * y.a, y.a
    run = net.compile(solver).simulate({}, dm.Trials(times=[0, 2000]))
    assert run.final["area"].item() == pytest.approx(4 * ROOT_PI, rel=1e-4)
    assert run.steps[0] < 20 * 500


def test_a_pulse_that_is_made_from_delayed_forcing_is_found(tmp_path):
    net, clock, *areas = scalar_network("clock gaussian triangle arch ticking")
    lag, centre = net.parameter("lag", 100.0), net.inputs("centre", 1).a
    ramp = dm.delay(net.inputs("u", 1, interpolate="linear").a, lag) - centre
    arch = sp.Piecewise((1 - ramp**2, ramp**2 < 1), (0, True))
    pulses = [sp.exp(-((ramp - 50) ** 2)), sp.Max(0, 1 - sp.Abs(ramp + 50)), arch]
    clock.dynamics = 1
    for area, pulse in zip(areas, [*pulses, sp.exp(-((dm.delay(clock.a, lag) - 30 - centre) ** 2))], strict=True):
        area.dynamics, area.start = pulse, 1
    model, centres, expected = net.compile(), np.arange(130.0, 600, 100), 1 + np.array([ROOT_PI, 1, 4 / 3, ROOT_PI])
    data = {"u": np.tile([[0.0], [1000]], (5, 1, 1)), "centre": np.tile(centres[:, None, None], (1, 2, 1))}
    trials = dm.Trials(times=[0, 1000], data=data)
    for value in (0.0, 10.0, 300.0):
        run = model.simulate({"lag": value}, trials)
        assert_allclose(np.hstack([run.final[area.name] for area in areas]), [expected] * 5, rtol=1e-4)
        assert run.steps.max() < 1000
    exported = run_in_c(model, {"lag": 300.0}, trials, tmp_path)
    assert_allclose([exported[f"a_{area.name}"].ravel()[-1] for area in areas], expected, rtol=1e-4)


def test_a_gate_on_a_delayed_state_is_refused_and_a_delayed_gate_is_found():
    net, x, y = scalar_network("x y")
    x.dynamics, y.dynamics = sp.cos(t), sp.Piecewise((1, dm.delay(x.a, 3) > 0.99), (0, True))
    with pytest.raises(dm.DeclarationError, match="Delay the whole switch"):
        net.compile()
    y.dynamics = dm.delay(sp.Piecewise((1, x.a > 0.99), (0, True)), 3)
    run = net.compile().simulate({}, dm.Trials(times=[0, 3 + 20 * np.pi]))
    assert run.final["y"].item() == pytest.approx(20 * np.arccos(0.99), rel=1e-3)


def test_a_clock_that_is_switched_on_counts_as_time():
    net, late, speed, driven, y, z = scalar_network("late speed driven y z")
    late.dynamics, speed.dynamics, driven.dynamics = sp.Piecewise((0, t < 10), (1, True)), 0, speed.a
    net.event("go", t > 10, reset={speed: 2})
    y.dynamics, z.dynamics, y.start, z.start = sp.exp(-((late.a - 460) ** 2)), sp.exp(-((driven.a - 1500) ** 2)), 1, 1
    run = net.compile().simulate({}, dm.Trials(times=[0, 1000]))
    assert_allclose([run.final["y"].item(), run.final["z"].item()], [1 + ROOT_PI, 1 + ROOT_PI / 2], rtol=1e-4)


def test_an_argument_that_turns_twice_in_one_step_is_followed():
    net, y = scalar_network("y")
    first, last = (net.inputs(name, 1).a for name in ("first", "last"))
    y.dynamics, y.start = sp.Max(0, sp.expand((t - first) * (t - first - 10) * (t - last))), 1
    firsts = np.array([[100.0], [300], [600], [900], [980]])
    run = net.compile().simulate({}, dm.Trials(times=[0, 1000], data={"first": firsts, "last": np.full((5, 1), 1001)}))
    assert_allclose(run.final["y"], 1 + 1000 / 6 * (1001 - firsts - 5), rtol=1e-4)


def test_float32_refuses_times_whose_rounding_could_hide_a_pulse():
    net, y = scalar_network("y")
    y.dynamics, y.start = sp.exp(-(((t - net.inputs("centre", 1).a) / 10) ** 2)), 1
    model = net.compile(dtype="float32")
    run = model.simulate({}, dm.Trials(times=[1e6, 1e6 + 86400], data={"centre": [[1e6 + 43200]]}))
    assert_allclose(run.final["y"], 1 + 10 * ROOT_PI, rtol=3e-3)
    with pytest.raises(dm.DataError, match="too coarse to find them"):
        model.simulate({}, dm.Trials(times=[[0, 86400], [1e8, 1e8 + 86400]], data={"centre": [[9], [1e8 + 43200]]}))


def test_float32_finds_a_pulse_in_a_ramp_at_any_time():
    net, y = scalar_network("y")
    y.dynamics, y.start = sp.exp(-((net.inputs("u", 1, interpolate="linear").a - 430) ** 2)), 1
    run = net.compile(dtype="float32").simulate({}, dm.Trials(times=[1.7e9, 1.7e9 + 1000], data={"u": [[[0], [1000]]]}))
    assert run.final["y"].item() == pytest.approx(1 + ROOT_PI, rel=1e-3)
