"""dm.as_jax against the same network written in JAX. What both libraries' layers share is tested here."""

import functools
import gc
import subprocess
import sys

import numpy as np
import pytest
from layered import DT, MASK, SAMPLES, SIGNS, TRIALS, any_loss, by_hand, driven, layered, normal, of_subjects, wired

import dynamold as dm

jax = pytest.importorskip("jax", reason="JAX is not installed: pip install 'dynamold[jax]'")
jnp = jax.numpy


@pytest.fixture(autouse=True)
def x64():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.fixture
def f():
    return dm.as_jax(layered())


@pytest.fixture
def params():
    return layered().init(0)


def close(got, want, tolerance=1e-11):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance, strict=True), got, want)


@pytest.mark.parametrize(
    ("dtype", "wide", "batch"),
    [
        *(("float64", True, batch) for batch in (1, TRIALS, SAMPLES)),
        *((dtype, False, TRIALS) for dtype in ("float32", "float64")),
        *(pytest.param(t, False, n, marks=pytest.mark.soak) for t in ("float32", "float64") for n in (1, SAMPLES)),
    ],
)
def test_an_encoder_and_a_loss_get_the_gradients_of_plain_jax(dtype, wide, batch):
    jax.config.update("jax_enable_x64", wide)
    f, raw = dm.as_jax(layered(dtype)), normal(batch, SAMPLES, 4)

    def slopes(run):
        def loss(params, encoder, start):
            return any_loss(jnp, run(params, jnp.tanh(raw @ encoder), start))

        return jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(f.model.init(0), normal(4, 2), normal(batch, 3))

    ours = slopes(lambda p, x, a: f(p, driven(), data={"x": x}, start={"h": a}, noise=False))
    close(ours, slopes(lambda *arguments: by_hand(jnp, *arguments)), 1e-11 if wide else 1e-4)


@pytest.mark.parametrize("x", [normal(TRIALS, SAMPLES, 2), normal(TRIALS, 2), normal(1, SAMPLES, 2)])
def test_check_grads_with_noise_and_shared_arrays(f, params, x):
    from jax.test_util import check_grads

    del params["training"]
    trials = driven(lengths=[6, 2, 4])

    def run(params, x, start):
        return f(params, trials, {"x": x}, {"h": start}, seed=5)

    check_grads(run, (params, x, normal(1, 3)), order=1, modes=["rev"], eps=1e-6)


def test_ties_sparse_masks_rows_and_states_on_connections():
    from jax.test_util import check_grads

    params = wired().init(0, of_subjects("ann", "bo", "ann"))
    f, trials = dm.as_jax(wired(), labels=params), of_subjects("bo", "bo", "ann")[[2, 0]]
    start = {"trace": normal(2, 3, 2)}

    @jax.jit
    def run(params, start):
        return f(params, trials, start=start)

    close(run(params, start), dict(wired().simulate(params, trials.replace(start=start)).a))
    plain = jax.tree.map(jnp.asarray, params)
    check_grads(run, (plain, start), order=1, modes=["rev"], eps=1e-6)
    assert (f.project(plain | {"leak": -plain["leak"]})["leak"] == np.full((2, 3), 0.1)).all()
    with pytest.raises(dm.DataError, match="labels=params"):
        dm.as_jax(wired())(plain, trials)
    with pytest.raises(dm.DataError, match="made for the rows"):
        f(plain | {"leak": jnp.ones((3, 3))}, trials)


def test_each_gradient_has_the_dtype_of_its_array(params):
    f, x = dm.as_jax(layered("float32")), normal(TRIALS, SAMPLES, 2).astype(jnp.bfloat16)
    assert f(params, driven())["h"].dtype == np.float32
    by_params, by_x = jax.grad(lambda p, x: f(p, driven(), {"x": x})["h"].sum(), (0, 1))(params, jnp.asarray(x))
    assert (by_params["w"].dtype, by_x.dtype) == (np.float64, jnp.bfloat16)


def test_float64_that_holds_for_this_thread_alone(f, params):
    jax.config.update("jax_enable_x64", False)
    trials, x = dm.Trials(dt=0.01, samples=200), normal(500, 200, 2)  # large enough for JAX to use another thread
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        found = jax.jit(lambda x: f(params, trials, {"x": jnp.negative(x)})["h"])(x)
        np.testing.assert_array_equal(
            found, f.model.simulate(params, trials.replace(data={"x": -x}, count=500), seed=0).a["h"]
        )


def test_vmap_over_parameters_and_keys(f):
    def loss(params, key):
        return any_loss(jnp, f(params, driven(), seed=key))

    def stacked(trees):
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)

    members, keys = [f.model.init(seed) for seed in range(2)], jax.random.split(jax.random.key(0))
    each = stacked([jax.grad(loss)(*pair) for pair in zip(members, keys, strict=True)])
    close(jax.jit(jax.vmap(jax.grad(loss)))(stacked(members), keys), each)
    close(jax.grad(lambda p: jax.vmap(loss)(p, keys).sum())(stacked(members)), each)


def test_seeds(f, params):
    def run(seed):
        return f(params, driven(), seed=seed)["h"]

    for seed in (0, 7, 2**62 + 2**31 + 1):
        for way in (run, jax.jit(run)):
            np.testing.assert_array_equal(way(seed), f.model.simulate(params, driven(), seed=seed).a["h"])
    np.testing.assert_array_equal(run(jax.random.key(1)), run(jax.random.PRNGKey(1)))
    assert not np.allclose(run(jax.random.key(1)), run(jax.random.key(2)))
    for bad in (-1, 0.5, None, jnp.ones(()), jax.random.split(jax.random.key(0))):
        with pytest.raises(dm.DataError, match="seed"):
            run(bad)


@pytest.mark.parametrize("ending", [{"lengths": [6, 2, 4]}, {"end": dm.End(time=2.5 * DT)}])
def test_past_the_end_is_zero_and_its_cotangent_is_ignored(f, params, ending):
    trials, x = driven(**ending), normal(TRIALS, SAMPLES, 2)
    inside = (np.arange(SAMPLES) < f.model.simulate(params, trials, seed=0).lengths[:, None])[..., None]
    assert not inside.all()
    ours, pull = jax.vjp(jax.jit(lambda p, x: f(p, trials, {"x": x}, noise=False)["type"]), params, x)
    want, by_jax = jax.vjp(lambda p, x: by_hand(jnp, p, x, jnp.zeros((TRIALS, 3)))["type"] * inside, params, x)
    close(ours, want)
    close(pull(jnp.where(inside, want, np.nan)), by_jax(want))


def test_nan_padding_that_would_reach_an_encoder_is_reported(f, params):
    trials, raw = driven(lengths=[6, 2, 4]), normal(TRIALS, SAMPLES, 2)
    raw[1, 2:] = np.nan
    assert np.isfinite(jax.grad(lambda p: f(p, trials, {"x": raw})["h"].sum())(params)["u"]).all()
    with pytest.warns(dm.DynamoldWarning, match="Pad short trials with 0"):
        jax.grad(lambda gain: f(params, trials, {"x": gain * raw})["h"].sum())(1.0)


def test_the_batch_follows_the_arrays_where_the_trials_allow(f, params):
    assert f(params, driven(labels=list("abc")), {"x": normal(5, 2)})["h"].shape == (5, SAMPLES, 3)
    assert len(f(params, driven(), start={"h": normal(1, 3)})["h"]) == TRIALS
    assert len(f(params, dm.Trials(dt=DT, samples=2, count=4), {"x": normal(1, 2)})["h"]) == 4
    for fixed in ({"lengths": [6, 2, 4]}, {"start": {"h": normal(TRIALS, 3)}}):
        with pytest.raises(dm.DataError, match=r"batch of 5, and the trials have 3.*trials\[rows\]"):
            f(params, driven(**fixed), {"x": normal(5, 2)})


def test_training_keeps_every_constraint(f, params):
    trials = driven()

    @jax.jit
    def step(params, key):
        loss, slopes = jax.value_and_grad(lambda p: ((f(p, trials, seed=key)["h"] - 2) ** 2).mean())(params)
        return f.project(jax.tree.map(lambda p, slope: p - 0.3 * slope, params, slopes)), loss

    losses = []
    for key in jax.random.split(jax.random.key(0), 60):
        params, loss = step(params, key)
        losses.append(loss)
    assert losses[-1] < losses[0] / 2
    assert (params["u"] * SIGNS).min() == 0 and params["tau"].min() == 0.5 and params["training"] == 1
    assert (params["w"] == params["w"].T).all() and not params["w"][MASK == 0].any()
    assert dm.train(
        f.model, driven(data={"x": [[0, 1]], "target": [[0, 1]]}, samples=3), dm.Adam(0.01), params=params, epochs=1
    ).epochs


def test_leaving_the_bounds_is_reported_at_the_users_line(f, params):
    with pytest.warns(dm.DynamoldWarning, match="'u' has left its bounds or sign") as caught:
        f(params | {"u": -params["u"]}, driven())
    assert caught[0].filename == __file__


@pytest.mark.parametrize("leak", [-1e200, np.nan])
@pytest.mark.parametrize("compiled", [lambda f: f, jax.jit])
def test_a_run_that_fails_is_nan_and_the_next_is_not(f, params, leak, compiled):
    def total(leak):
        return f(params | {"training": leak}, driven())["h"][:, -1].sum()

    run = compiled(jax.value_and_grad(total))
    before = run(0.5)
    assert np.isnan(run(leak)).all() and np.isfinite(before).all()
    close(run(0.5), before, 0)


def test_a_jitted_program_calls_no_python_and_outlives_the_layer(params):
    def total(f, leak):
        return f(params | {"training": leak}, driven())["h"].sum()

    slope = jax.grad(functools.partial(total, dm.as_jax(layered().network.compile("euler"))))
    lowered, expected = jax.jit(slope).lower(0.5), slope(0.5)
    assert "callback" not in lowered.as_text()
    program = lowered.compile()
    del slope, lowered
    jax.clear_caches()
    gc.collect()
    close(program(0.5), expected)


def test_nuts_samples_a_model_that_often_blows_up():
    numpyro = pytest.importorskip("numpyro", reason="NumPyro is not installed: pip install 'dynamold[dev]'")
    net = dm.Network("explosive")
    x = net.state("x", start=1)
    x.dynamics = net.parameter("k", 0.5) * x**2
    times, layer = np.linspace(0, 1, 11), dm.as_jax(net.compile())
    trials, exact = dm.Trials(times=times), 1 / (1 - 0.9 * times)

    def posterior():
        run = layer({"k": numpyro.sample("k", numpyro.distributions.Normal(0, 2))}, trials)
        numpyro.factor("misfit", -((run["x"].ravel() - exact) ** 2).sum() / 2)

    chain = numpyro.infer.MCMC(numpyro.infer.NUTS(posterior), num_warmup=200, num_samples=400, progress_bar=False)
    chain.run(jax.random.key(0))
    assert np.median(chain.get_samples()["k"]) == pytest.approx(0.9, abs=0.01)


def test_other_derivatives_are_refused(f, params):
    def loss(gain):
        return f(params | {"u": gain * params["u"]}, driven())["h"].sum()

    for second in (jax.grad(jax.grad(loss)), jax.hessian(loss), jax.grad(jax.jit(jax.grad(loss)))):
        with pytest.raises(dm.DynamoldError, match="second derivative"):
            second(1.0)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(loss, (1.0,), (1.0,))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"data": {"xx": normal(1, 2)}}, "'xx', which the model lacks"),
        ({"data": {"x": normal(1, 5)}}, "2 unit"),
        ({"data": {"x": normal(2)}}, "6 samples.*but 2"),
        ({"data": {"x": "text"}}, "real numbers"),
        ({"data": normal(1, 2)}, "Use a dict"),
        ({"start": {"x": normal(1, 2)}}, "not a state variable"),
        ({"params": {"w": normal(3, 3)}}, "params lacks"),
        ({"params": None}, "Use a dict"),
        ({"trials": normal(1, 2)}, "Use dm.Trials"),
    ],
)
def test_bad_arguments_are_refused_while_tracing(f, params, arguments, message):
    with pytest.raises(dm.DataError, match=message):
        jax.jit(lambda: f(**{"params": params, "trials": driven()} | arguments)).trace()


def test_neither_library_is_needed_until_it_is_used():
    program = """
import sys
sys.modules.update(jax=None, torch=None)
from dynamold import *
for name, call in (("jax", lambda: as_jax(None)), ("torch", lambda: as_torch(None, {}))):
    try:
        call()
    except DynamoldError as error:
        print(error)
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "dynamold[jax]" in said and "dynamold[torch]" in said
