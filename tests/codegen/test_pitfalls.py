"""Faults that similar tools have had, each held to its right value. test_cache.py has those of building."""

import contextlib
import multiprocessing
import signal
import threading
import time

import numpy as np
import pytest
import sympy as sp
from networks import assert_same_bits

import dynamold as dm

# Some of these networks have parameters that their error does not read.
pytestmark = pytest.mark.filterwarnings("ignore:.*reach nothing:dynamold.DynamoldWarning")

METHODS = ["adjoint", "forward"]

# name: (function of x and n, {x: (∂/∂x, ∂/∂n)}), at n = 2
SLOPES = {
    "unused_branch": (lambda x, n: sp.Piecewise((sp.sqrt(x - 1), x > 1), (0, True)), {0: (0, 0), 5: (0.25, 0)}),
    "unused_stage": (
        lambda x, n: sp.Piecewise((dm.named("root", sp.sqrt(x - 1)) ** 3, x > 1), (0, True)),
        {0: (0, 0), 1: (0, 0), 5: (3, 0)},
    ),
    "unused_log": (lambda x, n: sp.Piecewise((x * sp.log(x), x > 0), (0, True)), {0: (0, 0), 1: (1, 0)}),
    "root_of_a_floor": (lambda x, n: sp.sqrt(sp.Max(x, 0)) + sp.sqrt(dm.relu(x)), {-1: (0, 0), 4: (0.5, 0)}),
    "norm": (lambda x, n: sp.sqrt(dm.sum(x**2)), {0: (0, 0), -3: (-1, 0)}),
    "trained_exponent": (lambda x, n: x**n, {0: (0, 0), 0.5: (1, 0.25 * np.log(0.5))}),
    "logistic": (lambda x, n: dm.logistic(x), {800: (0, 0), -800: (0, 0), 0: (0.25, 0)}),
    "softplus": (lambda x, n: dm.softplus(x) + sp.tanh(x), {800: (1, 0), -800: (0, 0)}),
    "kinks": (lambda x, n: sp.Max(0, x) + abs(x), {-2: (-1, 0), 3: (2, 0), 0: (0.5, 0)}),
    "relu": (lambda x, n: dm.relu(x) + sp.sign(x), {0: (0, 0), 2: (1, 0)}),
    "abs_of_log": (lambda x, n: abs(sp.log(x)), {0.5: (-2, 0), 2: (0.5, 0)}),
    "continuous_switch": (lambda x, n: sp.Piecewise((x - n, x > n), (0, True)), {0: (0, 0), 3: (1, -1)}),
    "frozen": (lambda x, n: x * dm.frozen(x * n), {3: (6, 0)}),
}


@pytest.fixture(scope="module")
def slopes_model():
    """Each function reads a unit that rests at its trained start."""
    net, error = dm.Network("slopes"), 0
    for name, (function, _) in SLOPES.items():
        group = net.units(name, 1, bias=False)
        group.dynamics, group.start = 0, net.parameter(f"x_{name}", 1.5)
        error += dm.sum(function(group.a, net.parameter(f"n_{name}", 2.0)))
    net.error = error
    net.integrate = "length"  # of a trial at rest
    return net.compile("euler")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("name", "x"), [(name, x) for name, (_, slopes) in SLOPES.items() for x in slopes])
def test_awkward_slopes(slopes_model, name, x, method):
    params = slopes_model.init(0) | {f"x_{name}": x}
    loss, gradient = slopes_model.loss_and_grad(params, dm.Trials(dt=1, samples=3), method)
    assert np.isfinite(loss)
    np.testing.assert_allclose([gradient[f"x_{name}"], gradient[f"n_{name}"]], SLOPES[name][1][x], atol=1e-14)


NAMES = ["lambda", "lambda_", "gamma", "E", "double", "cdef", "x0", "τ", "tau", "t", "h", "i", "errno", "NAN", "é", "e"]


def awkward_network():
    net = dm.Network('"""*/ # coding: rot13 \\')
    named, ratio, huge, third, resting, summing, blowing, clock = (
        net.units(name, 1, bias=False) for name in ("int", "ratio", "huge", "third", "A", "B", "blowing", "clock")
    )
    named.dynamics = sum(2**k * net.parameter(name, k) for k, name in enumerate(NAMES))
    ratio.dynamics = sp.Rational(3, 2)
    huge.dynamics = 10**20 * net.parameter("tiny", 1e-20)
    third.dynamics = sp.Rational(1, 3) + (0.1 + 0.2) * third.a
    resting.dynamics, resting.start = 0, net.parameter("p", 1.0)
    summing.dynamics = resting.a
    blowing.dynamics = blowing.a**2
    clock.dynamics, clock.start = 0, dm.t
    net.error = dm.sum(summing.a + named.a + dm.relu(-blowing.a))
    net.integrate = "final"
    return net


@pytest.fixture(scope="module")
def awkward():
    return awkward_network().compile("euler")


def test_literals_keep_their_meaning(awkward):
    run = awkward.simulate(awkward.init(0), dm.Trials(dt=1, samples=2, start={"third": [[1]]}))
    assert run.final["ratio"] == 1.5
    assert run.final["huge"] == pytest.approx(1, rel=1e-15)
    assert run.d["third"][0, 0] == 1 / 3 + (0.1 + 0.2)


@pytest.mark.parametrize("method", METHODS)
def test_names_stay_distinct_and_a_start_has_a_gradient(awkward, method):
    _, gradient = awkward.loss_and_grad(awkward.init(0), dm.Trials(dt=0.5, samples=5), method)
    assert [gradient[name] for name in NAMES] == [2 * 2**k for k in range(len(NAMES))]
    assert gradient["p"] == 2
    overridden = dm.Trials(dt=0.5, samples=5, start={"A": [[3]]})
    assert awkward.loss_and_grad(awkward.init(0), overridden, method)[1]["p"] == 0


@pytest.mark.parametrize("call", ["simulate", "loss", "loss_and_grad"])
def test_divergence_names_the_group_trial_and_time(awkward, call):
    trials = dm.Trials(dt=0.01, samples=201, start={"blowing": [[0.1], [1], [0.2]]})
    with pytest.raises(dm.DivergenceError, match=r"'blowing'.* trial 1 at t = 1\.1"):
        getattr(awkward, call)(awkward.init(0), trials)


def test_a_later_clamp_does_not_hide_divergence(awkward):
    clamp = np.where(np.arange(201) < 190, np.nan, 0).reshape(1, -1, 1)
    with pytest.raises(dm.DivergenceError, match="'blowing'"):
        awkward.loss(awkward.init(0), dm.Trials(dt=0.01, start={"blowing": [[1]]}, clamp={"blowing": clamp}))


def test_a_lenient_run_marks_the_trials_that_diverged(awkward):
    trials = dm.Trials(dt=0.01, samples=201, start={"blowing": [[0.1], [1]]})
    run = awkward.simulate(awkward.init(0), trials, strict=False)
    assert run.ended.tolist() == ["samples", "diverged"]
    assert np.isfinite(run.a["blowing"][1, : run.lengths[1]]).all()
    assert np.isnan(run.a["ratio"][1, run.lengths[1] :]).all()
    assert run.final["blowing"][0] == pytest.approx(0.125, rel=1e-3)


def test_times_may_differ_by_trial_with_as_many_trials_as_samples(awkward):
    times = np.array([[0, 1, 2], [5, 7, 9], [1, 1.5, 4]])
    run = awkward.simulate(awkward.init(0), dm.Trials(times=times))
    np.testing.assert_array_equal(run.t, times)
    np.testing.assert_array_equal(run.a["ratio"][..., 0], 1.5 * (times - times[:, :1]))
    np.testing.assert_array_equal(run.final["clock"].ravel(), times[:, 0])


@pytest.mark.parametrize(
    "switch",
    [
        lambda p, a: sp.Piecewise((1, dm.t < p), (0, True)),
        lambda p, a: sp.Piecewise((p, dm.t < p), (0, True)),
        lambda p, a: sp.Piecewise((p, dm.t < dm.named("onset", sp.exp(p))), (0, True)),
        lambda p, a: sp.sign(a - p) + p,
        lambda p, a: sp.Piecewise((1, (dm.t > 0.2) & (dm.t < p**2)), (0, True)) - p * a,
    ],
)
def test_a_trained_switch_is_refused(switch):
    net = dm.Network("switch")
    g = net.units("g", 1, bias=False)
    g.dynamics = switch(net.parameter("p", 0.5), g.a)
    net.error = dm.sum(g.a)
    model = net.compile("euler")
    with pytest.raises(dm.DeclarationError, match=r"'p'.*Smooth"):
        model.loss_and_grad(model.init(0), dm.Trials(dt=0.1, samples=11))


def test_weights_that_act_only_through_a_step_are_refused():
    net = dm.Network("perceptron")
    y = net.units("y", 1, bias=False)
    net.connect("w", net.inputs("x", 2), y)
    y.dynamics = sp.sign(y.net) - y.a
    net.error = dm.sum(y.a**2)
    with pytest.raises(dm.DeclarationError, match="'w'"):
        dm.train(net.compile("euler"), dm.Trials(dt=0.1, samples=3, data={"x": [[1, 2]]}), dm.Adam(0.01))


@pytest.fixture(scope="module")
def single():
    net = dm.Network("single")
    clock, leak = net.layer("clock", 1, bias=False), net.units("leak", 1, bias=False)
    net.connect("c", leak, clock, trainable=False).term = dm.t
    leak.dynamics = (net.parameter("level", 1.0) - leak.a) / net.parameter("unit", 1.0, trainable=False)
    net.error = dm.sum(leak.a)
    net.integrate = "time"
    return net.compile("euler", dtype="float32")


def test_float32_keeps_time_and_sums_over_many_steps(single):
    trials = dm.Trials(dt=0.001, samples=100_001)
    run = single.simulate(single.init(0), trials)
    assert (run.t[-1], run.final["clock"].item(), run.a["leak"].dtype) == (100, 100, np.float32)
    loss, gradient = single.loss_and_grad(single.init(0), trials)
    assert loss == pytest.approx(run.a["leak"].mean(dtype=float), rel=1e-6)
    assert gradient["level"] == pytest.approx(0.99, rel=1e-4)


def test_the_unit_of_time_does_not_matter(single):
    (loss, gradient), (small_loss, small_gradient) = (
        single.loss_and_grad(single.init(0) | {"unit": unit}, dm.Trials(dt=0.1 * unit, samples=30))
        for unit in (1, 1e-11)
    )
    np.testing.assert_allclose([small_loss, small_gradient["level"]], [loss, gradient["level"]], rtol=1e-5)


def test_what_float32_cannot_hold_is_refused(single):
    with pytest.raises(dm.DataError, match=r"'level'.*float32"):
        single.simulate(single.init(0) | {"level": 1e60}, dm.Trials(dt=1, samples=2))
    with pytest.raises(dm.DataError, match=r"'leak'.*float32"):
        single.simulate(single.init(0), dm.Trials(dt=1, samples=2, start={"leak": [[1e60]]}))
    net = single.network
    net.groups["leak"].dynamics = 1e60
    with pytest.raises(dm.DeclarationError, match="float32"):
        net.compile("euler", dtype="float32")


def test_the_callers_floating_point_state_is_left_alone(single):
    run = single.simulate(single.init(0) | {"level": 0}, dm.Trials(dt=0.5, samples=200, start={"leak": [[1]]}))
    assert not ((run.a["leak"] != 0) & (run.a["leak"] < np.finfo(np.float32).tiny)).any()
    assert np.float64(1e-308) / 16 > 0


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
        lambda x: x[::-1].copy()[::-1],
        read_only,
        lambda x: x.astype(int),
        lambda x: x.astype(np.float32),
        lambda x: x.astype(">f8"),
        np.ndarray.tolist,
    ],
)
def test_an_arrays_layout_does_not_matter(xor_model, arrange):
    rng = np.random.default_rng(0)
    w, x, target = (rng.integers(-3, 4, shape).astype(float) for shape in ((2, 2), (2, 2, 2), (2, 1)))

    def result(w, x):
        trials = dm.Trials(dt=0.5, data={"x": x, "target": target})
        return dm.train(
            xor_model, trials, dm.Adam(0.01), epochs=3, params=xor_model.init(0) | {"w": w}, check_step=False
        ).params

    arranged = arrange(w), arrange(x)
    assert_same_bits(result(*arranged), result(w.copy(), x.copy()))
    np.testing.assert_array_equal(arranged[0], w)
    np.testing.assert_array_equal(arranged[1], x)


def test_each_model_keeps_its_own_machine_code():
    net = dm.Network("same name")
    g = net.units("g", 1, bias=False)
    g.dynamics, g.start = -g.a, 1
    first = net.compile("euler")
    g.dynamics = -2 * g.a
    second = net.compile("euler")
    ends = [model.simulate({}, dm.Trials(dt=0.25, samples=2)).final["g"].item() for model in (first, second, first)]
    assert ends == [0.75, 0.5, 0.75]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("samples", "count"), [(40, 4), (3_000_000, 40_000)], ids=["many epochs", "one long epoch"])
def test_ctrl_c_stops_a_run_of_hours(xor_model, xor_trials, samples, count, method):
    before = xor_model.loss_and_grad(xor_model.init(0), xor_trials, method)[0]
    endless = dm.Trials(dt=0.25, samples=samples, count=count, data={"x": [[0, 1]], "target": [[1]]})
    sent = []

    def press():
        sent.append(time.process_time())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Timer(0.5, press).start()
    with pytest.raises(KeyboardInterrupt) as stopped:
        dm.train(xor_model, endless, dm.SGD(1e-6), epochs=10**12, method=method)
    assert time.process_time() - sent[0] < 2  # CPU time of two threads, which a busy machine does not stretch
    assert stopped.value.fit.status == "interrupted"
    assert len(stopped.value.fit.losses) == stopped.value.fit.epochs
    assert xor_model.loss(xor_model.init(0), xor_trials) == before


def test_a_model_works_in_a_spawned_process_with_an_empty_cache(xor_model, xor_trials, tmp_path, monkeypatch):
    here = xor_model.loss(xor_model.init(0), xor_trials)
    monkeypatch.setenv("DYNAMOLD_CACHE", str(tmp_path))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(xor_model.loss, (xor_model.init(0), xor_trials)) == here
    assert list(tmp_path.glob("*/*.so"))


@pytest.mark.parametrize(("after", "warns"), [(lambda x: 2, True), (lambda x: x.a / 2, False)])
def test_fixed_steps_warn_of_a_jump_at_a_threshold_of_the_state(after, warns):
    net = dm.Network("threshold")
    x = net.units("x", 1, bias=False)
    x.dynamics, net.error = sp.Piecewise((net.parameter("p", 0.5) if warns else 0.5, x.a < 1), (after(x), True)), x.a
    executor = net.compile("euler")._executor
    with pytest.warns(dm.DynamoldWarning, match="x.d jumps") if warns else contextlib.nullcontext():
        executor.require_error(for_gradient=True)
    assert net.compile("adaptive")._executor.kernel().threshold is None
