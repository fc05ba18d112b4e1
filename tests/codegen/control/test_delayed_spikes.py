"""Refractory periods and delayed spikes, against plain simulators, closed forms and finite differences."""

import functools
import heapq

import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from exported import assert_matches, run_in_c
from networks import assert_same_bits, assert_slopes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import dynamold as dm
from dynamold.runtime.execution import planning

UNITS, DT, WIDTH = 7, 0.02, 0.3
RNG = np.random.default_rng(3)
WIRED = RNG.random((UNITS, UNITS)) < 0.4
DIRECT, BACK = RNG.uniform(0, 0.9, (2, UNITS, UNITS))
DIRECT[:, 2], BACK[:, 0] = 0.304, 0  # connections that share a delay, and that have none
TRIALS = dm.Trials(dt=0.2, samples=16, lengths=[16, 11, 16], start={"v": RNG.uniform(0, 0.9, (3, UNITS))})


def network(surrogate=None):
    """Each kind of route: dense, listed and transposed, with one delay, one for each connection, or none."""
    net, timed = dm.Network("delayed"), surrogate is None
    v = net.units("v", UNITS, output=dm.identity, bias=dm.Uniform(1.5, 3))
    current = v.state("current")
    v.dynamics, current.dynamics = v.net + current - v, -2 * current
    rest = v.parameter("rest", dm.Uniform(0.1, 0.3), trainable=timed)
    spike = net.event("spike", v > 1, {v: 0.1, current: current - 0.1}, refractory=rest, surrogate=surrogate)
    net.connect("direct", spike, v, init=dm.Normal(0, 0.1), delay=DIRECT)
    lag = net.parameter("lag", 0.413, trainable=timed)
    listed = net.connect("listed", spike, current, scipy.sparse.csr_array(WIRED), init=dm.Normal(0, 0.3), delay=lag)
    back = net.connect("back", spike, current, weights=listed.T, delay=scipy.sparse.csr_array(BACK))
    back.term = back.w * (1 + dm.t / 10)
    prompt = net.connect("prompt", spike, current, init=dm.Normal(0, 0.2))
    prompt.term = prompt.w * sp.cos(prompt.post.a)
    net.error = dm.sum(v**2 + (current - 1) ** 2)
    return net


@functools.cache
def located():
    return network().compile("adaptive", rtol=1e-10)


@functools.cache
def stepped():
    return network(WIDTH).compile("euler", substeps=10)


def routes(p):
    """Each delayed connection's weights, its delays, its variable, and how its term grows with time."""
    listed = np.zeros(WIRED.shape, p["listed"].dtype)
    listed[WIRED] = p["listed"]
    return [(p["direct"], DIRECT, 0, 0), (listed, np.full_like(BACK, 0.413), 1, 0), (listed.T, BACK, 1, 0.1)]


def by_scipy(p, start, times):
    a, t, free_at, agenda, states, spikes = np.array([start, 0 * start]), 0, np.zeros(UNITS), [], [], []

    def velocity(t, a, free):
        return np.r_[free * (p["v.bias"] + a[UNITS:] - a[:UNITS]), -2 * a[UNITS:]]

    def highest(t, a, free):
        return a[:UNITS].max() - 1

    highest.terminal = True
    for sample in times:
        while t < sample:
            end = min([sample, *free_at[free_at > t], *(entry[0] for entry in agenda[:1])])
            how = {"events": highest, "args": [free_at <= t], "rtol": 1e-12, "atol": 1e-13}
            found = solve_ivp(velocity, (t, end), a.ravel(), "DOP853", **how)
            t, a = found.t[-1], found.y[:, -1].reshape(2, UNITS)
            while agenda and agenda[0][0] <= t:
                _, variable, target, weight = heapq.heappop(agenda)
                a[variable, target] += weight * (variable or free_at[target] <= t)
            fired = a[0] > 1 - 1e-11
            a[0, fired], a[1, fired], free_at[fired] = 0.1, a[1, fired] - 0.1, t + p["rest"][fired]
            a[1] += p["prompt"] @ fired * np.cos(a[1])
            for j in np.flatnonzero(fired):
                spikes.append((t, j))
                for weights, delays, variable, growth in routes(p):
                    for i, due in enumerate(t + delays[:, j]):
                        heapq.heappush(agenda, (due, variable, i, weights[i, j] * (1 + growth * due)))
        states.append(a.copy())
    return np.array(states), spikes


def test_located_spikes_agree_with_scipy():
    params = located().init(0)
    run = located().simulate(params, TRIALS)
    for n, length in enumerate(TRIALS.lengths):
        states, spikes = by_scipy(params, TRIALS.start["v"][n], TRIALS.times[:length])
        assert len(spikes) > 15
        assert_allclose(run.events["spike"].query(f"trial == {n}")[["time", "unit"]], spikes, atol=1e-8)
        assert_allclose(np.stack([run["v"], run["current"]], 2)[n, :length], states, atol=1e-7)


def test_the_exact_gradient_includes_the_delay_and_the_refractory_period():
    model, params = located(), located().init(0)
    adjoint = model.loss_and_grad(params, TRIALS)[1]
    assert {"lag", "rest"} < adjoint.keys()
    assert_slopes(lambda p: model.loss(p, TRIALS), params, adjoint, rel=1e-4, step=1e-6)
    for name, slopes in model.loss_and_grad(params, TRIALS, "forward")[1].items():
        assert_allclose(slopes, adjoint[name], rtol=1e-8, atol=1e-11, err_msg=name)


def by_steps(p, spiking=lambda v: v > 1):
    """The states at the samples. As in Brian2, delays are rounded to steps, and a period includes its spike's step."""
    v, last, steps = TRIALS.start["v"], np.full((3, UNITS), -1000), np.floor(p["rest"] / DT + 1e-3)
    current, sent, states = 0 * v, np.zeros((50, 3, UNITS)), [np.stack([v, 0 * v])]
    weights = [w * (np.round(d / DT) == np.arange(50)[:, None, None]) for w, d, _, _ in routes(p)]
    for step in range(1, 151):
        free = step - last >= steps
        v, current = v + DT * free * (p["v.bias"] + current - v), current - 2 * DT * current
        s, last = free * spiking(v), np.where(free & (v > 1), step, last)
        v, current = v + s * (0.1 - v), current - 0.1 * s
        current, sent = current + s @ p["prompt"].T * np.cos(current), np.concatenate([s[None], sent[:-1]])
        direct, listed, back = (np.einsum("kij,knj->ni", w, sent) for w in weights)
        v, current = v + direct * (free & (last != step)), current + listed + back * (1 + step * DT / 10)
        states += [np.stack([v, current])] * (step % 10 == 0)
    return np.stack(states).transpose(2, 0, 1, 3)[np.arange(16) < TRIALS.lengths[:, None]]


def test_fixed_steps_round_as_brian2_does():
    params = stepped().init(0)
    run = stepped().simulate(params, TRIALS)
    found = np.stack([run["v"], run["current"]], 2)[np.arange(16) < TRIALS.lengths[:, None]]
    assert len(run.events["spike"]) > 50
    assert_allclose(found, by_steps(params), atol=1e-12)


def test_a_surrogate_gradient_passes_through_the_delays():
    """A step in the imaginary direction gives the slope of a simulator whose spikes have the surrogate's slope."""
    params = stepped().init(0)

    def spiking(v):
        return (v.real > 1) + 1j * (1 / (1 + np.exp((1 - v) / WIDTH))).imag

    adjoint = stepped().loss_and_grad(params, TRIALS)[1]
    for name, slopes in adjoint.items():
        direction = np.random.default_rng(0).normal(size=slopes.shape)
        moved = params | {name: params[name] + 1e-30j * direction}
        v, current = by_steps(moved, spiking=spiking).swapaxes(0, 1)
        assert np.sum(slopes * direction) == pytest.approx((v**2 + (current - 1) ** 2).sum(1).mean().imag * 1e30)
    for name, slopes in stepped().loss_and_grad(params, TRIALS, "forward")[1].items():
        assert_allclose(slopes, adjoint[name], rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("model", [located, stepped])
def test_checkpoints_and_neighbours_change_no_bit(model):
    model, many = model(), TRIALS[[0, 1, 2] * 4]
    params = model.init(0)
    assert_same_bits(model.loss_and_grad(params, many)[1], model.loss_and_grad(params, many, memory=0.001)[1])
    run, few = model.simulate(params, many), model.simulate(params, TRIALS[[1, 2]])
    assert_same_bits({name: a[-2:] for name, a in run.a.items()}, few.a)


@pytest.mark.parametrize("model", [pytest.param(located, marks=pytest.mark.soak), stepped])
def test_lanes_across_units_give_the_same_bits(model, monkeypatch):
    params = model().init(0)
    run = model().simulate(params, TRIALS)
    monkeypatch.setattr(planning.Planner, "layout", lambda *_: "ACROSS_UNITS")
    assert_same_bits(run.a, model().simulate(params, TRIALS, threads=1, noise=False).a)


@pytest.mark.parametrize("model", [located, stepped])
def test_the_export_matches(model, tmp_path):
    model, trials = model(), dm.Trials(dt=0.2, samples=16)
    found = run_in_c(model, model.init(0), trials, tmp_path)
    assert_matches(found, model.simulate(model.init(0), trials), 1e-7)
    assert not found["status"].any()


def test_a_saved_fit_keeps_its_delays(tmp_path):
    fit = dm.train(located(), TRIALS, dm.Adam(1e-4), epochs=1, checkpoint=tmp_path / "fit.dynamold")
    saved = dm.load(tmp_path / "fit.dynamold")
    assert_same_bits(saved.model.simulate(saved.params, TRIALS).a, located().simulate(fit.params, TRIALS).a)


def test_the_printed_derivatives_say_when_each_spike_arrives():
    text = " ".join(str(network().derivatives()).split())
    assert "reset_spike__refractory[i] = rest[i]" in text
    assert "delay_listed = lag" in text and "arrived_listed is the firing of 'spike' after delay_listed." in text
    assert "delay_direct" not in text and "arrived_direct is the firing of 'spike' after each connection's own" in text


@pytest.mark.parametrize("model", [located, stepped])
def test_a_period_that_is_computed_to_be_negative_fails_when_its_unit_fires(model, tmp_path):
    model, trials = model(), dm.Trials(dt=0.2, samples=16)
    params = model.init(0)
    first = model.simulate(params, trials).events["spike"].query("unit == 4")["time"].min()
    params["rest"][4] = -0.1
    with pytest.raises(dm.DivergenceError, match=f"refractory period is negative .* t = {first:g}"):
        model.simulate(params, trials)
    if model.solver == "euler":
        assert run_in_c(model, params, trials, tmp_path)["status"][-1] == 7


@pytest.mark.parametrize("mask", [WIRED, scipy.sparse.csr_array(WIRED)], ids=["dense", "sparse"])
@pytest.mark.parametrize("delay", [BACK, scipy.sparse.coo_array(BACK)], ids=["dense", "sparse"])
def test_delays_may_be_a_whole_matrix_with_any_mask(mask, delay):
    net = dm.Network("matrices")
    v = net.state("v", size=UNITS)
    connection = net.connect("w", net.event("spike", v > 1), v, mask, delay=delay)
    assert_array_equal(connection._structure.listed(connection._lag), BACK[WIRED])


@pytest.mark.parametrize(
    ("solver", "settings"), [pytest.param("adaptive", {}, marks=pytest.mark.soak), ("euler", {"substeps": 150})]
)
def test_no_spike_is_lost_however_many_are_on_their_way(solver, settings, tmp_path):
    net = dm.Network("counter")
    v, count = net.state("v"), net.state("count")
    v.dynamics, count.dynamics = 200, 0
    net.connect("w", net.event("spike", v > 1, {v: 0}), count, init=1.0, delay=net.parameter("lag", 3.001))
    model, trials = net.compile(solver, **settings), dm.Trials(dt=1.0, samples=6)
    run = model.simulate(model.init(0), trials)
    sent = run.events["spike"]["time"].to_numpy()
    assert_array_equal(run["count"].ravel(), [(sent + 3 < t + 1e-6 * (-1, 1)[solver == "euler"]).sum() for t in run.t])
    assert run["count"].max() >= 300
    assert run_in_c(model, model.init(0), trials, tmp_path)["status"][-1] == 8  # it has a fixed room, and says so
    with pytest.raises(dm.DivergenceError, match="negative"):
        model.simulate({"w": [[1.0]], "lag": -1.0}, trials)


@pytest.mark.soak
@pytest.mark.parametrize("solver", ["rk4", "exponential-euler", "stiff"])
def test_a_held_unit_ignores_noise_and_impulses_in_every_stage(solver):
    net = dm.Network("held")
    v = net.state("v", 0.9)
    v.dynamics, v.impulse, v.noise = 2 - v, 0.001, 0 if solver == "stiff" else 0.01
    net.event("spike", v > 1, {v: 0.25}, refractory=0.5)
    model = net.compile(solver)
    run = model.simulate({}, dm.Trials(dt=0.01, samples=100))
    (time,) = run.events["spike"]["time"]
    since = run.t - time
    assert_array_equal(run["v"].ravel() == 0.25, (since > -1e-9) & (since < 0.5 - 1e-9))


@pytest.mark.soak
def test_spikes_that_arrive_together_are_added_before_the_threshold_is_tested():
    net = dm.Network("balanced")
    source, v = net.state("source", size=2), net.state("v")
    source.dynamics, v.dynamics = 1, 0
    net.connect("w", net.event("sent", source > 1, {source: -9}), v, init=[[2.0, -1.5]], delay=0.5)
    net.event("spike", v > 1, {v: 0})
    model = net.compile()
    run = model.simulate(model.init(0), dm.Trials(times=[0, 1.5, 2]))
    assert run.events["spike"].empty and run["v"].ravel().tolist() == [0, 0, 0.5]
    with pytest.raises(dm.DataError, match="Steady states do not go with delays"):
        model.simulate(model.init(0), dm.Trials(times=[0, np.inf]))


@pytest.mark.soak
def test_a_loop_of_spikes_without_delay_fails():
    net = dm.Network("loop")
    v = net.state("v")
    v.dynamics = 1
    net.connect("w", net.event("spike", v > 1, {v: 0}), v, init=2.0, delay=0)
    model = net.compile()
    with pytest.raises(dm.DivergenceError, match="without end"):
        model.simulate(model.init(0), dm.Trials(times=[0, 2]))


@pytest.mark.parametrize("trained", ["delay", "refractory"])
def test_fixed_steps_refuse_to_train_a_duration(trained):
    net = dm.Network("durations")
    v = net.state("v")
    delay, refractory = (net.parameter(name, 0.5, trainable=name == trained) for name in ("delay", "refractory"))
    net.connect("w", net.event("spike", v > 1, {v: 0}, refractory=refractory, surrogate=0.1), v, delay=delay)
    v.dynamics, net.error = 2 - v, v
    model = net.compile("euler")
    with pytest.raises(dm.DeclarationError, match="counted in whole steps"):
        model.loss_and_grad(model.init(0), dm.Trials(dt=0.1, samples=3))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda net, v: net.event("e", v > 1, refractory=-1), "negative"),
        (lambda net, v: net.event("e", v > 1, refractory=np.nan), "real numbers"),
        (lambda net, v: net.event("e", v > 1, refractory="long"), "refractory="),
        (lambda net, v: net.event("e", v > 1, refractory=net.state("wide", size=3)), "refractory="),
        (lambda net, v: net.event("e", v > 1, refractory=1, delay=1), "does not go with"),
        (lambda net, v: net.connect("w", net.event("e", v > 1), v, delay=-1), "0 or more"),
        (lambda net, v: net.connect("w", net.event("e", v > 1), v, delay=v), "only parameters"),
        (lambda net, v: net.connect("w", net.event("e", v > 1), v, delay=[1, 2]), "shape"),
        (lambda net, v: net.connect("w", net.event("e", v > 1), v, delay=[[np.nan]]), "finite"),
        (lambda net, v: net.connect("w", net.event("e", v > 1), v, delay=scipy.sparse.eye_array(2)), "shape"),
    ],
)
def test_bad_durations_are_refused(declare, message):
    net = dm.Network("bad")
    with pytest.raises(dm.DeclarationError, match=message):
        declare(net, net.state("v"))
