"""Information criteria, intervals of expressions, prediction bands and the sandwich, against closed forms."""

import functools
import tracemalloc

import numpy as np
import pytest
import sympy as sp
from fitting.measurements import TIMES, TRIALS, curve, rise, scipy_rise
from numpy.testing import assert_allclose
from scipy import linalg, stats
from scipy.signal import lfilter

import dynamold as dm
from dynamold.analysis import uncertainty
from dynamold.analysis.uncertainty.autoregression import Autoregression, lagged_sums

X = np.linspace(0, 2, 40)
Y = 1 + X + np.random.default_rng(0).normal(0, 0.1, 40)


@functools.cache
def line(noise=lambda mean: mean):
    net = dm.Network("line")
    a, b = net.parameter("a", 1.0), net.parameter("b", 2.0)
    net.observe("y", noise(a + b * dm.t))
    return net.compile(), a, b


def fitted(y=Y, x=X, model=None):
    return uncertainty(dm.train(model or line()[0], dm.Trials(times=x, data={"y": y})))


def design(x):
    return np.stack([np.ones(len(x)), x], axis=1)


def ordinary(y=Y, x=X):
    best, (squares,), *_ = np.linalg.lstsq(design(x), y)
    return best, (variance := squares / (len(x) - 2)), variance * np.linalg.inv(design(x).T @ design(x))


def wandering(rng, correlation, shape):
    return lfilter([1], [1, -correlation], rng.normal(0, 0.1, (*shape[:-1], shape[-1] + 200)))[..., 200:]


def test_the_criteria_count_the_noise_and_leave_out_what_is_missing():
    found, kept = fitted(np.where(np.arange(40) < 5, np.nan, Y)), slice(5, None)
    misses = Y[kept] - design(X[kept]) @ ordinary(Y[kept], X[kept])[0]
    deviance = -2 * stats.norm.logpdf(misses, scale=misses.std()).sum()
    assert_allclose([found.aic, found.bic], [deviance + 6, deviance + 3 * np.log(35)], rtol=1e-8)


def test_a_sum_of_squares_has_the_criteria_of_normal_noise():
    found, misses = uncertainty(dm.train(rise(), TRIALS)), scipy_rise().fun
    deviance = -2 * stats.norm.logpdf(misses, scale=np.sqrt(np.mean(misses**2))).sum()
    assert_allclose([found.aic, found.bic], [deviance + 6, deviance + 3 * np.log(len(TIMES))], rtol=1e-6)


def test_an_expression_has_the_interval_of_the_delta_method():
    (_, a, b), found, (best, _, covariance) = line(), fitted(), ordinary()
    slope = np.array([-1, best[0] / best[1]]) / best[1]
    want = stats.t.interval(0.9, 38, -best[0] / best[1], np.sqrt(slope @ covariance @ slope))
    assert_allclose(found.interval(-a / b, 0.9), want, rtol=1e-6)
    assert found.interval(b) == found.interval("b")
    with pytest.raises(dm.DataError, match="reads 't'"):
        found.interval(a * dm.t)


def test_a_power_of_a_log_scale_parameter_stays_positive():
    fit = dm.train(rise(), TRIALS)
    found, rate = uncertainty(fit), fit.params["rate"]
    logs = stats.t.interval(0.95, len(TIMES) - 2, np.log(np.log(2) / rate), found.errors["rate"] / rate)
    assert_allclose(found.interval(sp.log(2) / dm.Network("same").parameter("rate", 1.0)), np.exp(logs), rtol=1e-6)


def test_the_prediction_band_is_that_of_regression():
    later, (best, variance, covariance) = np.array([0, 1, 5.0]), ordinary()
    spread = np.sqrt(variance + (design(later) @ covariance * design(later)).sum(axis=1))
    band = fitted().band("y", dm.Trials(times=later), prediction=True)
    want = stats.t.interval(0.95, 38, design(later) @ best, spread)
    assert_allclose([band.lower.ravel(), band.upper.ravel()], want, rtol=1e-6)
    with pytest.raises(dm.DataError, match=r"net\.observe"):
        uncertainty(dm.train(rise(), TRIALS)).band("y", prediction=True)


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        (lambda mean: dm.NegativeBinomial(20 * mean, 5), lambda mean: stats.nbinom(5, 5 / (5 + 20 * mean))),
        (lambda mean: dm.Normal(mean, mean / 10), lambda mean: stats.norm(mean, mean / 10)),
    ],
    ids=["counts", "proportional"],
)
def test_with_many_readings_the_prediction_band_is_the_range_of_the_noise(noise, law):
    x = np.linspace(0, 2, 4000)
    found = fitted(law(1 + x).rvs(random_state=0), x, line(noise)[0])
    band, (a, b) = found.band("y", prediction=True), found.to_frame()["estimate"]
    assert_allclose([band.lower.ravel(), band.upper.ravel()], law(a + b * x).interval(0.95), rtol=2e-3)


def test_independent_or_few_residuals_keep_the_textbook_errors():
    rng = np.random.default_rng(0)
    for correlation, count in ((0, 500), (0.9, 49)):
        x = np.linspace(0, 2, count)
        found = fitted(y := x + wandering(rng, correlation, x.shape), x)
        assert found.autocorrelation is None
        assert_allclose(found.errors["b"], np.sqrt(ordinary(y, x)[2][1, 1]), rtol=1e-6)


def test_correlated_residuals_get_the_true_covariance():
    x = np.linspace(0, 2, 2000)
    y = x + wandering(np.random.default_rng(0), 0.8, (10, len(x)))
    y[0, ::7] = np.nan
    found, solver = fitted(y[..., None], x), np.linalg.pinv(design(x))
    true = solver @ linalg.toeplitz(0.8 ** np.arange(len(x))) @ solver.T * 0.1**2 / (1 - 0.8**2) / 10
    assert_allclose([found.errors["a"], found.errors["b"]], np.sqrt(true.diagonal()), rtol=0.1)
    assert_allclose(np.ptp(found.interval("b")), 2 * 1.96 * found.errors["b"], rtol=1e-2)
    band = found.band("y")
    assert_allclose((band.upper - band.estimate)[0, 0], 1.96 * found.errors["a"], rtol=1e-3)
    assert "sandwich" in repr(found)


@pytest.mark.parametrize(("count", "repeats"), [(60, 150), pytest.param(200, 400, marks=pytest.mark.soak)])
def test_intervals_cover_the_truth_under_correlated_noise_and_are_not_needlessly_wide(count, repeats):
    x, rng = np.linspace(0, 2, count), np.random.default_rng(0)
    fits = [fitted(x + wandering(rng, 0.9, x.shape), x) for _ in range(repeats)]
    misses, errors = np.array([(found._at.values[1] - 1, found.errors["b"]) for found in fits]).T
    assert 0.9 < np.mean(abs(misses) < 1.96 * errors) < 0.99
    assert np.median(errors) < 2 * misses.std()


def test_an_autoregression_recovers_its_spectrum_from_short_series():
    weights, rng = [1, -1.2, 0.35], np.random.default_rng(0)
    series = lfilter([1], weights, rng.normal(size=(4000, 112)))[:, 100:, None, None]
    lengths = np.full((4000, 1), 12)
    found = np.fft.irfft(Autoregression.of(lagged_sums(series, lengths), lengths, 1).spectrum())[:12]
    true = np.correlate(*[lfilter([1], weights, np.eye(1, 200)[0])] * 2, "full")[199:211]
    assert_allclose(found, true / true[0], atol=0.03)


def test_the_default_noise_has_the_interval_of_chi_squared():
    assert_allclose(fitted().interval("y.std", 0.9), (38 * ordinary()[1] / stats.chi2.isf([0.05, 0.95], 38)) ** 0.5)


def subjects(count, correlation):
    rng = np.random.default_rng(0)
    seen = curve(0.8, rng.uniform(1, 3, (count, 1))) + wandering(rng, correlation, (count, len(TIMES)))
    trials = dm.Trials(times=TIMES, data={"seen": seen[..., None]}, by={"subject": np.arange(count)[::-1]})
    model = rise(by="subject")
    return uncertainty(dm.train(model, trials, params=model.init(0, trials) | {"rate": 0.8}, fixed="rate"))


def test_a_band_for_many_subjects_needs_little_memory():
    found = subjects(1000, 0)
    found.band("y")  # the kernel is built
    tracemalloc.start()
    band = found.band("y")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    want = stats.t.ppf(0.975, found.degrees_of_freedom) * np.outer(found.errors["top"][::-1], curve(0.8, 1))
    assert_allclose((band.upper - band.estimate)[..., 0], want, rtol=1e-6)


def test_each_subject_gets_the_sandwich():
    shape = curve(0.8, 1)
    true = np.sqrt(shape @ linalg.toeplitz(0.5 ** np.arange(len(shape))) @ shape * 0.1**2 / 0.75) / (shape @ shape)
    assert_allclose(subjects(100, 0.5).errors["top"], true, rtol=0.15)


@pytest.mark.filterwarnings("ignore:The fit has not converged")
def test_a_direction_that_only_solver_error_tilts_stays_unidentified():
    net = dm.Network("twice")
    x, k = net.state("x", 1), net.parameter("k", 1.0, trainable=False)
    x.dynamics = -k * x  # so x is exp(−kt), and only the sum of the two shares is determined
    net.observe("y", net.parameter("solved", 1.0) * x + net.parameter("exact", 1.0) * sp.exp(-k * dm.t))
    trials = dm.Trials(times=X, data={"y": 2 * np.exp(-X) + Y - 1 - X})
    found = uncertainty(dm.train(net.compile("rk4"), trials, epochs=0))
    assert found.unidentifiable == ("solved", "exact")


def test_a_profile_says_that_a_better_fit_exists():
    net, times = dm.Network("spring"), np.linspace(0, 10, 100)
    x, v = net.state("x", 1), net.state("v")
    x.dynamics, v.dynamics = v, -(net.parameter("w", 1.2) ** 2) * x
    net.observe("y", x)
    found = fitted(np.cos(2 * times), times, net.compile())
    with pytest.warns(dm.DynamoldWarning, match="w at 2, .* a better fit exists"):
        assert np.isnan(found.interval("w")).all()


def test_sensitivities_that_are_nearly_all_zeros_are_refused_with_their_size():
    model, trials = rise(by="subject"), dm.Trials(times=TIMES, by={"subject": np.arange(1000)})
    with pytest.raises(dm.DataError, match="200 MB of zeros"):
        model.sensitivities(model.init(0, trials), trials)
