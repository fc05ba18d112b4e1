"""Fits of observations, against SciPy and closed forms."""

import functools
import pickle

import numpy as np
import pytest
import sympy as sp
from exported import assert_matches, run_in_c
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import dynamold as dm

TIMES, LM = np.linspace(0, 4, 25), dm.LevenbergMarquardt()
NOISE = np.random.default_rng(0).normal(size=(2, 25))


def curve(times, first, k):
    return first * np.exp(-k * times)


def decay(distribution=lambda net, x: x):
    net = dm.Network("decay")
    x = net.state("x", net.parameter("first", 30.0))
    x.dynamics = -net.parameter("k", 1.0) * x
    net.observe("y", distribution(net, x))
    return net


@functools.cache
def plain():
    return decay().compile(rtol=1e-9)


@functools.cache
def plain_fit():
    seen = np.where(np.arange(25) % 7 == 3, np.nan, curve(TIMES, 50, 0.6) + 2 * NOISE[0])
    return converged(plain(), dm.Trials(times=TIMES, data={"y": seen})), TIMES[~np.isnan(seen)], seen[~np.isnan(seen)]


def converged(model, trials, optimizer=LM, **options):
    fit = dm.train(model, trials, optimizer, **options)
    assert fit.status == "converged"
    return fit


def estimates(fit, names=("first", "k")):
    return [fit.params[name] for name in names]


def least(function, start):
    return optimize.minimize(function, start, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-11})


def test_default_noise_gives_the_estimates_errors_and_intervals_of_least_squares():
    fit, times, seen = plain_fit()
    wanted, covariance = optimize.curve_fit(curve, times, seen, [50, 0.6], xtol=1e-14, ftol=1e-14)
    squares, left = ((curve(times, *wanted) - seen) ** 2).sum(), len(seen) - 2
    std, found = np.sqrt(squares / len(seen)), dm.analysis.uncertainty(fit)
    assert_allclose(estimates(fit, ("first", "k", "y.std")), [*wanted, std], rtol=1e-5)
    assert_allclose(fit.losses[-1], -stats.norm.logpdf(seen, curve(times, *wanted), std).sum(), rtol=1e-8)
    assert_allclose([found.errors["first"], found.errors["k"]], np.sqrt(covariance.diagonal()), rtol=1e-4)
    assert found.degrees_of_freedom == left and "least squares" in repr(found)
    for k in found.interval("k"):
        shape = curve(times, 1, k)
        rise = ((shape * (shape @ seen) / (shape @ shape) - seen) ** 2).sum() / squares - 1
        assert_allclose(left * rise, stats.f.ppf(0.95, 1, left), rtol=1e-3)
    low, high = found.interval("y.std")
    assert low < std < high
    band, slopes = found.band("y"), curve(TIMES, *wanted)[:, None] * np.c_[np.ones(25) / wanted[0], -TIMES]
    reach = stats.t.ppf(0.975, left) * np.sqrt(((slopes @ covariance) * slopes).sum(axis=1))
    assert_allclose((band.upper - band.estimate).ravel(), reach, rtol=1e-3)


@pytest.mark.soak
def test_other_optimisers_many_starts_shooting_and_resuming_agree(tmp_path):
    fit = plain_fit()[0]
    names, errors = list(fit.params), dm.analysis.uncertainty(fit).errors
    shot = converged(plain(), fit.trials, shooting=6)
    for other in (
        converged(plain(), fit.trials, dm.LBFGS()),
        shot,
        *dm.train_many(plain(), fit.trials, LM, seeds=range(2)),
    ):
        assert_allclose(estimates(other, names), estimates(fit, names), rtol=1e-4)
    assert_allclose(dm.analysis.uncertainty(shot).errors["k"], errors["k"], rtol=1e-2)
    dm.train(plain(), fit.trials, LM, 2).save(tmp_path / "fit")
    assert estimates(dm.train(plain(), fit.trials, LM, 100, resume=tmp_path / "fit"), names) == estimates(fit, names)


def test_a_fixed_noise_is_known():
    fit, times, seen = plain_fit()
    fit = converged(plain(), fit.trials, params=plain().init(0) | {"y.std": 3.0}, fixed=["y.std"])
    covariance = optimize.curve_fit(curve, times, seen, [50, 0.6], np.full(len(seen), 3.0), absolute_sigma=True)[1]
    assert fit.params["y.std"] == 3
    assert_allclose(dm.analysis.uncertainty(fit).errors["k"], covariance[1, 1] ** 0.5, rtol=1e-4)


@pytest.mark.parametrize("optimizer", [LM, dm.LBFGS()])
def test_exact_data(optimizer):
    fit = converged(plain(), dm.Trials(times=TIMES, data={"y": curve(TIMES, 50, 0.6)}), optimizer)
    assert_allclose(estimates(fit), [50, 0.6], rtol=1e-7)
    assert dm.analysis.uncertainty(fit).errors["k"] < 1e-7


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_line_needs_no_state_and_may_fit_to_the_last_bit(dtype):
    net = dm.Network("line")
    net.observe("y", net.parameter("a", 0.0) + net.parameter("b", 1.0) * dm.t)
    model, times = net.compile(dtype=dtype), np.arange(25.0)
    for seen in (0 * times, times, 3 + 0.5 * times, 3 + 0.5 * times + NOISE[0]):
        fit, wanted = converged(model, dm.Trials(times=times, data={"y": seen})), stats.linregress(times, seen)
        assert_allclose(estimates(fit, "ab"), [wanted.intercept, wanted.slope], rtol=1e-3, atol=1e-6)
    assert_allclose(dm.analysis.uncertainty(fit).errors["b"], wanted.stderr, rtol=1e-4)


def test_a_fit_without_groups_is_reported(tmp_path):
    net = dm.Network("level")
    net.observe("y", net.parameter("level", 0.0))
    fit = converged(net.compile(), dm.Trials(times=TIMES, data={"y": NOISE[0]}))
    assert_allclose(estimates(fit, ("level", "y.std")), [NOISE[0].mean(), NOISE[0].std()], rtol=1e-6)
    dm.analysis.report(fit, tmp_path / "report.html")  # a part that fails gives a warning
    curve, rings = dm.analysis.plots.activations(fit, Figure().subplots()).lines[:2]
    assert_allclose([curve.get_ydata(), rings.get_ydata()], np.broadcast_arrays(NOISE[0].mean(), NOISE[0]), rtol=1e-6)


def test_the_units_of_two_observed_quantities_do_not_matter():
    net = decay()
    net.observe("lost", net.parameter("unit", 1.0, trainable=False) * (50 - net.groups["x"]))
    model, seen = net.compile(rtol=1e-9), curve(TIMES, 50, 0.6) + NOISE * [[3], [0.5]]
    wanted = least(lambda x: np.log(((curve(TIMES, *x) - seen) ** 2).sum(axis=1)).sum(), [50, 0.6]).x
    for unit in (1e-9, 1.0, 1e9):
        trials = dm.Trials(times=TIMES, data={"y": seen[0], "lost": unit * (50 - seen[1])})
        assert_allclose(estimates(converged(model, trials, params=model.init(0) | {"unit": unit})), wanted, rtol=1e-5)


def spread(net):
    return net.parameter("spread", 1.0, scale="log")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda net, x: dm.Normal(x, spread(net) * x), lambda x, s: stats.norm(x, s * x / 10)),
        (lambda net, x: dm.LogNormal(sp.log(x), spread(net)), lambda x, s: stats.lognorm(s / 10, scale=x)),
        (lambda net, x: dm.Laplace(x, spread(net)), lambda x, s: stats.laplace(x, s)),
        (lambda net, x: dm.NegativeBinomial(x, spread(net)), lambda x, s: stats.nbinom(s, s / (s + x))),
        (lambda net, x: dm.Poisson(x), lambda x, s: stats.poisson(x)),
    ],
    ids=["proportional", "lognormal", "laplace", "overdispersed", "poisson"],
)
def test_levenberg_marquardt_finds_the_maximum_likelihood(ours, theirs):
    seen = theirs(curve(TIMES, 50, 0.6), 2).rvs(random_state=1).astype(float)

    def loss(x):
        each = theirs(curve(TIMES, *x[:2]), x[2])
        return -(each.logpmf if hasattr(each, "pmf") else each.logpdf)(seen).sum()

    fit = converged(decay(ours).compile(rtol=1e-9), dm.Trials(times=TIMES, data={"y": seen}))
    wanted = least(loss, least(loss, [50, 0.6, 2]).x)
    assert_allclose(fit.losses[-1], wanted.fun, rtol=1e-7)
    assert_allclose(estimates(fit), wanted.x[:2], rtol=1e-3)
    assert dm.analysis.uncertainty(fit).degrees_of_freedom == np.inf


def test_a_missing_reading_where_the_spread_is_zero():
    net = decay(lambda net, x: dm.Normal(rise := x * dm.t, spread(net) * rise))
    seen = np.where(TIMES > 0, curve(TIMES, 50, 0.6) * TIMES * (1 + NOISE[0] / 10), np.nan)
    model = net.compile(rtol=1e-9)
    whole, later = (dm.Trials(times=TIMES[at:], t0=0, data={"y": seen[at:]}) for at in (0, 1))
    assert_allclose(estimates(converged(model, whole)), estimates(converged(model, later)), rtol=1e-6)


@pytest.mark.parametrize("by_index", [True, False])
def test_choices_have_the_errors_of_a_conditional_logit(by_index):
    rng = np.random.default_rng(0)
    value = rng.normal(size=(100, 3))
    chosen = (1.5 * value + rng.gumbel(size=value.shape)).argmax(axis=1)
    net = dm.Network("choice")
    given, logits = net.inputs("value", 3), net.layer("logits", 3, bias=False)
    link = net.connect("link", given, logits, mask=np.eye(3), init=1.0, trainable=False)
    link.term *= net.parameter("beta", 0.1)
    if by_index:
        net.observe("chosen", dm.Categorical(logits=logits))
    else:
        net.error, net.integrate = dm.errors.cross_entropy(logits, logits.data("chosen")), "sum"
    trials = dm.Trials(dt=1, data={"value": value[None], "chosen": chosen if by_index else np.eye(3)[chosen][None]})
    beta, model = least(lambda b: -special.log_softmax(b * value, 1)[range(100), chosen].sum(), [1.0]).x, net.compile()
    p = special.softmax(beta * value, 1)
    information = ((p * value**2).sum(axis=1) - (p * value).sum(axis=1) ** 2).sum()
    for optimizer in (LM, dm.LBFGS()):
        fit = converged(model, trials, optimizer)
        assert_allclose(fit.params["beta"], beta[0], rtol=1e-5)
        assert_allclose(dm.analysis.uncertainty(fit).errors["beta"], information**-0.5, rtol=1e-4)


def test_units_subjects_a_shared_name_and_a_penalty():
    net = dm.Network("cohort")
    level = net.state("level", size=2)
    mean = level.parameter("mean", 0.0, by="subject")
    level.dynamics, level.start, net.error = 0, mean, dm.sum(mean**2) / 2
    net.observe("level", dm.Normal(level, 0.5))
    seen = np.stack([NOISE.T + 1, NOISE.T - 2])
    trials = dm.Trials(times=TIMES, data={"level": seen}, lengths=[25, 10], by={"subject": ["ann", "bo"]})
    fit = converged(net.compile(), trials)
    assert_allclose(fit.params["mean"], [0.8 * seen[0].mean(axis=0), 0.8 * seen[1, :10].mean(axis=0)], rtol=1e-6)
    assert {"level.a[0]", "level.data[0]"} <= set(fit.model.simulate(fit.params, trials).to_frame())


def test_what_only_runs_the_model_needs_neither_data_nor_noise(tmp_path):
    params, trials = {"first": 50.0, "k": 0.6}, dm.Trials(times=TIMES)
    run = plain().simulate(params, trials)
    assert_allclose(run["y"].ravel(), curve(TIMES, 50, 0.6), rtol=1e-7)
    assert_matches(run_in_c(plain(), params, trials, tmp_path), run, 1e-6)
    assert_allclose(plain().jacobian(params, trials), [[[-0.6]]])
    assert_allclose(dm.analysis.fixed_points(plain(), params)[0].eigenvalues, [-0.6])
    with pytest.raises(dm.DataError, match=r"lacks 'y\.std'"):
        plain().loss(params, plain_fit()[0].trials)
    with pytest.raises(dm.DataError, match="lacks 'k'"):
        plain().simulate({"first": 1.0}, trials)


def test_a_fit_is_saved_printed_swept_and_reported(tmp_path):
    fit = plain_fit()[0]
    fit.save(tmp_path / "fit")
    for again in (dm.load(tmp_path / "fit").model, pickle.loads(pickle.dumps(fit.model))):
        assert again.source == fit.model.source
    assert {"y.std"} == set(fit.model.network.derivatives().dE_dw)
    swept = dm.sweep(plain(), fit.trials, optimizer=LM).fit(0)
    assert estimates(swept) == estimates(fit)
    dm.analysis.report(fit, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "y.std" in page and "The measurements and the fitted model" in page


@pytest.mark.parametrize("method", ["adjoint", "forward"])
def test_by_default_each_reading_counts_once(method):
    net = dm.Network("level")
    y = net.state("y", net.parameter("level", 1.0))
    y.dynamics, net.error = 0, dm.errors.position(y, y.data("seen"))
    assert net.integrate == "mean" and decay().integrate == "sum"
    rng, model = np.random.default_rng(0), net.compile("euler")
    seen, lengths = rng.normal(size=(40, 6, 1)), rng.integers(1, 7, 40)
    trials = dm.Trials(times=[0, 0.25, 0.5, 1, 8, 48], data={"seen": seen}, lengths=lengths)
    readings = seen[np.arange(6) < lengths[:, None]]
    loss, gradient = model.loss_and_grad({"level": 1.0}, trials, method)
    assert_allclose([loss, gradient["level"]], [np.mean((1 - readings) ** 2) / 2, 1 - readings.mean()])
    for optimizer in (LM, dm.LBFGS()):
        assert_allclose(converged(model, trials, optimizer).params["level"], readings.mean(), atol=1e-6)
    assert_allclose(dm.train(model, trials, dm.SGD(1e-300), 1, batch=7, method=method).losses[0], loss)
    assert_allclose(model.vjp({"level": 1.0}, trials, {"y": np.ones_like(seen)}).params["level"], len(readings))


@pytest.mark.parametrize("truth", [(600, 0.25, -0.5), (2130, 0.4, 0.3)])
def test_a_rate_that_ran_onto_a_plateau_while_the_amplitude_was_far_off_comes_back(truth):
    net, ages = dm.Network("growth"), np.arange(1, 15.0)
    size, rate, birth = (net.parameter(name, 1.0) for name in ("size", "rate", "birth"))
    net.observe("y", size * (1 - sp.exp(-rate * (dm.t - birth))))
    seen = truth[0] * (1 - np.exp(-truth[1] * (ages - truth[2])))
    fit = dm.train(net.compile(), dm.Trials(times=ages, data={"y": seen}))
    assert fit.status == "converged"
    assert_allclose([fit.params[name] for name in ("size", "rate", "birth")], truth, 1e-6)
