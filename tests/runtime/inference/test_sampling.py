"""Draws from posteriors that have closed forms."""

import os
import signal
import threading
import time

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import dynamold as dm

arviz = pytest.importorskip("arviz")
pytest.importorskip("nutpie")

COUNTS = dm.Trials(dt=1, data={"n": [1, np.nan, 4, 2]})
BRIEF = {"draws": 20, "tune": 50, "predictive": False}
briefly = pytest.mark.filterwarnings("ignore::dynamold.DynamoldWarning")


def counts(**settings):
    net = dm.Network("counts")
    net.observe("n", dm.Poisson(net.parameter("rate", 2.0, **settings)))
    return net


@pytest.fixture(scope="module")
def model():
    return counts(scale="log", prior=dm.Gamma(3, 2)).compile()


def test_the_posterior_and_the_predictions_are_those_of_the_conjugate_prior(model):
    result = dm.sample(model, COUNTS)
    rates, predicted = result.posterior["rate"].values, result.posterior_predictive["n"]
    assert rates.shape == (4, 1000) and stats.kstest(rates[:, ::5].ravel(), "gamma", (10, 0, 1 / 5)).pvalue > 0.01
    assert_array_equal([result.observed_data["n"], predicted["n_time"]], [[1, 4, 2], [0, 2, 3]])
    assert_allclose([predicted.mean(), predicted.var()], stats.nbinom.stats(10, 5 / 6), rtol=0.06)
    assert_allclose(result.log_likelihood["n"], stats.poisson.logpmf([1, 4, 2], rates[..., None]))
    left_out = [stats.nbinom.logpmf(n, 10 - n, 4 / 5) for n in (1, 4, 2)]
    assert arviz.loo(result).elpd_loo == pytest.approx(sum(left_out), abs=0.1)
    assert result.observed_data["n"].dtype == predicted.dtype == np.int64
    assert arviz.plot_ppc(result, num_pp_samples=5, random_seed=0).lines


@pytest.mark.parametrize(
    "settings",
    [{"scale": "log"}, {"bounds": (0, None)}, {"bounds": (1.5, 3), "scale": "log"}, {"bounds": (2, 2.5)}],
)
def test_without_a_prior_it_is_flat_within_the_bounds(settings):
    rates = dm.sample(counts(**settings).compile(), COUNTS, predictive=False).posterior["rate"].values
    exact, (lower, upper) = stats.gamma(8, scale=1 / 3), settings.get("bounds", (0, None))
    below, above = exact.cdf([lower, upper or np.inf])
    assert stats.kstest((exact.cdf(rates[:, ::5].ravel()) - below) / (above - below), "uniform").pvalue > 0.01


@pytest.mark.soak
def test_rows_have_their_labels_and_an_upper_bound_is_kept():
    net = dm.Network("subjects")
    net.observe("y", dm.Normal(net.parameter("level", -1.0, bounds=(None, 0), by="subject"), 1))
    trials = dm.Trials(times=[0], data={"y": [[[0.0]], [[-9.0]]]}, by={"subject": ["ann", "bo"]})
    levels = dm.sample(net.compile(), trials, predictive=False).posterior["level"]
    assert_allclose(levels.sel(subject=["bo", "ann"]).mean(["chain", "draw"]), [-9, -stats.halfnorm.mean()], atol=0.06)


@briefly
def test_a_seed_repeats_on_any_number_of_threads(model):
    first, again, other = (
        dm.sample(model, COUNTS, seed=seed, threads=threads, **BRIEF | {"predictive": True})
        for seed, threads in ((1, 1), (1, 3), (2, 1))
    )
    assert first.posterior.equals(again.posterior) and first.posterior_predictive.equals(again.posterior_predictive)
    assert not first.posterior.equals(other.posterior)


def test_failed_runs_are_rejected_and_bad_chains_are_warned_of():
    net = dm.Network("root")
    net.observe("y", dm.Normal(sp.sqrt(net.parameter("square", 1.0)), 1))
    with pytest.warns(dm.DynamoldWarning) as caught:
        result = dm.sample(model := net.compile(), trials := dm.Trials(dt=1, data={"y": [0.0, 0.0]}), **BRIEF)
    assert result.posterior["square"].min() > 0
    assert "target_accept" in str(caught[0].message) and "R-hat" in str(caught[1].message)
    with pytest.raises(dm.DivergenceError, match="not finite"):
        dm.sample(model, trials, params={"square": -1.0})


@briefly
def test_ctrl_c_stops_the_chains(model):
    dm.sample(model, COUNTS, **BRIEF)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        dm.sample(model, COUNTS, draws=500_000, predictive=False, threads=1)
    time.sleep(0.1)
    used = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - used < 0.05


def test_a_loss_that_is_no_log_density_is_refused():
    net = dm.Network("squares")
    y = net.layer("y", 1)
    net.error = dm.sum((y.a - y.data("n")) ** 2)
    with pytest.raises(dm.DeclarationError, match=r"needs a log-density.*net\.observe"):
        dm.sample(net.compile(), COUNTS)
    with pytest.raises(dm.DeclarationError, match="integrate='mean'"):
        dm.sample(net.compile(), COUNTS, likelihood=True)
