"""Outputs against closed forms, wherever a group's activations can be read."""

import functools

import numpy as np
import pytest
import sympy as sp
from exported import assert_matches, run_in_c
from numpy.testing import assert_allclose

import dynamold as dm

TIMES, STARTS = np.array([0, 0.5, 1, 2.0]), np.array([1.0, 3.0])
PARAMS = {"k": 0.7, "volume": 4.0}
AMOUNT = np.exp(-0.7 * TIMES)[None, :, None] * STARTS
SEEN = np.where(TIMES == 1, np.nan, 0.5)[None, :, None] * np.ones(2)


def network():
    net = dm.Network("tank")
    x = net.units("x", 2, bias=False)
    x.dynamics, x.start = -net.parameter("k", 1.0) * x.a, x.parameter("first", STARTS, trainable=False)
    level = net.output("level", x.a / net.parameter("volume", 1.0))
    net.output("whole", dm.sum(x.a))
    net.output("miss", level - x.data("seen"))
    net.output("log_time", sp.log(dm.t))
    net.output("two", 2)
    return net


@functools.cache
def model():
    return network().compile(rtol=1e-10)


def test_a_run_has_the_outputs_and_those_that_are_not_finite_end_nothing():
    run = model().simulate(PARAMS, dm.Trials(times=TIMES, data={"seen": SEEN}, lengths=[4, 2]))
    assert run["x"] is run.a["x"] and "level" in run and list(run.ended) == ["samples"] * 2
    assert_allclose(run["level"][:1], AMOUNT / 4, rtol=1e-8)
    assert_allclose(run["whole"][:1], AMOUNT.sum(axis=2, keepdims=True), rtol=1e-8)
    assert_allclose(run["miss"][:1], AMOUNT / 4 - SEEN, rtol=1e-8)
    assert run["log_time"][0, 0, 0] == -np.inf
    assert_allclose(run["two"][..., 0], [[2, 2, 2, 2], [2, 2, np.nan, np.nan]])
    with pytest.raises(KeyError, match="'level'"):
        run["levels"]


def test_an_output_whose_data_is_absent_is_left_out_or_refused():
    assert "miss" not in model().simulate(PARAMS, dm.Trials(times=TIMES))
    with pytest.raises(dm.DataError, match="'miss' reads the data 'seen'"):
        model().simulate(PARAMS, dm.Trials(times=TIMES), record=["miss"])


def test_record_keeps_only_what_it_names_and_still_sees_divergence():
    run = model().simulate(PARAMS, dm.Trials(times=TIMES), record=["level"], last=True)
    assert (list(run.outputs), run.a, run.d, run.out) == (["level"], {}, {}, {})
    assert_allclose(run["level"], AMOUNT[:, -1:] / 4, rtol=1e-8)
    assert list(run.to_frame()) == ["trial", "t", "level[0]", "level[1]"]
    assert not model().simulate(PARAMS, dm.Trials(times=TIMES), record=("x",)).outputs
    with pytest.raises(dm.DivergenceError):
        model().simulate(PARAMS | {"k": -1000.0}, dm.Trials(times=TIMES), record=["two"])
    for wrong, message in (("level", "Use a list"), (["lvl"], "'level'")):
        with pytest.raises(dm.DataError, match=message):
            model().simulate(PARAMS, dm.Trials(times=TIMES), record=wrong)


def test_the_table_has_outputs_and_data_and_no_idle_out():
    table = model().simulate(PARAMS, dm.Trials(times=TIMES, data={"seen": SEEN})).to_frame()
    assert not [column for column in table if ".out" in column]
    assert_allclose(table["whole"], AMOUNT.sum(axis=2)[0], rtol=1e-8)
    assert_allclose(table["seen.data[1]"], SEEN[0, :, 1])


def test_the_table_keeps_an_out_that_is_read(xor_model, xor_trials):
    assert "h.out[0]" in xor_model.simulate(xor_model.init(0), xor_trials).to_frame()


def test_sensitivities_and_vjp():
    trials = dm.Trials(times=TIMES, data={"seen": SEEN})
    wanted = {"k": -TIMES[:, None] * AMOUNT / 4, "volume": -AMOUNT / 16}
    found, cotangent = model().sensitivities(PARAMS, trials), np.arange(8.0).reshape(1, 4, 2)
    pulled = model().vjp(PARAMS, trials, {"level": cotangent}).params
    for name, slope in wanted.items():
        assert_allclose(found["level"][name], slope, rtol=1e-7)
        assert not found["two"][name].any()
        assert_allclose(pulled[name], (cotangent * slope).sum(), rtol=1e-7)


def test_the_export_and_the_printed_equations_have_them(tmp_path):
    trials = dm.Trials(times=TIMES, data={"seen": SEEN})
    assert_matches(run_in_c(model(), PARAMS, trials, tmp_path), model().simulate(PARAMS, trials), 1e-7)
    assert "Outputs\n  level[i] = " in str(model().network.derivatives())


def test_jax_differentiates_an_output():
    jax = pytest.importorskip("jax")
    layer, trials = dm.as_jax(model()), dm.Trials(times=TIMES)
    params = {name: jax.numpy.asarray(value) for name, value in PARAMS.items()}
    slope = jax.grad(lambda params: layer(params, trials)["level"].sum())(params)["volume"]
    assert_allclose(slope, -AMOUNT.sum() / 16, rtol=1e-5)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda net, x: net.output("k", x.a), "already taken"),
        (lambda net, x: net.parameter("level", 1.0), r"already taken \(output\)"),
        (lambda net, x: net.output("speed", x.d), "x.dynamics"),
        (lambda net, x: net.output("mean", dm.over_time(x.a)), "only the error"),
        (lambda net, x: net.output("weights", net.connect("w", x, x).w), "dm.sum"),
    ],
)
def test_what_cannot_be_an_output_is_refused(declare, message):
    net = network()
    with pytest.raises(dm.DeclarationError, match=message):
        declare(net, net.groups["x"])
