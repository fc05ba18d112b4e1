"""Delays against the method of steps, NumPy and finite differences."""

import functools
import math
import pickle

import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import dynamold as dm

RNG = np.random.default_rng(0)
LAGS = np.array([[0, 0.3, 0.25], [0.1, 0.7, 0.4], [0.55, 0.2, 0]])
RING_LAGS = np.random.default_rng(3).choice([0, 1, 2, 5, 7], (14, 14), p=[0.3, 0.3, 0.3, 0.09, 0.01])
MASK = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1]], bool)


def scalar(net, name):
    return net.units(name, 1, output=dm.identity, bias=False)


@functools.cache
def feedback(solver, substeps=1):
    """x' = −k x(t − lag), and y' = sin 9(t − 1) from t = 1 on."""
    net = dm.Network("feedback")
    x, y = scalar(net, "x"), scalar(net, "y")
    lag = net.parameter("lag", 1.0, bounds=(-1, 2))
    x.dynamics, x.start = -net.parameter("k", 0.9) * dm.delay(x.a, lag), 1
    y.dynamics = dm.delay(sp.sin(9 * dm.t), 1)
    net.error, net.integrate = dm.sum(x.a), "final"
    return net.compile(solver, substeps, **{"rtol": 1e-9} if solver == "adaptive" else {})


def by_steps(t, k, lag):
    return sum((-k * (t - (n - 1) * lag)) ** n / math.factorial(n) for n in range(int(t / lag) + 2))


def test_error_control_gives_the_solution_and_the_gradient_of_the_lag():
    model, params, trials = feedback("adaptive"), {"k": 0.9, "lag": 0.7}, dm.Trials(times=[0, 1.9, 5.5], count=1)
    run = model.simulate(params, trials)
    assert_allclose(run.a["x"].ravel(), [by_steps(t, 0.9, 0.7) for t in trials.times], atol=1e-7)
    assert_allclose(run.final["y"], (1 - np.cos(9 * 4.5)) / 9, atol=1e-7)
    assert_allclose(run.d["x"][0, 1], -0.9 * by_steps(1.2, 0.9, 0.7), atol=1e-7)
    grad = model.loss_and_grad(params, trials)[1]
    assert_allclose(grad["k"], (by_steps(5.5, 0.90001, 0.7) - by_steps(5.5, 0.89999, 0.7)) / 2e-5, rtol=1e-5)
    assert_allclose(grad["lag"], (by_steps(5.5, 0.9, 0.70001) - by_steps(5.5, 0.9, 0.69999)) / 2e-5, rtol=1e-5)


def test_checkpoints_change_no_bit_under_error_control():
    # A checkpoint holds the whole history, so only a long trial is cut into segments.
    model, trials = feedback("adaptive"), dm.Trials(times=np.linspace(0, 3.5, 20000), count=1)
    whole, cut = (model.loss_and_grad(model.init(0), trials, memory=memory)[1] for memory in (1000, 0.01))
    assert whole == cut


def test_error_control_does_not_step_over_a_delayed_pulse():
    net = dm.Network("relay")
    scalar(net, "x").dynamics = dm.delay(net.inputs("u", 1).a, net.parameter("lag", 1.0, by="trial", trainable=False))
    times, lags = np.arange(200) / 10, np.array([5, 2.33, 0.7, 0])
    trials = dm.Trials(times=times, data={"u": 10 * (times == 1)[None, :, None]}, count=len(lags))
    run = net.compile("adaptive").simulate({"lag": lags}, trials)
    assert_allclose(run.a["x"][..., 0], np.clip(10 * (times - 1 - lags[:, None]), 0, 1), atol=1e-9)


def test_interpolation_keeps_the_order_of_rk4():
    def miss(steps):
        run = feedback("rk4").simulate({"k": 0.9, "lag": 1.0}, dm.Trials(dt=1 / steps, samples=7 * steps + 1))
        return abs(run.final["x"].item() - by_steps(7, 0.9, 1))

    assert 14 < miss(8) / miss(16) < 18


def test_a_lag_of_zero_is_the_present():
    run = feedback("rk4").simulate({"k": 0.9, "lag": 0.0}, dm.Trials(dt=0.01, samples=101))
    assert_allclose(run.final["x"], np.exp(-0.9), rtol=1e-9)


def test_memory_follows_the_lag_and_not_the_trial():
    kept = [feedback("rk4")._bind(dm.Trials(dt=0.125, samples=n), scoring=False).struct.history for n in (100, 10**5)]
    assert kept[0] == kept[1] < 30


def test_a_negative_lag_is_named():
    with pytest.raises(dm.DivergenceError, match=r"A lag.* is negative in trial 0 at t = 0"):
        feedback("rk4").simulate({"k": 0.9, "lag": -0.5}, dm.Trials(dt=0.1, samples=5))


@functools.cache
def wired(solver, sparse=False):
    net = dm.Network("wired")
    u, h = net.inputs("u", 3, interpolate="linear"), net.units("h", 3, output=sp.tanh)
    mask = scipy.sparse.csr_array(MASK) if sparse else MASK
    net.connect("w", h, h, mask=mask, delay=LAGS[MASK] if sparse else LAGS)
    net.connect("v", u, h, delay=net.parameter("lag", 0.23, bounds=(0, 1)))
    h.start = h.parameter("h0", dm.Uniform(-1, 1))
    net.error = dm.sum((h.a - dm.delay(h.out, 0.45)) ** 2 + h.d**2)
    return net.compile(solver, **{"rtol": 1e-8} if solver == "adaptive" else {})


def driven(count=5, samples=30):
    return dm.Trials(dt=0.1, data={"u": np.random.default_rng(1).normal(size=(count, samples, 3))})


def test_euler_reads_what_numpy_interpolates():
    model, trials = wired("euler", sparse=True), driven()
    p, times, u = model.init(0), trials.times, trials.data["u"][2]
    w, past = model.weights(p, "w").toarray(), [p["h0"]]
    for k, t in enumerate(times[:-1]):
        out = np.tanh(past)
        seen = [[np.interp(t - LAGS[i, j], times[: k + 1], out[:, j]) for j in range(3)] for i in range(3)]
        drive = [np.interp(t - p["lag"], times, u[:, j]) for j in range(3)]
        past.append(past[-1] + 0.1 * ((w * seen).sum(1) + p["v"] @ drive + p["h.bias"] - past[-1]))
    assert_allclose(model.simulate(p, trials).a["h"][2], past, atol=1e-12)


@pytest.mark.parametrize(("solver", "tolerance"), [("rk4", 1e-6), ("adaptive", 1e-4)])
def test_gradients_agree_with_differences(solver, tolerance):
    model, trials = wired(solver), driven(samples=16).replace(lengths=[16, 9, 16, 1, 12])
    params = model.init(0) | {"lag": 0.237}
    grad, forward = (model.loss_and_grad(params, trials, method)[1] for method in ("adjoint", "forward"))
    for name, slope in grad.items():
        way = RNG.normal(size=slope.shape) * (MASK if name == "w" else 1)
        up, down = (model.loss(params | {name: params[name] + step * way}, trials) for step in (1e-4, -1e-4))
        assert_allclose((slope * way).sum(), (up - down) / 2e-4, rtol=tolerance, atol=tolerance)
        assert_allclose(forward[name], slope, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("solver", ["rk4", "adaptive"])
def test_checkpoints_neighbours_and_pickling_change_no_bit(solver):
    model, trials = wired(solver), driven(count=11, samples=400 if solver == "rk4" else 60)
    params = model.init(0)
    whole, pieces = (model.loss_and_grad(params, trials, memory=memory)[1] for memory in (None, 1e-3))
    for name in whole:
        assert_array_equal(whole[name], pieces[name])
    alone = pickle.loads(pickle.dumps(model)).simulate(params, trials[[9, 3]])
    assert_array_equal(model.simulate(params, trials).a["h"][[9, 3]], alone.a["h"])


@functools.cache
def ring(solver, dtype):
    """Nothing here jumps, so a step shares its first node with the step before. Many connections have each lag."""
    net = dm.Network("ring")
    h = net.units("h", 14, output=sp.tanh)
    net.connect("w", h, h, delay=RING_LAGS / 10)
    h.start = h.parameter("h0", dm.Uniform(-1, 1))
    net.error = dm.sum(h.out**2)
    return net.compile(solver, dtype=dtype)


def test_whole_steps_read_the_stored_values_late_in_a_float32_trial():
    model = ring("euler", "float32")
    p = model.init(0) | {"w": RNG.normal(size=(14, 14)).astype("float32")}
    run = model.simulate(p, dm.Trials(dt=0.1, samples=30000, count=1))
    a, out, d = (values["h"][0].astype(float) for values in (run.a, run.out, run.d))
    for k in (0, 3, 29999):
        seen = out[np.maximum(k - RING_LAGS, 0), np.arange(14)]
        assert_allclose(d[k], (p["w"] * seen).sum(1) + p["h.bias"] - a[k], atol=3e-6)


@pytest.mark.parametrize("clamped", [False, True])
@pytest.mark.parametrize("uneven", [False, True])
def test_shared_nodes_give_the_gradient_whether_or_not_the_lanes_keep_in_step(uneven, clamped):
    model, rng = ring("heun", "float64"), np.random.default_rng(2)
    times = np.cumsum(rng.uniform(0.05, 0.2, (5, 20)), axis=1) if uneven else np.arange(20) / 10
    clamp = {"h": np.where(rng.random((5, 20, 14)) < 0.1, 0.5, np.nan)} if clamped else {}
    trials, params = dm.Trials(times=times, clamp=clamp, count=5), model.init(0)
    grad, forward = (model.loss_and_grad(params, trials, method)[1] for method in ("adjoint", "forward"))
    for name, slope in grad.items():
        way = rng.normal(size=slope.shape)
        up, down = (model.loss(params | {name: params[name] + step * way}, trials) for step in (1e-5, -1e-5))
        assert_allclose((slope * way).sum(), (up - down) / 2e-5, rtol=1e-6)
        assert_allclose(forward[name], slope, rtol=1e-8, atol=1e-11)
    free = trials.replace(clamp={"h": np.full((5, 20, 14), np.nan)})
    assert clamped or model.loss(params, free) == model.loss(params, trials)


def test_one_lag_on_a_large_connection_equals_that_lag_on_each_weight():
    net = dm.Network("twins")
    mask = scipy.sparse.csr_array(RING_LAGS > 1)
    whole, each = (net.units(name, 14, output=sp.tanh, bias=np.linspace(-1, 1, 14)) for name in ("whole", "each"))
    for name, options in {"dense": {}, "sparse": {"mask": mask}, "thin": {"rank": 3}}.items():
        shared = net.connect(name, whole, whole, delay=0.25, **options)
        lags = np.full(mask.nnz if name == "sparse" else mask.shape, 0.25)
        net.connect(f"{name}_again", each, each, weights=shared, delay=lags)
    net.error = dm.sum(whole.a**2 - each.a**2)
    model, trials = net.compile("euler"), dm.Trials(dt=0.1, samples=12)
    params = model.init(0)
    run, (_, grad) = model.simulate(params, trials), model.loss_and_grad(params, trials)
    assert_allclose(run.a["whole"], run.a["each"], atol=1e-14)
    assert np.abs(grad["whole.bias"]).min() > 1e-4
    assert_allclose(grad.pop("whole.bias"), -grad.pop("each.bias"), atol=1e-14)
    for slope in grad.values():
        assert_allclose(slope, 0, atol=1e-14)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_transpose_of_masked_weights_reads_each_source_at_its_own_lag(sparse):
    mask, lags = np.array([[1, 1, 0], [1, 0, 1]], bool), np.array([[1, 2], [3, 0], [0, 4]])
    net = dm.Network("back")
    low, high = net.units("low", 3, bias=False), net.units("high", 2, output=dm.identity, bias=False)
    up = net.connect("up", low, high, mask=scipy.sparse.csr_array(mask) if sparse else mask)
    net.connect("down", high, low, weights=up.T, delay=lags[mask.T] if sparse else lags)
    low.dynamics = low.net
    model = net.compile("euler")
    params = model.init(0)
    run, down = model.simulate(params, dm.Trials(dt=1, samples=8)), model.weights(params, "down")
    assert_allclose(run.d["low"][0, 7], (down * run.a["high"][0][7 - lags, [0, 1]]).sum(axis=1))


def test_large_weights_that_three_connections_share_keep_the_lags_of_each():
    rng = np.random.default_rng(4)
    first, second, back = rng.integers(0, 5, (11, 7)), rng.integers(0, 3, (11, 7)), rng.integers(0, 5, (7, 11))
    net = dm.Network("shared")
    low, high = net.units("low", 7, output=sp.tanh), net.units("high", 11, output=sp.tanh)
    up = net.connect("up", low, high, delay=first / 4)
    net.connect("again", low, high, weights=up, delay=second / 4)
    net.connect("down", high, low, weights=up.T, delay=back / 4)
    net.error, net.integrate = dm.sum(low.a**2), "samples"
    model, samples = net.compile("euler"), 9
    starts = {"low": rng.normal(size=(19, 7)), "high": rng.normal(size=(19, 11))}
    params, trials = model.init(0), dm.Trials(dt=0.25, samples=samples, start=starts)

    def loss(w):
        lows, highs = [starts["low"]], [starts["high"]]
        for k in range(samples - 1):

            def drive(weights, past, lags, k=k):
                seen = np.tanh(np.stack(past, 1))[:, np.maximum(k - lags, 0), np.arange(lags.shape[1])]
                return (weights * seen).sum(2)

            to_low, to_high = drive(w.T, highs, back), drive(w, lows, first) + drive(w, lows, second)
            lows.append(lows[k] + (to_low + params["low.bias"] - lows[k]) / 4)
            highs.append(highs[k] + (to_high + params["high.bias"] - highs[k]) / 4)
        return np.square(lows).sum(2).mean()

    value, grad = model.loss_and_grad(params, trials)
    assert_allclose(value, loss(params["up"]), rtol=1e-12)
    complex_steps = 1e-20j * np.eye(77).reshape(77, 11, 7)
    assert_allclose(grad["up"].ravel(), [loss(params["up"] + step).imag * 1e20 for step in complex_steps], atol=1e-12)


@pytest.mark.parametrize("solver", ["euler", "adaptive"])
def test_a_trial_that_starts_late_reads_the_same_samples(solver):
    net = dm.Network("late")
    scalar(net, "y").dynamics = dm.delay(net.inputs("x", 1).a, 0.3)
    model, ramp, firsts = net.compile(solver), np.arange(40.0), np.array([[0], [600], [1e4], [-1e6], [1.7e9]])
    run = model.simulate({}, dm.Trials(times=firsts + 0.1 * ramp, data={"x": np.tile(ramp[:, None], (5, 1, 1))}))
    assert_allclose(run.d["y"][..., 0], np.tile(np.maximum(ramp - 3, 0), (5, 1)), atol=1e-9)
    assert_allclose(run.a["y"][:, -1, 0], 63, rtol=1e-5)


def test_a_delayed_value_of_each_unit_times_a_parameter_of_each_unit_is_no_matrix():
    net, mask = dm.Network("chain"), np.eye(37, k=1) + np.eye(37, k=-1)
    h = net.units("h", 37, output=sp.tanh)
    c = net.connect("w", h, h, mask=mask)
    c.term = c.w * c.pre.out + c.pre.of(h.parameter("q", dm.Uniform(-1, 1))) * dm.delay(c.pre.out, 0.5)
    model = net.compile("euler")
    p = model.init(0)
    run = model.simulate(p, dm.Trials(dt=0.25, samples=8))
    out = run.out["h"][0]
    assert_allclose(run.d["h"][0, 7], p["w"] @ out[7] + mask @ (p["q"] * out[5]) + p["h.bias"] - run.a["h"][0, 7])


def test_neither_a_masked_source_nor_a_trial_of_one_sample_brings_in_the_log_of_zero():
    net = dm.Network("logs")
    x, h = net.inputs("x", 2, output=sp.log), net.units("h", 2, output=sp.log, bias=3)
    net.connect("u", x, h, mask=[[0, 1], [0, 1]], delay=0.2)
    net.connect("w", h, h, init=0.1, delay=0.2)
    h.start, net.error = 2, dm.sum(h.a**2)
    model, trials = net.compile("euler"), dm.Trials(dt=0.1, samples=5, lengths=[5, 1], data={"x": [[0, 2], [0, 3]]})
    params = model.init(0)
    _, grad = model.loss_and_grad(params, trials)
    for name in ("u", "w"):
        up, down = (model.loss(params | {name: params[name] + step}, trials) for step in (1e-6, -1e-6))
        assert_allclose(grad[name].sum(), (up - down) / 2e-6, rtol=1e-7)


def test_the_printed_derivatives_show_the_lag():
    derivatives = wired("rk4").network.derivatives()
    assert derivatives.dD_dw["h", "lag"] != 0
    assert "past_" in str(derivatives)
    assert derivatives.latex()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net, x: dm.delay(x.a, -1), "which is negative"),
        (lambda net, x: dm.delay(x.d, 1), "delays a velocity"),
        (lambda net, x: setattr(x, "dynamics", dm.delay(x.a, x.a)), "A lag reads x.a"),
        (lambda net, x: setattr(x, "dynamics", dm.delay(dm.delay(x.a, 1), 1)), "A delayed quantity reads a delay"),
        (lambda net, x: net.event("e", dm.delay(x.a, 1) > 1), "An event"),
        (lambda net, x: net.connect("w", x, x, delay=[1, 2]), r"shape \(1, 1\)"),
    ],
)
def test_what_has_no_meaning_is_refused(change, message):
    net = dm.Network("refused")
    with pytest.raises(dm.DeclarationError, match=message):
        change(net, scalar(net, "x"))
        net.compile("euler")


def test_the_gradient_of_a_lag_on_held_data_is_refused():
    net = dm.Network("held")
    x = scalar(net, "x")
    x.dynamics, net.error = dm.delay(x.data("u"), net.parameter("lag", 1.0)), dm.sum(x.a)
    with pytest.raises(dm.DeclarationError, match="can jump"):
        net.compile("euler").loss_and_grad({"lag": 1.0}, dm.Trials(dt=1, samples=3, data={"u": [[1.0]]}))


def test_one_jacobian_does_not_describe_a_delay():
    model = feedback("rk4")
    with pytest.raises(dm.DataError, match="depends on its past"):
        model.jacobian(model.init(0), dm.Trials(dt=1, samples=1))
    with pytest.raises(dm.DataError, match="delays"):
        dm.analysis.fixed_points(model, model.init(0))


def test_fixed_steps_refuse_to_train_a_lag_on_a_clamp_that_jumps():
    """Their gradient for the onset would be 0.30, and the true one is -0.61."""
    net = dm.Network("clamped")
    x, y = net.state("x", start=1), net.state("y")
    x.dynamics, y.dynamics = -x, dm.delay(x.a, net.parameter("lag", 0.537, bounds=(0, 1))) - y
    net.error = dm.sum(y**2)
    model, early = net.compile("heun"), np.arange(301).reshape(1, -1, 1) < 100
    onset, release = (dm.Trials(dt=0.01, clamp={"x": np.where(held, 2, np.nan)}) for held in (~early, early))
    with pytest.raises(dm.DataError, match="'x' makes a delayed quantity jump in trial 0, sample 100"):
        dm.train(model, onset, epochs=1)
    assert math.isfinite(model.loss(model.init(0), onset))
    for allowed in (release, onset.replace(clamp={"y": onset.clamp["x"]}), onset.replace(lengths=[100])):
        dm.train(model, allowed, epochs=1, check_step=False)
    slope = (model.loss({"lag": 0.587}, release) - model.loss({"lag": 0.487}, release)) / 0.1
    assert_allclose(model.loss_and_grad(model.init(0), release)[1]["lag"], slope, rtol=0.01)
