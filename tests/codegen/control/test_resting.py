"""Steady states, before a trial and at infinite time, against closed forms."""

import numpy as np
import pytest
import sympy as sp
from networks import assert_same_bits
from numpy.testing import assert_allclose

import dynamold as dm
from dynamold.runtime import resources

PARAMS = {"on": 2.0, "off": 0.5, "total": 3.0, "leak": 0.0}


@pytest.fixture(scope="module")
def model():
    """A reversible pair with a conserved total, and a precursor that ends in either of two products."""
    net = dm.Network("binding")
    on, off, total, leak = (net.parameter(name, value, name != "leak") for name, value in PARAMS.items())
    free, bound, source, left = net.state("free", total), net.state("bound"), net.state("source", 1), net.state("left")
    flux = on * net.inputs("dose", 1) * free - off * bound
    free.dynamics, bound.dynamics = -flux + leak * sp.Piecewise((1, dm.t > 500), (0, True)) * (9 - free), flux
    source.dynamics, left.dynamics = -(on + off) * source, on * source
    net.observe("y", dm.Normal(bound + left, 1))
    return net.compile()


def expected(on, off, total, before, dose, t, bound=None):
    """y at the time t, after rest under the dose `before`."""
    first = total * on * before / (on * before + off)
    total, first = (total, first) if bound is None else (total - first + bound, bound)
    last = total * on * dose / (on * dose + off)
    return last + (first - last) * sp.exp(-(on * dose + off) * t) + on / (on + off)


def trials_and_formulas():
    symbols, times = sp.symbols("on off total"), [0.5, 2, np.inf, np.inf]
    cases = [(1.0, 4.0, None), (0.01, 1e3, None), (1e3, 0.0, None), (2.0, 1.0, 0.25), (0.0, 1.0, None)]
    before, dose, bound = np.array(cases, float).T[:, :, None]
    data = {"dose": dose, "y": np.ones((5, 4, 1))}
    trials = dm.Trials(times=times, t0=0, data=data, equilibrate={"dose": before}, start={"bound": bound})
    late = [min(t, 1e9) for t in times]
    rows = [[expected(*symbols, first, then, t, own) for t in late] for first, then, own in cases]
    return trials, symbols, sp.Matrix(rows)


def test_a_trial_begins_and_ends_at_rest(model):
    trials, symbols, formulas = trials_and_formulas()
    run = model.simulate(PARAMS, trials)
    assert_allclose(run["y"][..., 0], sp.lambdify(symbols, formulas)(2, 0.5, 3), rtol=1e-5)
    assert_allclose(run["free"][:3] + run["bound"][:3], 3, rtol=1e-9)
    assert run.t[-1] == np.inf


@pytest.mark.parametrize("method", ["adjoint", pytest.param("forward", marks=pytest.mark.soak)])
def test_the_gradient_passes_through_conserved_totals_and_branches(model, method):
    trials, symbols, formulas = trials_and_formulas()
    loss = sum((y - 1) ** 2 for y in formulas) / 2
    gradient = model.loss_and_grad(PARAMS, trials, method)[1]
    wanted = sp.lambdify(symbols, [loss.diff(each) for each in symbols])(2, 0.5, 3)
    assert_allclose([gradient[each.name] for each in symbols], wanted, rtol=1e-5)
    assert_same_bits(gradient, model.loss_and_grad(PARAMS, trials, method, memory=1e-3)[1])


def test_the_steps_between_two_samples_keep_to_the_memory_budget(model, monkeypatch):
    monkeypatch.setattr(resources, "available", lambda: 10_000_000 * 2 * resources.threads(None))
    dawdling = model.network.compile(max_step=1e-4)  # its steps would take about 100 MB
    trials = dm.Trials(times=[4], t0=0, data={"dose": [[[0.1]]] * 5, "y": np.ones((5, 1, 1))})
    with pytest.raises(dm.DivergenceError, match="lower memory="):
        dawdling.loss_and_grad(PARAMS, trials)
    found, wanted = dawdling.loss_and_grad(PARAMS, trials, memory=2)[1], model.loss_and_grad(PARAMS, trials)[1]
    assert_allclose(list(found.values()), list(wanted.values()), rtol=1e-5)


def test_a_start_that_is_at_rest_already_has_the_slopes_of_the_steady_state(model):
    trials = dm.Trials(times=[np.inf], data={"dose": 1, "y": 0}, start={"free": 0.6, "bound": 2.4, "source": 0})
    assert model.loss_and_grad(PARAMS, trials)[1]["on"] == pytest.approx(2.4 * 3 * 0.5 / 2.5**2, rel=1e-5)


@pytest.mark.parametrize("speed", [1e-9, 1e9])
def test_the_time_scale_does_not_matter(model, speed):
    params = PARAMS | {"on": 2 * speed, "off": 0.5 * speed}
    trials = dm.Trials(times=[0], data={"dose": 1}, equilibrate={})
    assert model.simulate(params, trials)["y"].item() == pytest.approx(2.4 + 0.8, rel=1e-5)


def test_each_trial_has_its_own_choice_and_the_bits_that_it_has_alone(model):
    times = [[0, 1, np.inf], [0, 1, 2], [0, np.inf, np.nan]]
    before, lengths = [[np.nan], [1.0], [np.nan]], [3, 3, 2]
    trials = dm.Trials(times=times, lengths=lengths, data={"dose": 2}, equilibrate={"dose": before})
    bound = model.simulate(PARAMS, trials)["bound"][..., 0]
    assert_allclose([bound[0, 0], bound[0, 2], bound[1, 0], bound[2, 1]], [0, 8 / 3, 2.4, 8 / 3], rtol=1e-5)
    for at in range(3):
        np.testing.assert_array_equal(model.simulate(PARAMS, trials[at])["bound"][0, :, 0], bound[at])


def test_trials_of_the_same_shape_do_not_inherit_which_ones_are_equilibrated(model):
    for before, wanted in (([np.nan, 1], [0, 2.4]), ([1, 1], [2.4, 2.4]), ([1, np.nan], [2.4, 0])):
        trials = dm.Trials(times=[0], data={"dose": 2}, equilibrate={"dose": np.c_[before]})
        assert_allclose(model.simulate(PARAMS, trials)["bound"].ravel(), wanted, rtol=1e-5)


def test_rest_does_not_come_before_a_late_switch(model):
    run = model.simulate(PARAMS | {"leak": 1.0}, dm.Trials(times=[np.inf], data={"dose": 1}))
    assert run["free"].item() == pytest.approx(9, rel=1e-5)


def test_a_state_that_never_settles_is_an_error(model):
    trials = dm.Trials(times=[1, np.inf], data={"dose": [[1], [0]], "y": 0}, count=2)
    with pytest.raises(dm.UnsettledError, match="no steady state in trial 0") as caught:
        model.loss(PARAMS | {"off": 0.0, "leak": 1.0}, trials)  # the bound form grows for ever
    assert caught.value.trials == (0,)


@pytest.mark.soak
def test_a_slope_that_grows_for_ever_is_an_error_and_not_a_drifted_state():
    net = dm.Network("pair")
    x, y, leak = net.state("x", 0.6), net.state("y", 2.4), net.parameter("leak", 0.0)
    x.dynamics, y.dynamics, net.error = y / 2 - 2 * x + leak, 2 * x - y / 2, y**2
    with pytest.raises(dm.UnsettledError, match="slope"):
        net.compile().loss_and_grad({"leak": 0.0}, dm.Trials(times=[np.inf]))


@pytest.mark.soak
def test_an_oscillation_is_an_error():
    net = dm.Network("spring")
    x, v = net.state("x", 1), net.state("v")
    x.dynamics, v.dynamics = v, (1 - x**2) * v - x
    with pytest.raises(dm.UnsettledError):
        net.compile().simulate({}, dm.Trials(times=[0], equilibrate={}))


@pytest.mark.soak
def test_vjp_gives_the_slopes_of_the_data_and_of_the_overriding_start(model):
    def total(dose, bound):
        start = {"bound": [[bound], [np.nan]]}
        trials = dm.Trials(times=[0, 1], data={"dose": dose}, start=start, equilibrate={"dose": 3}, count=2)
        return model.simulate(PARAMS, trials)["y"].sum(), trials

    found = model.vjp(PARAMS, total(1, 0.5)[1], {"y": np.ones((2, 2, 1))})
    assert found.data["dose"].item() == pytest.approx((total(1.001, 0.5)[0] - total(0.999, 0.5)[0]) / 0.002, rel=1e-3)
    assert_allclose(found.start["bound"].ravel(), [total(1, 1.5)[0] - total(1, 0.5)[0], 0], rtol=1e-5)


def test_a_fit_with_steady_states_is_saved_whole(model, tmp_path):
    trials = trials_and_formulas()[0]
    dm.train(model, trials, dm.Adam(), 1, params=PARAMS).save(tmp_path / "fit")
    loaded = dm.load(tmp_path / "fit").trials
    assert model.loss(PARAMS, loaded) == model.loss(PARAMS, trials)
    np.testing.assert_array_equal(loaded[1:3].equilibrate["dose"], [[0.01], [1e3]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"equilibrate": {"does": 1}}, "not a data array.*Did you mean 'dose'"),
        ({"equilibrate": {"dose": [[1, 2]]}}, "1 unit"),
        ({"equilibrate": {"dose": np.inf}}, "finite"),
        ({"equilibrate": {"dose": 1, "y": np.nan}}, "NaN in trial 0, and some are not"),
        ({"equilibrate": {"dose": np.nan}, "start": {"free": np.nan}}, "not equilibrated"),
        ({"equilibrate": {}, "end": dm.End(time=1)}, "end="),
        ({"times": [np.inf, 1]}, "sample 1 of trial 0"),
        ({"times": [-np.inf, 1]}, "sample 0 of trial 0"),
    ],
)
def test_bad_trials_are_named(model, arguments, message):
    with pytest.raises(dm.DataError, match=message):
        model.simulate(PARAMS, dm.Trials(**{"times": [0, 1], "data": {"dose": 1, "y": 0}} | arguments))


def test_fixed_steps_are_refused(xor_model, xor_trials):
    with pytest.raises(dm.DataError, match="solver='auto'"):
        xor_model.simulate(xor_model.init(0), xor_trials.replace(equilibrate={}))
