"""Integrate-and-fire units, with located events and with a surrogate slope."""

import functools
import pickle

import numpy as np
import pytest
import scipy.sparse
from networks import assert_same_bits, assert_slopes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import dynamold as dm
from dynamold.runtime.execution import planning, simulation

SOLVERS = ["adaptive", "stiff"]
COUNT, SAMPLES, UNITS, WIDTH = 3, 9, 4, 0.3


def network(noise=0):
    net = dm.Network("spiking")
    x, v = net.inputs("x", UNITS, interpolate="linear"), net.units("v", UNITS, output=dm.identity, bias=False)
    current, trace = v.state("current"), net.units("trace", 2, bias=False)
    v.dynamics = net.parameter("gain", dm.Uniform(0.9, 1.1), by="subject") * x.a + current.a - v.a
    current.dynamics, trace.dynamics = -2 * current.a, -trace.a
    v.impulse, v.noise = net.parameter("kick", 0.5) * v.data("dose"), noise
    reset = {v: net.parameter("rest", 0.1) * dm.t - 0.1 * x.a, current: current.a - 0.2 * v.a}
    spike = net.event("spike", v.a > v.parameter("threshold", 1.0), reset, surrogate=WIDTH)
    net.connect("w", spike, current, mask=~np.eye(UNITS, dtype=bool))
    out = net.connect("out", spike, trace, mask=scipy.sparse.csr_array([[1, 0, 1, 1], [0, 1, 1, 0]]))
    out.term = out.w * (1 + dm.t)
    net.error = dm.sum((trace.a - 1) ** 2) + dm.sum(v.a**2)
    return net


@functools.cache
def spiking(solver, rtol=1e-10):
    return network().compile(solver, rtol=rtol)


@functools.cache
def noisy():
    return network(noise=0.3).compile("rk4", substeps=2)


def make_trials():
    rng = np.random.default_rng(0)
    dose = np.zeros((COUNT, SAMPLES, UNITS))
    dose[0, 2, 1], dose[1, 0], dose[2, 4] = 4, 0.3, [5, 5, -1, 0.1]  # the large ones jump across the threshold
    gaps = rng.uniform(0.1, 0.4, (COUNT, SAMPLES))
    gaps[2, 5] = 0
    return dm.Trials(
        times=gaps.cumsum(axis=1),
        t0=0,
        lengths=[9, 6, 9],
        data={"x": rng.uniform(1.5, 3.5, (COUNT, SAMPLES, UNITS)), "dose": dose},
        start={"v": rng.uniform(0, 0.8, (COUNT, UNITS))},
        by={"subject": [0, 1, 0]},
    )


TRIALS = make_trials()
INSIDE = np.arange(SAMPLES) < TRIALS.lengths[:, None]


@pytest.fixture(scope="module")
def params():
    return spiking("adaptive").init(0, TRIALS)


def by_scipy(params, n):
    """One trial's v, current and trace side by side, and the time and unit of each spike."""
    w, out = (spiking("adaptive").weights(params, name) for name in ("w", "out"))
    times, inputs = np.r_[0, TRIALS.times[n]], TRIALS.data["x"][n, [0, *range(SAMPLES)]]
    a, t, states, spikes = np.r_[TRIALS.start["v"][n], np.zeros(6)], 0, [], []

    def x(t):
        return np.array([np.interp(t, times[k : k + 2], values) for values in inputs[k : k + 2].T])

    def velocity(t, a):
        return np.r_[params["gain"][n % 2] * x(t) + a[4:8] - a[:4], -2 * a[4:8], -a[8:]]

    def highest(t, a):
        return a[:4].max() - 1

    def fire(a, fired, x):
        spikes.extend((t, unit) for unit in np.flatnonzero(fired))
        v, current = np.where(fired, params["rest"] * t - 0.1 * x, a[:4]), a[4:8] - 0.2 * a[:4] * fired
        return np.r_[v, current + w @ fired, a[8:] + out @ fired * (1 + t)]

    highest.terminal = True
    for k in range(TRIALS.lengths[n]):
        if k:
            a = np.r_[a[:4] + params["kick"] * TRIALS.data["dose"][n, k - 1], a[4:]]
            a = fire(a, a[:4] > 1, inputs[k])
        while t < times[k + 1]:
            found = solve_ivp(velocity, (t, times[k + 1]), a, "DOP853", events=highest, rtol=1e-12, atol=1e-13)
            t, a = found.t[-1], found.y[:, -1]
            a = fire(a, a[:4] > 1 - 1e-11, x(t))
        states.append(a)
    return states, spikes


@pytest.mark.parametrize("solver", SOLVERS)
def test_states_and_spikes_agree_with_scipy(solver, params):
    run = spiking(solver).simulate(params, TRIALS)
    found, events = np.concatenate([run.a[name] for name in ("v", "current", "trace")], axis=2), run.events["spike"]
    assert list(events) == ["trial", "time", "unit"]
    for n in range(COUNT):
        states, spikes = by_scipy(params, n)
        assert len(spikes) > 8
        assert_allclose(found[n, INSIDE[n]], states, atol=1e-7)
        assert_allclose(events[events.trial == n][["time", "unit"]], spikes, atol=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_both_gradients_include_the_times_of_spikes(solver, params):
    model = spiking(solver)
    adjoint = model.loss_and_grad(params, TRIALS)[1]
    assert_slopes(lambda p: model.loss(p, TRIALS), params, adjoint, rel=1e-4, step=1e-5)
    for name, slopes in model.loss_and_grad(params, TRIALS, "forward")[1].items():
        assert_allclose(slopes, adjoint[name], rtol=1e-8, atol=1e-11, err_msg=name)


def test_units_that_fire_at_once_each_have_their_own_slope(params):
    model, alike = spiking("adaptive"), np.ones((2, UNITS))
    trials = dm.Trials(times=[0, 0.5, 1.2], data={"x": 3 * alike, "dose": 0 * alike}, by={"subject": [0, 1]})
    uncoupled = params | {"w": 0 * params["w"]}
    times = model.simulate(uncoupled, trials).events["spike"].time.to_numpy().reshape(-1, UNITS)
    assert_allclose(times, times[:, :1] + 0 * times, rtol=1e-10)
    gradient = model.loss_and_grad(uncoupled, trials)[1]
    del gradient["w"]  # it has a kink here, since the order of the spikes matters once they are coupled
    assert_slopes(lambda p: model.loss(p, trials), uncoupled, gradient, rel=1e-4, step=1e-5)


def test_vjp_reaches_ramps_doses_and_starts(params):
    model = spiking("adaptive")
    cotangent = np.random.default_rng(2).normal(size=(COUNT, SAMPLES, 2))

    def product(**changes):
        return np.sum((cotangent * model.simulate(params, TRIALS.replace(**changes)).a["trace"])[INSIDE])

    pulled = model.vjp(params, TRIALS, {"trace": cotangent})
    assert_slopes(lambda start: product(start=start), dict(TRIALS.start), pulled.start, rel=1e-4, step=1e-5)
    assert_slopes(lambda data: product(data=data), dict(TRIALS.data), pulled.data, rel=1e-4, step=1e-5)
    pushed = model.sensitivities(params, TRIALS)["trace"]
    for name, slopes in pulled.params.items():
        assert_allclose(np.tensordot(cotangent[INSIDE], pushed[name][INSIDE], 2), slopes, rtol=1e-6, atol=1e-8)


def test_jax_differentiates_through_spikes(params):
    jax, model = pytest.importorskip("jax"), spiking("adaptive")
    cotangent, run = np.ones((COUNT, SAMPLES, 2)) * INSIDE[..., None], dm.as_jax(model)
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        gradient = jax.jit(jax.grad(lambda p: run(p, TRIALS)["trace"][INSIDE].sum()))(dict(params))
    assert_same_bits(gradient, model.vjp(params, TRIALS, {"trace": cotangent}).params)


@pytest.mark.parametrize("solver", SOLVERS)
def test_checkpoints_threads_and_neighbours_change_no_bit(solver, params):
    model, many = spiking(solver, None), TRIALS[list(range(COUNT)) * 12]
    gradient = model.loss_and_grad(params, many, threads=1)[1]
    assert_same_bits(gradient, model.loss_and_grad(params, many, threads=2, memory=0.001)[1])
    run, few = model.simulate(params, many), model.simulate(params, TRIALS[[1, 2]])
    assert_same_bits({name: a[-2:] for name, a in run.a.items()}, few.a)
    assert_array_equal(run.events["spike"].query("trial >= 34").time, few.events["spike"].time)


def test_lanes_across_units_give_the_same_bits(params, monkeypatch):
    model = spiking("stiff")
    run = model.simulate(params, TRIALS)
    monkeypatch.setattr(planning.Planner, "layout", lambda *_: "ACROSS_UNITS")
    other = model.simulate(params, TRIALS)
    assert_same_bits(run.a, other.a)
    assert_array_equal(run.events["spike"], other.events["spike"])


def test_more_spikes_than_there_was_room_for_are_all_listed(params, monkeypatch):
    monkeypatch.setattr(simulation, "_MOST_FIRINGS", 4096)
    model = spiking("adaptive", None)
    few, many = (model.simulate(params, TRIALS[[0, 1, 2] * n]).events["spike"] for n in (1, 200))
    assert len(many) > 4096
    assert_array_equal(many.time, np.tile(few.time, 200))


def test_a_fit_is_saved_pickled_and_resumed(tmp_path):
    model = network().compile("adaptive", rtol=1e-5, atol=1e-7, max_step=0.1)
    dm.train(model, TRIALS, dm.Adam(1e-4), epochs=2, checkpoint=tmp_path / "fit.dynamold")
    saved, whole = dm.load(tmp_path / "fit.dynamold"), dm.train(model, TRIALS, dm.Adam(1e-4), epochs=4)
    assert whole.losses[-1] < whole.losses[0]
    for copy, trials in [(saved.model, saved.trials), pickle.loads(pickle.dumps((model, TRIALS)))]:
        assert_same_bits(copy.simulate(saved.params, trials).a, model.simulate(saved.params, TRIALS).a)
    assert_same_bits(
        dm.train(model, TRIALS, dm.Adam(1e-4), epochs=4, resume=tmp_path / "fit.dynamold").params, whole.params
    )
    assert_same_bits(dm.train_many(model, TRIALS, dm.Adam(1e-4), epochs=4, seeds=[3, 0])[1].params, whole.params)


def test_the_derivatives_are_printed():
    assert "gain" in str(network().derivatives())


def test_a_surrogate_under_rk4_agrees_with_jax(params):
    jax, model = pytest.importorskip("jax"), noisy()
    jnp, rows, columns = jax.numpy, [0, 0, 0, 1, 1], [0, 2, 3, 1, 2]
    trials = dm.Trials(dt=0.25, data=TRIALS.data, start=TRIALS.start, by={"subject": [0, 1, 0]})
    h, inputs, doses = 0.125, trials.data["x"].swapaxes(0, 1), trials.data["dose"].swapaxes(0, 1)

    def loss(p):
        w, out = p["w"] * (1 - np.eye(UNITS)), jnp.zeros((2, UNITS)).at[rows, columns].set(p["out"])

        def velocity(a, x):
            v, current, trace = jnp.split(a, [4, 8], axis=1)
            return jnp.hstack([p["gain"][np.array([0, 1, 0]), None] * x + current - v, -2 * current, -trace])

        def step(carried, given):
            (a, held), (t, x0, x1, dose) = carried, given
            d1 = velocity(a := a.at[:, :4].add(p["kick"] * dose), x0)
            d2 = velocity(a + h / 2 * d1, (x0 + x1) / 2)
            d3 = velocity(a + h / 2 * d2, (x0 + x1) / 2)
            v, current, trace = jnp.split(a + h / 6 * (d1 + 2 * d2 + 2 * d3 + velocity(a + h * d3, x1)), [4, 8], axis=1)
            soft = jax.nn.sigmoid((v - p["threshold"]) / WIDTH)
            s = ~held * (soft + jax.lax.stop_gradient((v > p["threshold"]) - soft))
            v, current = v + s * (p["rest"] * t - 0.1 * x1 - v), current - 0.2 * s * v + s @ w.T
            a = jnp.hstack([v, current, trace + s @ out.T * (1 + t)])
            return (a, v > p["threshold"]), a

        x = np.repeat(inputs, 2, axis=0)
        x = (x[:-1] + x[1:]) / 2
        given = (h * np.arange(1, 17), x[:-1], x[1:], np.stack([doses, 0 * doses], 1).reshape(-1, COUNT, UNITS)[:16])
        first = jnp.pad(trials.start["v"], ((0, 0), (0, 6)))
        a = jnp.vstack([first[None], jax.lax.scan(step, (first, first[:, :4] > 1), given)[1][1::2]])
        return (((a[..., 8:] - 1) ** 2).sum(-1) + (a[..., :4] ** 2).sum(-1)).mean()

    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        want, slopes = jax.jit(jax.value_and_grad(loss))(dict(params))
    for method in ("adjoint", "forward"):
        got, gradient = model.loss_and_grad(params, trials, method, noise=False)
        assert got == pytest.approx(float(want), rel=1e-12)
        for name in gradient:
            assert_allclose(gradient[name], slopes[name], rtol=1e-9, atol=1e-12, err_msg=name)


def test_noisy_spikes_have_one_gradient_by_every_route(params):
    model = noisy()
    loss, adjoint = model.loss_and_grad(params, TRIALS, seed=4)
    assert loss == model.loss(params, TRIALS, seed=4) != model.loss(params, TRIALS, seed=5)
    assert_same_bits(adjoint, model.loss_and_grad(params, TRIALS, seed=4, memory=0.001)[1])
    for name, slopes in model.loss_and_grad(params, TRIALS, "forward", seed=4)[1].items():
        assert_allclose(slopes, adjoint[name], rtol=1e-9, atol=1e-12, err_msg=name)


def test_a_spike_carries_a_quantity_of_the_unit_that_fires():
    net = dm.Network("carried")
    v, total = net.units("v", 3, bias=2), net.units("total", 1, bias=False)
    charge = v.state("charge")
    charge.dynamics, total.dynamics = charge.parameter("rate", [1.0, 2.0, 3.0]), 0
    c = net.connect("w", net.event("e", v.a > 1, reset={v: 0}), total, init=[[1.0, 10.0, 100.0]])
    c.term = c.w * c.pre.of(charge.a**2)
    net.error, net.integrate = dm.sum(total.a), "final"
    model = net.compile("adaptive", rtol=1e-9)
    loss, grad = model.loss_and_grad(model.init(0), dm.Trials(times=[0, 1.5]))
    squared_times = 5 * np.log(2) ** 2  # each unit fires at ln 2 and at 2 ln 2
    assert_allclose(loss, 941 * squared_times, rtol=1e-7)
    assert_allclose(grad["rate"], np.array([2, 40, 600]) * squared_times, rtol=1e-7)
