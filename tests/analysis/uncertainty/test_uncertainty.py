"""Standard errors, profiles and bands, against SciPy and closed forms."""

import functools
import pickle
import runpy

import numpy as np
import pytest
import sympy as sp
from fitting.measurements import SEEN, TIMES, TRIALS, curve, lorenz, rise, rise_network, scipy_rise
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from project import ROOT
from scipy import stats
from scipy.optimize import brentq, curve_fit, least_squares, minimize_scalar
from scipy.special import wrightomega

import dynamold as dm
from dynamold.analysis import plots, uncertainty

LM = dm.LevenbergMarquardt()


@functools.cache
def fitted():
    return dm.train(rise(), TRIALS, LM)


def edited(edit):
    net = rise_network()
    edit(net, net.groups["y"])
    return net.compile(solver="rk4", substeps=20)


def scipy_covariance(times=TIMES, seen=SEEN):
    return curve_fit(
        lambda t, *x: curve(*x, t), times, seen, [1, 1], method="trf", jac="3-point", xtol=1e-14, ftol=1e-14
    )[1]


def test_the_covariance_is_scipys_over_what_is_not_missing():
    kept = np.arange(len(TIMES)) % 4 != 1
    trials = TRIALS.replace(data={"seen": np.where(kept, SEEN, np.nan)[None, :, None]})
    found, expected = uncertainty(dm.train(rise(), trials, LM)), scipy_covariance(TIMES[kept], SEEN[kept])
    errors = np.sqrt(expected.diagonal())
    assert (found.degrees_of_freedom, found.unidentifiable, found.notes) == (kept.sum() - 2, (), ())
    assert_allclose(found.covariance, expected, rtol=1e-5)
    assert_allclose(found.correlations, expected / np.outer(errors, errors), rtol=1e-5)
    assert_allclose([found.errors["rate"], found.errors["top"]], errors, rtol=1e-5)
    assert f"{found.errors['top']:.5g}" in repr(found).splitlines()[-1]


def test_a_weight_of_zero_is_no_measurement_and_a_mean_changes_nothing():
    def edit(net, y):
        net.error, net.integrate = dm.sum(y.data("weight") * (y.a - y.data("seen")) ** 2), "time"

    trials = TRIALS.replace(data=TRIALS.data | {"weight": 7.0 * (TIMES < 4)[None, :, None]})
    found = uncertainty(dm.train(edited(edit), trials, LM))
    assert_allclose(found.covariance, scipy_covariance(TIMES[TIMES < 4], SEEN[TIMES < 4]), rtol=1e-5)


@pytest.mark.parametrize("level", [0.5, 0.95])
@pytest.mark.parametrize("shooting", [None, 6])
def test_the_interval_is_that_of_the_f_test(level, shooting):
    def excess(rate):
        shape, freedom = curve(rate, 1), len(TIMES) - 2
        least = SEEN @ SEEN - (shape @ SEEN) ** 2 / (shape @ shape)
        return least / (2 * scipy_rise().cost) - 1 - stats.f.ppf(level, 1, freedom) / freedom

    best, found = scipy_rise().x[0], uncertainty(dm.train(rise(), TRIALS, LM, shooting=shooting))
    assert_allclose(found.interval("rate", level), [brentq(excess, 0.1, best), brentq(excess, best, 5)], rtol=1e-5)
    assert_allclose(found.covariance, scipy_covariance(), rtol=2e-3)


def test_a_chaotic_record_has_errors_that_hold_the_truth():
    fit = dm.train(*lorenz("xyz"), LM, shooting=25)
    found = uncertainty(fit)
    assert found.unidentifiable == ()
    for name, true in zip("srb", (10, 28, 8 / 3), strict=True):
        assert abs(fit.params[name] - true) / 3 < found.errors[name] < true / 100


def test_rows_have_their_labels_and_fixed_parameters_no_error():
    seen = curve(0.8, np.array([[2], [3]])) + np.random.default_rng(0).normal(0, 0.1, (2, len(TIMES)))
    trials = dm.Trials(times=TIMES, data={"seen": seen[..., None]}, by={"subject": ["Ann", "Bo"]})
    model = rise(by="subject")
    fit = dm.train(model, trials, LM, params=model.init(0, trials) | {"rate": 0.8, "top": np.ones(2)}, fixed="rate")
    found, shape = uncertainty(fit), curve(0.8, 1)
    tops = seen @ shape / (shape @ shape)
    error = np.sqrt(((seen - tops[:, None] * shape) ** 2).sum() / (seen.size - 2) / (shape @ shape))
    reach = stats.t.ppf(0.975, seen.size - 2) * error
    assert list(found.errors) == ["top"]
    assert_allclose(found.errors["top"], [error, error], rtol=1e-6)
    assert_allclose(found.interval("top"), [tops - reach, tops + reach], rtol=1e-6)
    assert_allclose(found.to_frame(0.95).loc["top[Bo]", "upper"], tops[1] + reach, rtol=1e-6)


def test_a_likelihood_has_the_errors_of_a_gaussian_sample():
    net = dm.Network("sample")
    y = net.units("y", 1, output=dm.identity, bias=False)
    y.dynamics, y.start, spread = 0, net.parameter("mean", 1e-6), net.parameter("spread", 1e-6, scale="log")
    net.error, net.integrate = dm.sum(((y.a - y.data("seen")) / spread) ** 2 / 2 + sp.log(spread)), "sum"
    seen = np.random.default_rng(0).normal(3e-6, 2e-7, 30)
    fit = dm.train(net.compile("euler"), dm.Trials(dt=1, data={"seen": seen[None, :, None]}), dm.LBFGS())
    found = uncertainty(fit, likelihood=True)
    assert_allclose(list(found.errors.values()), seen.std() / np.sqrt([30, 60]), rtol=1e-5)
    reach = seen.std() * np.sqrt(np.expm1(stats.chi2.ppf(0.95, 1) / 30))
    assert_allclose(found.interval("mean"), [seen.mean() - reach, seen.mean() + reach], rtol=1e-6)
    with pytest.raises(dm.DataError, match="likelihood=True"):
        uncertainty(fit)


@pytest.mark.parametrize("likelihood", [False, True])
def test_only_a_product_is_identified(likelihood):
    def edit(net, y):
        y.dynamics += (net.parameter("gain", 2.0, scale="log") - 1) * (y.dynamics)

    found = uncertainty(dm.train(edited(edit), TRIALS, LM), likelihood=likelihood)
    assert found.unidentifiable == ("rate", "gain")
    assert (found.errors["gain"], found.interval("gain")) == (np.inf, (0, np.inf))
    assert "not identified" in repr(found)
    if not likelihood:
        assert_allclose(found.errors["top"], np.sqrt(scipy_covariance()[1, 1]), rtol=1e-5)
        assert_allclose(found.band("y").upper, uncertainty(fitted()).band("y").upper, rtol=1e-6)


def test_the_band_is_the_delta_methods():
    times, (rate, top) = np.linspace(0, 9, 37), scipy_rise().x
    band = uncertainty(fitted()).band("y", dm.Trials(times=times), level=0.9)
    slopes = np.stack([top * times * np.exp(-rate * times), curve(rate, 1, times)], axis=1)
    reach = stats.t.ppf(0.95, len(TIMES) - 2) * np.sqrt((slopes @ scipy_covariance() * slopes).sum(axis=1))
    assert_allclose(band.estimate[0, :, 0], curve(rate, top, times), rtol=1e-6)
    assert_allclose(
        [(band.upper - band.estimate).ravel(), (band.estimate - band.lower).ravel()], [reach] * 2, rtol=1e-5
    )


def test_each_assumption_that_fails_is_told():
    with pytest.warns(dm.DynamoldWarning, match="not converged") as caught:
        early = uncertainty(dm.train(rise(), TRIALS, LM, epochs=2))
    assert caught[0].filename == __file__
    assert early.notes[0] in repr(early)

    with pytest.warns(dm.DynamoldWarning, match="on a bound"):
        bounded = uncertainty(dm.train(rise(top=2.9), TRIALS, LM))
    lower, upper = bounded.interval("top")
    assert np.isnan(bounded.errors["top"])
    assert lower < upper == 2.9

    def edit(net, y):
        net.error, net.integrate = net.error + dm.sum(y.d**2) / 100, "time"

    with pytest.warns(dm.DynamoldWarning) as caught:
        uncertainty(dm.train(edited(edit), TRIALS.replace(times=TIMES**1.1), LM))
    assert [word in str(each.message) for word, each in zip(("penalty", "unequally"), caught, strict=True)] == [
        True
    ] * 2


def test_exact_data_gives_no_warning():
    exact = rise().simulate({"rate": 0.8, "top": 3.0}, TRIALS).a["y"]
    assert uncertainty(dm.train(rise(), TRIALS.replace(data={"seen": exact}), LM)).errors["top"] < 1e-12


def test_bad_input_is_refused(tmp_path):
    fitted().save(tmp_path / "fit", trials=False)
    with pytest.raises(dm.DataError, match="trials="):
        uncertainty(dm.load(tmp_path / "fit"))
    found = uncertainty(dm.load(tmp_path / "fit"), trials=TRIALS)
    with pytest.raises(dm.DataError, match="'rate', 'top'"):
        found.interval("rat")
    with pytest.raises(dm.DataError, match="level"):
        found.interval("rate", 95)
    with pytest.raises(dm.DataError, match="2 measurements"):
        uncertainty(fitted(), trials=dm.Trials(times=[0, 1, 2], data={"seen": [[[np.nan], [1], [2]]]}))


def test_the_plots_show_the_interval_and_the_starts():
    profile = uncertainty(fitted()).profile("rate")
    ax = plots.profile(profile, Figure().subplots())
    assert_allclose(
        np.interp(profile.interval, *ax.lines[0].get_data()), stats.f.ppf(0.95, 1, len(TIMES) - 2), rtol=1e-3
    )
    fits = [*dm.train_many(rise(), TRIALS, LM, seeds=range(3)), dm.train(rise(), TRIALS, LM, epochs=1)]
    ax = plots.starts(fits, Figure().subplots())
    assert [line.get_label() for line in ax.lines] == ["3 reached the best", "1 did not converge"]
    assert_allclose(ax.lines[1].get_ydata(), fits[3].losses[-1] - scipy_rise().cost, rtol=1e-6)


def test_estimates_that_held_out_trials_chose_are_not_called_unconverged():
    early = dm.train(rise(), TRIALS, LM, epochs=2).params
    held_out = TRIALS.replace(data={"seen": curve(early["rate"], early["top"])[None, :, None]})
    fit = dm.train(rise(), TRIALS, LM, validation=held_out, patience=100)
    assert fit.status == "converged"
    with pytest.warns(dm.DynamoldWarning, match="those of epoch 2, .* without validation="):
        uncertainty(fit)


def test_the_report_has_the_errors_and_the_held_out_residuals(tmp_path):
    held_out = TRIALS.replace(data={"seen": SEEN[None, :, None] + 0.01})
    dm.train(rise(), TRIALS, LM, validation=held_out, every=100).save(tmp_path / "fit")
    page = dm.analysis.report(tmp_path / "fit", tmp_path / "report.html").read_text(encoding="utf-8")
    misses = [np.sqrt(np.mean((scipy_rise().fun - shift) ** 2)) for shift in (0, 0.01)]
    assert f"{misses[0]:.3g} (training) and {misses[1]:.3g} (held out)" in page
    assert f">{np.sqrt(scipy_covariance()[1, 1]):.2g}<" in page
    assert "The residuals y.a − seen," in page
    assert "Remark" not in page
    assert "Training converged" in page
    assert "Shift with half the step" in page


@pytest.mark.soak
def test_intervals_cover_the_truth():
    shares = runpy.run_path(str(ROOT / "experiments/coverage_study.py"))["coverage"](400)["covered"]
    assert shares.between(0.92, 0.98).all()


def scalar_model(define):
    net = dm.Network("scalar")
    x = net.units("x", 1, output=dm.identity, bias=False)
    net.error, net.integrate = dm.errors.position(x, x.data("y")), "sum"
    define(net, x)
    return net.compile("rk4", substeps=20)


def crossing(found, cost, least, low, high):
    """Where a profile of ½ Σ r², computed elsewhere, reaches the 95% threshold."""
    rise = stats.t.isf(0.025, found.degrees_of_freedom) ** 2 * found.variance / 2
    return brentq(lambda value: cost(value) - least - rise, low, high)


@functools.cache
def saturating():
    def define(net, x):
        most, half = (net.parameter(name, 1.0, scale="log") for name in ("most", "half"))
        x.start, x.dynamics = 1, -most * x.a / (half + x.a)

    return scalar_model(define)


@pytest.mark.filterwarnings("ignore:These estimates have run toward")
@pytest.mark.parametrize("seed", [2, 3, 5])
def test_a_profile_comes_back_from_an_estimate_that_ran_to_infinity(seed):
    times = np.linspace(0, 4, 12)

    def solution(most, half):
        return half * wrightomega((1 - most * times) / half - np.log(half))

    seen = solution(5, 5) + np.random.default_rng(seed).normal(0, 0.03, 12)
    fit = dm.train(saturating(), dm.Trials(times=times, data={"y": seen[None, :, None]}), LM)

    def cost(half):
        return minimize_scalar(lambda rate: np.square(solution(rate * (half + 1), half) - seen).sum() / 2, (0.5, 1)).fun

    found = uncertainty(fit)
    assert fit.params["half"] > 1e6
    assert_allclose(found.interval("half"), [crossing(found, cost, fit.losses[-1], 0.3, 100), np.inf], rtol=1e-3)


def test_a_rate_that_ran_to_zero_has_an_upper_end_and_widens_the_other_intervals():
    def define(net, x):
        k, inflow = net.parameter("k", 1.0, scale="log"), net.parameter("inflow", 0.1, scale="log")
        x.start, x.dynamics = net.parameter("first", 1.0), inflow - k * x.a

    times = np.linspace(0, 5, 21)
    seen = 2 * np.exp(-0.7 * times) - 0.005 + np.random.default_rng(1).normal(0, 0.03, 21)
    fit = dm.train(scalar_model(define), dm.Trials(times=times, data={"y": seen[None, :, None]}), LM)
    with pytest.warns(dm.DynamoldWarning, match=r"run toward 0 or infinity: \['inflow'\]"):
        found = uncertainty(fit)

    def misses(first, k, inflow):
        return inflow / k + (first - inflow / k) * np.exp(-k * times) - seen

    def by_inflow(inflow):
        return least_squares(lambda p: misses(*p, inflow), [2, 1]).cost

    def by_k(k):
        return least_squares(lambda p: misses(p[0], k, p[1]), [2, 0.01], bounds=(0, 9), gtol=1e-14).cost

    assert_allclose(found.interval("inflow"), [0, crossing(found, by_inflow, fit.losses[-1], 0, 1)], rtol=1e-3)
    assert_allclose(found.interval("k")[1], crossing(found, by_k, fit.losses[-1], 0.71, 1), rtol=1e-4)


def test_a_weight_of_zero_is_no_measurement_wherever_it_is_written():
    def edit(net, y):
        seen, w = y.data("seen"), y.data("w")
        early = sp.Piecewise((y.a - seen, dm.t < TIMES[9] + 0.01), (0, True))
        net.error = dm.sum(dm.named("miss", w * (y.a - seen)) ** 2 + (w * y.a - w * seen) ** 2 + early**2)

    weights = 1.0 * (np.arange(len(TIMES)) < 10)
    fit = dm.train(edited(edit), TRIALS.replace(data=TRIALS.data | {"w": weights[None, :, None]}), LM)
    assert uncertainty(fit).degrees_of_freedom == 3 * 10 - 2


def test_it_can_be_sent_to_another_process():
    found = uncertainty(fitted())
    assert pickle.loads(pickle.dumps(found)).interval("rate") == found.interval("rate")
