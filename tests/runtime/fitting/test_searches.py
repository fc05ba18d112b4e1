"""dm.LBFGS and dm.LevenbergMarquardt, against SciPy on closed forms."""

import dataclasses

import numpy as np
import pytest
import sympy as sp
from fitting.measurements import SEEN, TIGHT, TIMES, TRIALS, curve, rise, rise_network, scipy_rise
from networks import assert_same_bits
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares

import dynamold as dm

both = pytest.mark.parametrize("optimizer", [dm.LBFGS(), dm.LevenbergMarquardt()], ids=lambda x: type(x).__name__)


def found(fit):
    return [fit.params["rate"], fit.params["top"]]


@both
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-6), ("float32", 2e-3)])
def test_the_optimum_is_scipys(optimizer, dtype, rtol):
    fit, expected = dm.train(rise(dtype=dtype), TRIALS, optimizer), scipy_rise()
    assert fit.status == "converged"
    assert len(fit.losses) == fit.epochs + 1 < 40
    assert (np.diff(fit.losses) <= 0).all()
    assert_allclose([*found(fit), fit.losses[-1]], [*expected.x, expected.cost], rtol=rtol)


def test_forward_sensitivities_serve_too():
    assert_allclose(found(dm.train(rise(), TRIALS, dm.LBFGS(), method="forward")), scipy_rise().x, rtol=1e-6)


@both
def test_a_bound_is_met_exactly(optimizer):
    fit = dm.train(rise(top=2.7), TRIALS, optimizer)
    assert (fit.status, fit.params["top"]) == ("converged", 2.7)
    assert_allclose(found(fit), scipy_rise(bounds=(0, [np.inf, 2.7])).x, rtol=1e-6)


@both
def test_a_parameter_that_is_left_alone_keeps_its_bits(optimizer):
    fit = dm.train(rise(), TRIALS, optimizer, params={"rate": 0.7, "top": 1.0}, only="top")
    shape = curve(0.7, 1)
    assert fit.params["rate"] == 0.7
    assert_allclose(fit.params["top"], shape @ SEEN / (shape @ shape), rtol=1e-7)


@both
@pytest.mark.parametrize("subjects", [3, 210])  # the normal equations are dense, and then sparse
def test_rows_by_subject(optimizer, subjects):
    rng = np.random.default_rng(1)
    who = rng.permutation(np.arange(subjects + 2) % subjects)
    seen = curve(0.8, rng.uniform(1, 3, subjects)[who, None]) + rng.normal(0, 0.1, (len(who), len(TIMES)))
    fit = dm.train(
        rise(by="subject"), dm.Trials(times=TIMES, data={"seen": seen[..., None]}, by={"subject": who}), optimizer
    )

    def tops(rate):
        shape = curve(rate, 1)
        return np.bincount(who, seen @ shape) / np.bincount(who) / (shape @ shape)

    (rate,) = least_squares(lambda x: (curve(x, tops(x)[who, None]) - seen).ravel(), [1], "3-point", **TIGHT).x
    assert_allclose(np.append(*found(fit)), [rate, *tops(rate)], rtol=1e-5)


@both
def test_many_starts_have_the_bits_of_one(optimizer):
    fits = dm.train_many(rise(), TRIALS, optimizer, seeds=range(19), threads=2)
    assert {fit.status for fit in fits} == {"converged"}
    for seed in (0, 11, 18):
        alone = dm.train(rise(), TRIALS, optimizer, seed=seed, threads=1)
        assert_same_bits(fits[seed].params, alone.params)
        assert_array_equal(fits[seed].losses, alone.losses)


@both
def test_a_start_that_fails_stops_no_other(optimizer):
    with pytest.warns(dm.DynamoldWarning, match="1 of 2 fits diverged.*epoch 0"):
        fits = dm.train_many(rise(), TRIALS, optimizer, params=[{"rate": 1e6, "top": 1}, {"rate": 1, "top": 1}])
    assert [fit.status for fit in fits] == ["diverged", "converged"]


@both
def test_an_interrupted_run_resumes_with_the_same_bits(optimizer, tmp_path):
    def interrupt(fit):
        if fit.epochs == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        dm.train(rise(), TRIALS, optimizer, callback=interrupt, checkpoint=tmp_path / "fit", progress=True)
    assert (caught.value.fit.status, caught.value.fit.epochs) == ("interrupted", 3)
    unbroken = dm.train(rise(), TRIALS, optimizer)
    for _ in range(2):  # the second time, it has converged already
        fit = dm.train(rise(), TRIALS, checkpoint=tmp_path / "fit", resume=True)
        assert (fit.status, fit.epochs, fit.optimizer) == ("converged", unbroken.epochs, optimizer)
        assert_same_bits(fit.params, unbroken.params)
        assert_array_equal(fit.losses, unbroken.losses)


@both
def test_stopping_and_held_out_trials(optimizer):
    short = dm.train(rise(), TRIALS, optimizer, epochs=2)
    assert (short.status, len(short.losses)) == ("finished", 2)
    met = dm.train(rise(), TRIALS, optimizer, until=1.0)
    assert met.status == "met"
    assert rise().loss(met.params, TRIALS) <= 1 < met.losses[-1]
    held = dm.train(rise(), TRIALS, optimizer, validation=TRIALS, every=100)
    assert (held.status, list(held.validation)) == ("converged", [0, held.epochs])
    assert_allclose(found(held), scipy_rise().x, rtol=1e-6)


@both
def test_held_out_trials_choose_the_point_only_with_patience(optimizer):
    early = dm.train(rise(), TRIALS, optimizer, epochs=2)
    held_out = TRIALS.replace(data={"seen": rise().simulate(early.params, TRIALS).a["y"]})
    watched = dm.train(rise(), TRIALS, optimizer, validation=held_out)
    assert min(watched.validation, key=watched.validation.get) == 2
    assert_same_bits(watched.params, dm.train(rise(), TRIALS, optimizer).params)
    assert_same_bits(dm.train(rise(), TRIALS, optimizer, validation=held_out, patience=3).params, early.params)
    table = dm.sweep(rise(), TRIALS, optimizer, validation=held_out, vary={"patience": [None, 3]}).table
    assert list(table["validation_loss"]) == [watched.validation[watched.epochs], watched.validation[2]]


@pytest.fixture(scope="module")
def root():
    """Its first full step leaves the root's domain."""
    net = dm.Network("root")
    y = net.units("y", 1, output=dm.identity, bias=False)
    y.dynamics = sp.sqrt(net.parameter("p", 9.0) - 1)
    net.error = dm.errors.position(y, y.data("slope") * dm.t)
    return net.compile("euler")


@both
def test_a_point_that_cannot_be_solved_is_a_rejected_step(optimizer, root):
    fit = dm.train(root, dm.Trials(dt=1, samples=3, data={"slope": [[0.1]]}), optimizer)
    assert fit.status == "converged"
    assert_allclose(fit.params["p"], 1.01, rtol=1e-8)


@both
def test_the_edge_of_the_domain_is_not_called_convergence(optimizer, root):
    with pytest.raises(dm.DivergenceError, match="edge of the region") as caught:
        dm.train(root, dm.Trials(dt=1, samples=3, data={"slope": [[-1]]}), optimizer)
    assert_allclose(caught.value.fit.params["p"], 1)


@both
@pytest.mark.parametrize(
    "setting", [{"batch": 1}, {"window": 2}, {"method": "equilibrium"}, {"trials": lambda rng: TRIALS}]
)
def test_settings_without_a_meaning_are_refused(optimizer, setting):
    with pytest.raises(dm.DataError, match="cannot take"):
        dm.train(rise(), optimizer=optimizer, **{"trials": TRIALS} | setting)


@both
def test_noise_is_refused(optimizer):
    net = rise_network()
    net.groups["y"].noise = 0.1
    with pytest.raises(dm.DeclarationError, match="has noise"):
        dm.train(net.compile("euler"), TRIALS, optimizer)


def test_a_sweep_finds_its_converged_runs_again(tmp_path):
    settings = {
        "seeds": range(2),
        "vary": {"optimizer": [dm.LBFGS(history=5), dm.LevenbergMarquardt()]},
        "out": tmp_path,
    }
    first, again = (dm.sweep(rise(), TRIALS, **settings) for _ in range(2))
    assert (first.reused, again.reused) == (0, 4)
    assert set(again.table["optimizer"]) == {"LBFGS(history=5)", "LevenbergMarquardt()"}
    assert_allclose(again.table["loss"], scipy_rise().cost, rtol=1e-6)


@both
def test_a_damaged_state_is_refused_or_recovered_from(optimizer):
    part = dm.train(rise(), TRIALS, optimizer, epochs=2)

    def resumed(search):
        damaged = dataclasses.replace(part, _progress=dataclasses.replace(part._progress, search=search))
        return dm.train(rise(), TRIALS, epochs=100, resume=damaged)

    saved, size = part._progress.search, len(part._progress.state)
    for search in (None, saved[:-1], saved[:1]):
        with pytest.raises(dm.DataError, match="optimiser is damaged"):
            resumed(search)
    assert_allclose(found(resumed(np.append(saved[:size], -saved[size:]))), scipy_rise().x, rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_lbfgs_does_not_stall_on_a_parameter_of_another_size_than_its_init(unit):
    trials = TRIALS.replace(data={"seen": unit * SEEN[None, :, None]})
    fit = dm.train(rise(), trials, dm.LBFGS(), params={"rate": 2.0, "top": unit})
    assert fit.status == "converged"
    assert_allclose(found(fit), scipy_rise().x * [1, unit], rtol=1e-5)
