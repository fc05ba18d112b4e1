"""A step is built from its tableau, follows a unit's own leak, and keeps switches in time at its boundaries."""

import numpy as np
import pytest
import sympy as sp
from exported import run_in_c
from networks import finite_difference

import dynamold as dm
from dynamold.codegen.solvers import tableaux


def scalars(net, names):
    return [net.units(name, 1, output=dm.identity, bias=False) for name in names.split()]


@pytest.fixture(scope="module")
def leaks():
    """Each variable follows v′ = 5 (1 − v), or v′ = 5 − v − 4 v with the last term from elsewhere."""
    net = dm.Network("leaks")
    named, synaptic, looped, summed, noisy = scalars(net, "named synaptic looped summed noisy")
    named.dynamics = dm.named("leak", dm.named("rate", 5 + 0 * named.a) * dm.named("gap", 1 - named.a))
    x, many, through = net.inputs("x", 7), net.units("many", 7, bias=False), net.units("through", 7, bias=False)
    shunt = net.layer("shunt", 7, bias=False)
    for name, target, reversal in (("w", many, many), ("u", synaptic, synaptic), ("s", shunt, through)):
        synapse = net.connect(name, x, target, init=5 / 7)
        synapse.term = synapse.w * synapse.pre.a * (1 - synapse.post.of(reversal.a))
    many.dynamics, synaptic.dynamics, through.dynamics = many.net, synaptic.net, shunt.a
    net.connect("loop", looped, looped, init=-4.0)
    looped.dynamics, summed.dynamics = 5 - looped.a + looped.net, 5 - summed.a - 4 * dm.sum(summed.a)
    noisy.dynamics, noisy.noise = -noisy.a / net.parameter("tau", 0.1), np.sqrt(20)
    net.error = sum(dm.sum(group.a**2) for group in (many, synaptic, through, looped, noisy))
    return net.compile(solver="exponential-euler")


def leak_trials(dt, samples, count=1):
    return dm.Trials(dt=dt, samples=samples, count=count, data={"x": np.ones((1, 7))})


def test_exponential_euler_follows_a_leak_through_names_and_synapses(leaks):
    final = leaks.simulate(leaks.init(0), leak_trials(1, 2)).final
    for name in ("named", "many", "synaptic", "through"):
        np.testing.assert_allclose(final[name], -np.expm1(-5), rtol=1e-12, err_msg=name)


def test_exponential_euler_holds_fixed_what_comes_from_other_units(leaks):
    final = leaks.simulate(leaks.init(0), leak_trials(1, 2)).final
    np.testing.assert_allclose([final["looped"], final["summed"]], -5 * np.expm1(-1), rtol=1e-12)


def test_exponential_euler_gives_noise_the_variance_of_the_exact_leak(leaks):
    final = leaks.simulate(leaks.init(0), leak_trials(0.2, 6, count=20_000), seed=0, last=True).final
    assert final["noisy"].var() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("method", ["adjoint", "forward"])
def test_the_gradient_passes_through_the_rates(leaks, method):
    params, trials = leaks.init(0), leak_trials(0.2, 5, count=3)
    for name, slopes in leaks.loss_and_grad(params, trials, method, seed=0)[1].items():
        along = finite_difference(lambda p: leaks.loss(p, trials, seed=0), params, name, np.ones_like(slopes))
        assert slopes.sum() == pytest.approx(along, rel=1e-6), name


def on_while(condition):
    return sp.Piecewise((1, condition), (0, True))


SWITCHES = {  # each is on for 0.3 of the first 0.6
    "less": lambda: on_while(dm.t < 0.3),
    "at_most": lambda: on_while(dm.t <= 0.3),
    "after": lambda: on_while(dm.t > 0.3),
    "window": lambda: on_while((dm.t >= 0.1) & (dm.t <= 0.4)),
    "named": lambda: on_while(dm.named("since", dm.named("half", dm.t / 2) - 0.15) > 0),
    "sign": lambda: (1 + sp.sign(dm.t - 0.3)) / 2,
    "heaviside": lambda: sp.Heaviside(dm.t - 0.3),
    "periodic": lambda: on_while(sp.Mod(dm.t, 0.2) < 0.1),
    "floor": lambda: sp.floor(dm.t / 0.3),
}


@pytest.mark.parametrize(
    ("solver", "substeps", "dtype"),
    [("rk4", 1, "float64"), ("heun", 2, "float32"), ("euler", 3, "float64")],
)
def test_a_switch_in_time_on_a_boundary_leaks_into_neither_step(solver, substeps, dtype):
    net = dm.Network("switches")
    for variable, switch in zip(scalars(net, " ".join(SWITCHES)), SWITCHES.values(), strict=True):
        variable.dynamics = switch()
    net.error, net.integrate = on_while(dm.t <= 0.5), "samples"
    model = net.compile(solver, substeps, dtype)
    trials = dm.Trials(times=np.arange(7) * 0.1, count=1)
    for name, final in model.simulate({}, trials).final.items():
        assert final[0, 0] == pytest.approx(0.3, rel=1e-6), name
    assert model.loss({}, trials) == pytest.approx(6 / 7), "the error reads the sample's own time"


def test_a_float32_clock_that_cannot_resolve_the_steps_is_refused():
    net = dm.Network("clock")
    scalars(net, "y")[0].dynamics = sp.cos(2 * sp.pi * dm.t / 60)
    model, times = net.compile("rk4", dtype="float32"), np.arange(16.0)
    with pytest.raises(dm.DataError, match=r"float32 rounds it to multiples of 128.*float64"):
        model.simulate({}, dm.Trials(times=1700000040 + times, count=1))
    for fine in (times, np.insert(times, 9, 8 + 1e-7)):
        assert model.simulate({}, dm.Trials(times=fine, count=1)).final["y"][0, 0] == pytest.approx(9.5493, abs=1e-4)


def test_a_velocity_that_is_not_finite_at_the_start_is_not_blamed_on_the_step():
    net = dm.Network("start")
    y = scalars(net, "y")[0]
    y.dynamics = sp.log(y.a)
    with pytest.raises(dm.DivergenceError, match="check the start") as failure:
        net.compile("euler").simulate({}, dm.Trials(dt=1, samples=3, count=1))
    assert "smaller step" not in str(failure.value)


def test_a_new_solver_is_a_tableau_and_nothing_more(monkeypatch, tmp_path):
    kutta = tableaux.Solver("kutta", tableaux._tableau("1/2", "-1 2", "1/6 2/3 1/6"))
    monkeypatch.setitem(tableaux.SOLVERS, "kutta", kutta)
    net = dm.Network("third order")
    y = scalars(net, "y")[0]
    y.dynamics, y.start = net.parameter("k", 1.5) * sp.cos(dm.t) * y.a, 1
    net.error, net.integrate = dm.sum(y.a), "final"
    model, params = net.compile(solver="kutta"), {"k": 1.5}
    coarse, fine = (dm.Trials(times=np.linspace(0, 2, steps + 1), count=1) for steps in (40, 80))
    misses = [model.loss(params, trials) - np.exp(1.5 * np.sin(2)) for trials in (coarse, fine)]
    assert np.log2(misses[0] / misses[1]) == pytest.approx(3, abs=0.2)
    slope = finite_difference(lambda p: model.loss(p, coarse), model.init(0), "k", 1)
    for method in ("adjoint", "forward"):
        assert model.loss_and_grad(params, coarse, method)[1]["k"] == pytest.approx(slope, rel=1e-7)
    exported = run_in_c(model, params, coarse, tmp_path)
    np.testing.assert_allclose(exported["a_y"], model.simulate(params, coarse).a["y"][0], rtol=1e-12)
