"""The default solver finds stiffness for each trial, and the implicit step scales with the Jacobian's entries."""

import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from exported import run_in_c
from networks import assert_same_bits, generate_afresh, scalar_network
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import dynamold as dm
from dynamold.codegen.solvers import sparse_lu
from dynamold.runtime.execution import libraries

RATES = np.geomspace(0.1, 1e10, 12)


def tracking():
    net, y = scalar_network("y")
    y.dynamics = y.data("rate") * (net.parameter("gain", 1.0) * sp.cos(dm.t) - y.a)
    net.error, net.integrate = dm.sum(y.a), "final"
    return net


def tracked(rates, t):
    return rates * (rates * (np.cos(t) - np.exp(-t * rates)) + np.sin(t)) / (1 + rates**2)


def at_rates(rates, times=(0, 10)):
    return dm.Trials(times=times, data={"rate": np.reshape(rates, (-1, 1, 1))})


@pytest.fixture
def builds(monkeypatch):
    sources, build = [], libraries.build
    monkeypatch.setattr(libraries, "build", lambda source, *more: sources.append(source) or build(source, *more))
    return sources


def test_only_a_stiff_trial_builds_the_implicit_method_and_it_changes_no_other(builds):
    model, params = tracking().compile(), {"gain": 1.0}
    mild = model.simulate(params, at_rates(RATES[:3]))
    assert ["jacobian" in source for source in builds] == [False]
    run = model.simulate(params, at_rates(RATES), threads=2)
    assert ["jacobian" in source for source in builds] == [False, True]
    assert_array_equal(run.a["y"][:3], mild.a["y"])
    assert_allclose(run.final["y"].ravel(), tracked(RATES, 10), rtol=2e-5)
    assert run.steps.max() < 1500


@pytest.mark.parametrize("method", ["adjoint", "forward"])
def test_the_gradient_passes_through_both_kinds_of_step(method):
    model = tracking().compile()
    loss, gradient = model.loss_and_grad({"gain": 2.0}, at_rates(RATES), method)
    assert_allclose([loss / 2, gradient["gain"]], tracked(RATES, 10).mean(), rtol=2e-5)


def test_training_goes_on_when_it_meets_stiffness():
    fits = [dm.train(tracking().compile(), at_rates(RATES), dm.SGD(0.1), epochs=3, threads=n) for n in (1, 2)]
    assert fits[0].params["gain"] == pytest.approx(1 - 0.3 * tracked(RATES, 10).mean(), rel=1e-5)
    assert_same_bits(*(fit.params for fit in fits))


def test_implicit_steps_pass_over_samples_and_are_right_between():
    times = np.linspace(0, 10, 5001)
    run = tracking().compile().simulate({"gain": 1.0}, at_rates(RATES[5:], times))
    assert_allclose(run.a["y"][..., 0], tracked(RATES[5:, None], times), atol=2e-5)
    assert run.steps.max() < 1000


def test_a_failed_build_of_the_implicit_method_is_reported(monkeypatch):
    model = tracking().compile()
    model.simulate({"gain": 1.0}, at_rates(RATES[:3]))

    def fail(*_):
        raise dm.BuildError("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(dm.BuildError, match="disk"):
        patch.setattr(libraries, "build", fail)
        model.simulate({"gain": 1.0}, at_rates(RATES))
    assert_allclose(model.simulate({"gain": 1.0}, at_rates(RATES)).final["y"].ravel(), tracked(RATES, 10), rtol=2e-5)


def test_factors_that_are_too_large_are_named(monkeypatch):
    generate_afresh(monkeypatch)
    monkeypatch.setattr(sparse_lu, "MOST_ENTRIES", -1)
    with pytest.raises(dm.DeclarationError, match=r"factors would have over.*solver='adaptive'"):
        tracking().compile("stiff")
    model = tracking().compile()
    assert model.simulate({"gain": 1.0}, at_rates([3e3] * 2)).final["y"][0] == pytest.approx(tracked(3e3, 10), 1e-5)
    with pytest.raises(dm.DivergenceError, match=r"in trial 1 at t = .*stiff.*factors"):
        model.simulate({"gain": 1.0}, at_rates([1, 1e9]))


def test_a_relaxation_oscillator():
    net, x, v = scalar_network("x v")
    x.dynamics, v.dynamics, x.start = v.a, 1000 * (1 - x.a**2) * v.a - x.a, 2
    times = np.linspace(0, 3000, 31)
    run = net.compile().simulate({}, dm.Trials(times=times))
    rates = lambda _, a: [a[1], 1000 * (1 - a[0] ** 2) * a[1] - a[0]]  # noqa: E731
    wanted = solve_ivp(rates, (0, 3000), [2, 0], "LSODA", times, rtol=1e-10, atol=1e-13)
    assert_allclose(run.a["x"].ravel(), wanted.y[0], rtol=2e-3)
    assert run.steps[0] < 5000


def rod(n, wiring):
    net, beside = dm.Network("rod"), scipy.sparse.eye_array(n, k=1) + scipy.sparse.eye_array(n, k=-1)
    h = net.units("h", n, output=dm.identity, bias=False)
    ties = {"tie": np.where(beside.toarray(), 0, -1)} if wiring == "tie" else {}
    net.connect("w", h, h, init=1.0, **ties or {"mask": beside if wiring == "sparse" else beside.toarray()})
    h.dynamics = 1000 * (h.net - 2 * h.a) - net.parameter("drain", 1.0) * dm.sum(h.a) / n
    net.error, net.integrate = dm.sum(h.a), "final"
    return net.compile("stiff"), 1000 * (beside - 2 * scipy.sparse.eye_array(n))


@pytest.mark.parametrize(("n", "wiring"), [(20, "dense"), (300, "dense"), (300, "tie"), (20_000, "sparse")])
def test_the_factors_of_a_rod_with_a_common_drain_are_linear_in_its_length(n, wiring):
    assert len(rod(n, wiring)[0]._executor.kernel().tables["lu_columns"]) < 12 * n


def test_a_rod_with_a_common_drain_and_its_gradient():
    (model, matrix), start = rod(60, "sparse"), np.random.default_rng(0).uniform(size=60)

    def total(drain):
        return (expm(0.5 * (matrix.toarray() - drain / 60)) @ start).sum()

    loss, gradient = model.loss_and_grad(model.init(0), dm.Trials(times=[0, 0.5], start={"h": start[None]}))
    assert_allclose([loss, gradient["drain"]], [total(1), (total(1.0001) - total(0.9999)) / 2e-4], rtol=2e-5)


def test_an_exported_run_turns_implicit_after_its_first_call(tmp_path):
    net, y = scalar_network("y")
    y.dynamics = net.inputs("rate", 1).a * (sp.cos(dm.t) - y.a)
    trials = dm.Trials(times=np.arange(4.0), data={"rate": np.reshape([1, 1e7, 1e7, 1e7], (1, 4, 1))})
    exported = run_in_c(net.compile(), {}, trials, tmp_path)
    assert not exported["status"].any()
    assert exported["a_y"].ravel()[2:] == pytest.approx(np.cos([2, 3]), rel=1e-4)
