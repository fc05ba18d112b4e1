"""Random effects, against the closed forms of a one-way design and an independent Laplace approximation."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import dynamold as dm
from dynamold.analysis.reporting.estimates import assessed, estimates

SUBJECTS, READINGS = 30, 6
LABELS = [f"s{number}" for number in range(SUBJECTS)]


def groups(prior=dm.Normal, **settings):
    net = dm.Network("groups")
    mean, between = net.parameter("mean", 0.0), net.parameter("between", 1.0, scale="log")
    level = net.parameter("level", 1.0, by="subject", prior=prior(mean, between), **settings)
    net.observe("y", dm.Normal(level, net.parameter("within", 1.0, scale="log")))
    return net


def study(seed=0, between=2.0):
    """Each subject has two trials."""
    rng = np.random.default_rng(seed)
    seen = rng.normal(rng.normal(5, between, (SUBJECTS, 1)), 1.5, (SUBJECTS, READINGS))
    return seen if between else seen - 0.9 * (seen.mean(1, keepdims=True) - 5)


def as_trials(seen, labels=LABELS):
    return dm.Trials(dt=1, data={"y": seen.reshape(2 * len(seen), -1, 1)}, by={"subject": np.repeat(labels, 2)})


@pytest.fixture(scope="module")
def model():
    return groups().compile()


@pytest.fixture(scope="module")
def fit(model):
    return dm.train(model, as_trials(study()))


def test_the_estimates_and_the_loss_are_those_of_the_marginal_likelihood(fit):
    seen = study()
    within, of_means = seen.var(1, ddof=1).mean(), seen.mean(1).var()
    between = of_means - within / READINGS
    assert fit.status == "converged"
    assert_allclose(
        [fit.params[name] for name in ("mean", "between", "within")], [seen.mean(), between**0.5, within**0.5], 1e-5
    )
    marginal = stats.multivariate_normal(np.full(READINGS, seen.mean()), between + within * np.eye(READINGS))
    assert fit.losses[-1] == pytest.approx(-marginal.logpdf(seen).sum())
    assert_allclose(fit.params["level"], seen.mean() + between / of_means * (seen.mean(1) - seen.mean()), 1e-5)
    assert fit.labels["subject"] == tuple(LABELS)


def test_errors_shrinkage_profiles_and_bands(fit):
    found, seen = dm.analysis.uncertainty(fit), study()
    of_means, between = seen.mean(1).var(), fit.params["between"] ** 2
    assert found.errors["mean"] == pytest.approx((of_means / SUBJECTS) ** 0.5, rel=1e-3)
    assert found.errors["within"] == pytest.approx(
        fit.params["within"] / (2 * SUBJECTS * (READINGS - 1)) ** 0.5, rel=1e-3
    )
    assert found.shrinkage["level"] == pytest.approx(
        1 - (between / of_means * SUBJECTS / (SUBJECTS - 1)) ** 0.5, abs=1e-4
    )
    reach = (of_means * np.expm1(stats.chi2.ppf(0.95, 1) / SUBJECTS)) ** 0.5
    assert_allclose(found.interval("mean"), seen.mean() + np.array([-reach, reach]), 1e-4)
    assert found.aic == pytest.approx(2 * fit.losses[-1] + 6)
    own = (1 / between + READINGS / fit.params["within"] ** 2) ** -0.5
    assert (own < found.errors["level"]).all() and (found.errors["level"] < 1.1 * own).all()
    assert_allclose(found.band("y").upper[::2, 0, 0], found.interval("level")[1])
    assert "marginal likelihood" in str(found) and "Shrinkage: level" in str(found)


def test_a_spread_of_zero_is_on_its_bound(model):
    fit = dm.train(model, as_trials(seen := study(between=0)))
    with pytest.warns(dm.DynamoldWarning, match="on a bound: .*between"):
        found = dm.analysis.uncertainty(fit)
    assert fit.status == "converged" and fit.params["between"] < 1e-3
    assert found.errors["mean"] == pytest.approx(seen.std() / seen.size**0.5, rel=1e-3)
    assert found.interval("between")[0] == 0


def test_a_spread_that_starts_near_zero_does_not_stay_there(model, fit):
    assert dm.train(model, fit.trials, params=fit.params | {"between": 1e-9}).losses[-1] == pytest.approx(
        fit.losses[-1]
    )


@pytest.mark.parametrize("unit", [1e-5, 1e4, 1e7])
def test_data_of_any_size_are_fitted_from_the_same_guesses(model, fit, unit):
    scaled = dm.train(model, as_trials(unit * study()))
    assert scaled.status == "converged" and scaled.epochs < 40
    assert_allclose(
        [scaled.params[name] / unit for name in ("mean", "between")],
        [fit.params[name] for name in ("mean", "between")],
        1e-4,
    )


@pytest.mark.soak
@pytest.mark.parametrize("centred", [False, True])
def test_correlated_effects_do_not_end_on_a_ridge_from_far_away(centred):
    net, times = dm.Network("lines"), np.arange(8.0)
    means, own = [net.parameter(name, 1.0) for name in ("level", "slope")], []
    for at, mean in enumerate(means):
        prior = dm.Normal(int(centred) * mean, net.parameter(f"spread{at}", 1.0, scale="log"))
        own.append(net.parameter(f"own{at}", 0.0, by="trial", prior=prior) - int(centred) * mean)
    line = means[0] + own[0] + (means[1] + net.parameter("tilt", 0.0) * own[0] + own[1]) * dm.t
    net.observe("y", dm.Normal(line, net.parameter("noise", 1.0, scale="log")))
    model, rng = net.compile(), np.random.default_rng(1)
    first, second = rng.normal(size=(2, 20, 1))
    seen = rng.normal(25 + 2.5 * first + (1 + 0.3 * first + 0.6 * second) * times, 2.5)
    # In a balanced design, the estimates follow from the subjects' own regressions.
    design = np.stack([times**0, times], 1)
    lines, squares, *_ = np.linalg.lstsq(design, seen.T)
    between = np.cov(lines, ddof=0) - squares.mean() / 6 * np.linalg.inv(design.T @ design)
    for unit in (1e-4, 1, 1e4, 1e6):
        fit = dm.train(model, dm.Trials(times=times, data={"y": unit * seen[..., None]}))
        found = fit.params["tilt"], fit.params["spread0"] / unit
        assert_allclose(found, [between[0, 1] / between[0, 0], between[0, 0] ** 0.5], 1e-3)


def test_a_saved_fit_resumes_to_the_same_bits(model, fit, tmp_path):
    dm.train(model, fit.trials, epochs=3).save(tmp_path / "fit")
    resumed = dm.train(model, fit.trials, epochs=1000, resume=tmp_path / "fit")
    assert_array_equal(resumed.losses, fit.losses)


@pytest.mark.soak
def test_levenberg_marquardt_and_far_starts_agree(model, fit):
    starts = [fit.params | {"mean": -300.0, "between": 1e-3}, fit.params | {"between": 1e3, "within": 1e-2}]
    others = [*dm.train_many(model, fit.trials, params=starts), dm.train(model, fit.trials, dm.LevenbergMarquardt())]
    assert_allclose([other.losses[-1] for other in others], fit.losses[-1], 1e-9)


def test_a_new_subject_is_fitted_with_the_population_held(model, fit):
    trials, p = as_trials(np.full((1, READINGS), 9.0), ["new"]), fit.params
    own = dm.train(model, trials, params=fit.new_subjects(trials), only=["level"])
    precisions = np.array([p["between"] ** -2, READINGS * p["within"] ** -2])
    assert_allclose(own.params["level"], [precisions @ [p["mean"], 9] / precisions.sum()])
    assert_allclose(dm.analysis.uncertainty(own).errors["level"], [precisions.sum() ** -0.5])


def test_held_out_subjects_are_scored_by_their_marginal_likelihood(model, fit):
    new, trials = study(seed=1)[:4], fit.trials
    for training, held_out, seen in (trials, as_trials(new, list("abcd")), new), (trials[8:], trials[:8], study()[:4]):
        own = dm.train(model, training, validation=held_out)
        p = own.params
        marginal = stats.multivariate_normal(
            np.full(READINGS, p["mean"]), p["between"] ** 2 + p["within"] ** 2 * np.eye(READINGS)
        )
        assert own.validation[own.epochs] == pytest.approx(-marginal.logpdf(seen).sum())
    again = dm.train(model, trials, validation=trials[::2])  # known subjects keep their modes
    residuals = trials.data["y"][::2, :, 0] - again.params["level"][:, None]
    assert again.validation[again.epochs] == pytest.approx(
        -stats.norm.logpdf(residuals, 0, again.params["within"]).sum()
    )


def test_only_integrates_out_the_effects_that_it_names(model, fit):
    start = fit.params | {"mean": 0.0}
    assert dm.train(model, fit.trials, params=start, only=["mean", "level"]).losses[-1] == pytest.approx(fit.losses[-1])
    with pytest.warns(dm.DynamoldWarning, match="'level' is held, so it is not integrated out"):
        dm.train(model, fit.trials, params=start, only=["mean"], epochs=0)


def test_new_subjects_and_their_readings_are_drawn_from_the_population(fit):
    trials = dm.Trials(dt=1, samples=4, by={"subject": np.arange(4000)})
    seen, p = fit.replicate(trials, seed=1).data["y"][..., 0], fit.params
    assert (
        stats.kstest(levels := fit.new_subjects(trials, seed=1)["level"], "norm", (p["mean"], p["between"])).pvalue
        > 0.01
    )
    assert stats.kstest((seen - levels[:, None]).ravel(), "norm", (0, p["within"])).pvalue > 0.01


def test_a_report_shows_the_population(fit):
    shown = str(list(estimates(fit, assessed(fit))))
    assert all(words in shown for words in ("between", "marginal likelihood", "Shrinkage"))


TIMES = np.array([0.5, 1, 2, 4, 6])
TRUTH = {"height": 10, "rate": 0.4, "height_spread": 0.3, "rate_spread": 0.25, "noise": 0.1}


@pytest.fixture(scope="module")
def decay():
    """One effect is on a log scale, and the other is written out."""
    net = dm.Network("decay")
    height, rate, of_height, of_rate, noise = (net.parameter(name, 1.5 * x, scale="log") for name, x in TRUTH.items())
    own = net.parameter("own_height", 1.0, by="subject", scale="log", prior=dm.LogNormal(sp.log(height), of_height))
    faster = net.parameter("faster", 0.0, by="subject", prior=dm.Normal(0, of_rate))
    mean = own * sp.exp(-rate * sp.exp(faster) * dm.t)
    net.observe("y", dm.Normal(mean, noise * mean))
    return net.compile()


def decays(rng, subjects):
    heights, rates = np.array([10, 0.4])[:, None, None] * np.exp(rng.normal(0, [[[0.3]], [[0.25]]], (2, subjects, 1)))
    seen = heights * np.exp(-rates * TIMES) * rng.normal(1, 0.1, (subjects, len(TIMES)))
    return dm.Trials(times=TIMES, data={"y": seen[..., None]}, by={"subject": np.arange(subjects)})


def test_a_nonlinear_fit_is_at_the_minimum_of_laplaces_approximation(decay):
    fit = dm.train(decay, trials := decays(np.random.default_rng(0), 6))

    def marginal(logs):
        (height, rate, *spreads, noise), total = np.exp(logs), 0

        def joint(effects, seen):
            mean = height * np.exp(effects[0] - rate * np.exp(effects[1]) * TIMES)
            scores = np.append((seen / mean - 1) / noise, effects / spreads)
            return scores @ scores / 2 + np.log(noise * mean * (2 * np.pi) ** 0.5).sum() + np.log(spreads).sum()

        for seen in trials.data["y"][..., 0]:
            best = optimize.minimize(joint, [0, 0], (seen,), jac="3-point", tol=1e-9)
            slopes = np.array([np.ones(len(TIMES)), -rate * np.exp(best.x[1]) * TIMES])
            information = slopes @ slopes.T * (noise**-2 + 2) + np.diag(np.power(spreads, -2))
            total += best.fun + np.linalg.slogdet(information)[1] / 2
        return total

    logs = np.log([fit.params[name] for name in TRUTH])
    assert fit.losses[-1] == pytest.approx(marginal(logs), abs=1e-6)
    assert_allclose([marginal(logs + step) - marginal(logs - step) for step in 1e-3 * np.eye(5)], 0, atol=2e-6)


@pytest.mark.soak
def test_the_intervals_of_the_typical_values_cover_the_truth(decay):
    """A profile's interval holds the truth if the likelihood ratio there is small, which takes one refit to see."""
    rng, by_profile, by_errors = np.random.default_rng(0), [], []
    for count in range(200):
        found = dm.analysis.uncertainty(fit := dm.train(decay, decays(rng, 40)))
        for name in ("height", "rate"):
            held = dm.train(decay, fit.trials, params=fit.params | {name: TRUTH[name]}, fixed=[name])
            by_profile.append(2 * (held.losses[-1] - fit.losses[-1]) < stats.chi2.ppf(0.95, 1))
            by_errors.append(abs(fit.params[name] - TRUTH[name]) < 1.96 * found.errors[name])
            if count < 3 or not by_profile[-1]:
                assert (np.searchsorted(found.interval(name), TRUTH[name]) == 1) == by_profile[-1]
    assert_allclose(np.reshape([by_profile, by_errors], (2, -1, 2)).mean(axis=1), 0.94, atol=0.04)


@pytest.mark.soak
@pytest.mark.filterwarnings("error::dynamold.DynamoldWarning")
def test_a_lag_for_each_subject_has_errors_although_the_information_jumps():
    net, truth = dm.Network("lags"), {"lag": 0.7, "spread": 0.3, "noise": 0.03}
    lag, spread, noise = (net.parameter(name, x, scale="log") for name, x in truth.items())
    own = lag * sp.exp(net.parameter("later", 0.0, by="trial", prior=dm.Normal(0, spread)))
    net.observe("y", dm.Normal(1 - sp.exp(-sp.Max(dm.t - own, 0)), noise))
    model, times = net.compile(), np.array([0.25, 0.5, 0.75, 1, 1.5, 3])
    for seed in range(4):
        rng = np.random.default_rng(seed)
        seen = rng.normal(1 - np.exp(-np.maximum(times - 0.7 * rng.lognormal(0, 0.3, (40, 1)), 0)), 0.03)
        fit = dm.train(model, dm.Trials(times=times, data={"y": seen[..., None]}))
        assert_allclose([fit.params[name] for name in truth], list(truth.values()), rtol=0.3)
        errors = dm.analysis.uncertainty(fit).errors
        assert errors["lag"] / fit.params["lag"] == pytest.approx(fit.params["spread"] / 40**0.5, rel=0.25)
        again = dm.train(model, fit.trials, params=fit.params | {"lag": 0.5, "spread": 0.6})
        assert all(abs(again.params[name] - fit.params[name]) < 0.25 * errors[name] for name in truth)


def crossed():
    net = groups()
    net.parameter("item", 0.0, by="trial", prior=dm.Normal(0, net.parameter("of_items", 1.0, scale="log")))
    return net


def penalised():
    net = groups()
    net.error = net.parameter("extra", 1.0) ** 2
    return net


@pytest.mark.filterwarnings("ignore:.*reach nothing")
@pytest.mark.parametrize(
    ("declare", "settings", "message"),
    [
        (groups, {"optimizer": dm.Adam()}, "random effect 'level' is integrated out"),
        (groups, {"batch": 4}, "random effect 'level' is integrated out"),
        (groups, {"shooting": 2}, "shooting= does not take random effects"),
        (groups, {"until": 1.0}, "until= cannot be a loss"),
        (crossed, {}, "crossed or nested"),
        (penalised, {}, "needs a log-density"),
        (lambda: groups(dm.Cauchy), {}, "dm.Normal or dm.LogNormal"),
        (lambda: groups(bounds=(0, None)), {}, "no bounds"),
        (lambda: groups(scale="log"), {}, "reaches below 0"),
    ],
)
def test_what_cannot_be_integrated_is_refused(declare, settings, message):
    with pytest.raises(dm.DynamoldError, match=message):
        dm.train(declare().compile(), as_trials(study()), **settings)
