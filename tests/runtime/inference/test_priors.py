"""Priors, against SciPy's densities and the closed form of a normal mean."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import optimize, stats

import dynamold as dm

SEEN = np.random.default_rng(0).normal(3, 2, (4, 10, 1))
TRIALS = dm.Trials(dt=1, data={"y": SEEN})
MODE = (SEEN.sum() / 4 + 4) / 14
soak = pytest.mark.soak


def level(prior, **settings):
    net = dm.Network("level")
    net.observe("y", dm.Normal(net.parameter("level", 1.5, prior=prior, **settings), 2))
    return net


def of_data(x):
    return -stats.norm.logpdf(SEEN, x, 2).sum()


LOSS = of_data(MODE) - stats.norm.logpdf(MODE, 1, 0.5)


@pytest.fixture(scope="module")
def model():
    return level(dm.Normal(1, 0.5)).compile()


@pytest.mark.parametrize("method", ["adjoint", "forward"])
def test_the_models_own_loss_and_gradient_have_it(model, method):
    loss, gradient = model.loss_and_grad({"level": MODE + 1}, TRIALS, method)
    assert_allclose([model.loss({"level": MODE}, TRIALS), loss, gradient["level"]], [LOSS, LOSS + 7, 14])


@pytest.mark.parametrize("optimizer", [None, dm.LBFGS()])
def test_a_search_finds_the_posteriors_mode(model, optimizer):
    fit = dm.train(model, TRIALS, optimizer)
    assert_allclose([fit.params["level"], fit.losses[-1]], [MODE, LOSS], rtol=1e-6)


def test_the_errors_have_the_priors_curvature_and_the_criteria_leave_it_out(model):
    found = dm.analysis.uncertainty(dm.train(model, TRIALS))
    assert_allclose([found.errors["level"], found.aic], [14**-0.5, 2 * of_data(MODE) + 2], rtol=1e-6)
    assert_allclose(found.interval("level"), stats.norm.interval(0.95, MODE, 14**-0.5), rtol=1e-4)


@pytest.mark.parametrize("batch", [None, 1, 3])
def test_minibatches_count_it_once(model, batch):
    fits = dm.train_many(model, TRIALS, dm.SGD(1e-13), 2, params=[{"level": MODE}, {"level": 1.0}], batch=batch)
    assert_allclose([fit.losses[0] for fit in fits], [LOSS, of_data(1) - stats.norm.logpdf(1, 1, 0.5)])
    assert dm.train(model, TRIALS, dm.SGD(1e-3), 2000, batch=batch).params["level"] == pytest.approx(MODE, abs=0.02)


def test_the_held_out_loss_has_no_prior(model):
    fit = dm.train(model, TRIALS, validation=TRIALS)
    assert fit.validation[0] == pytest.approx(of_data(1.5))


def test_it_is_saved(model, tmp_path):
    dm.train(model, TRIALS, epochs=1).save(tmp_path / "fit")
    assert dm.train((fit := dm.load(tmp_path / "fit")).model, TRIALS, epochs=50, resume=fit).losses[
        -1
    ] == pytest.approx(LOSS)


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        (dm.Normal(1, 0.5), stats.norm(1, 0.5)),
        pytest.param(dm.Uniform(0.2, 2.5), stats.uniform(0.2, 2.3), marks=soak),
        pytest.param(dm.Gamma(3, 2), stats.gamma(3, scale=0.5), marks=soak),
        pytest.param(dm.Gamma(1, 2), stats.expon(scale=0.5), marks=soak),
        pytest.param(dm.LogUniform(0.2, 9), stats.loguniform(0.2, 9), marks=soak),
        pytest.param(dm.LogNormal(0.3, 0.2), stats.lognorm(0.2, scale=np.exp(0.3)), marks=soak),
        pytest.param(dm.Laplace(1, 0.5), stats.laplace(1, 0.5), marks=soak),
        pytest.param(dm.LogLaplace(0.3, 0.2), stats.loglaplace(5, scale=np.exp(0.3)), marks=soak),
        pytest.param(dm.Cauchy(1, 0.5), stats.cauchy(1, 0.5), marks=soak),
        pytest.param(dm.Rayleigh(0.7), stats.rayleigh(scale=0.7), marks=soak),
    ],
)
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0.5, np.inf), (0.5, 4)])
def test_it_is_a_density_within_the_bounds(prior, reference, bounds):
    def loss(x):
        return of_data(x) - reference.logpdf(x) + np.log(np.diff(reference.cdf(bounds))[0])

    f = (own := level(prior, bounds=bounds).compile()).objective(TRIALS)
    value, gradient = f.value_and_grad([[1.7], [2.0]])
    assert_allclose(value, [loss(1.7), loss(2.0)])
    assert_allclose(gradient[0], (loss(1.7 + 1e-6) - loss(1.7 - 1e-6)) / 2e-6, rtol=1e-6)
    assert np.isinf(f([0.4])) == (bounds[0] > 0.4)
    best = optimize.minimize_scalar(loss, bounds=(0.5, min(reference.support()[1], 4)), options={"xatol": 1e-9})
    assert dm.train(own, TRIALS).params["level"] == pytest.approx(best.x, rel=1e-5)


@soak
@pytest.mark.parametrize(
    ("kind", "truth"),
    [(dm.Gamma, (3, 2)), (dm.Cauchy, (1, 0.5)), (dm.LogLaplace, (0.3, 0.2)), (dm.Rayleigh, (0.7,))],
)
def test_the_further_distributions_can_be_observed(kind, truth):
    net, names = dm.Network("observed"), "ab"[: len(truth)]
    net.observe("y", kind(*(net.parameter(name, 1.0, scale="log") for name in names)))
    fit = dm.train(net.compile(), dm.Trials(dt=1, data={"y": kind(*truth)._draw(np.random.default_rng(0), (2000,))}))
    found = dm.analysis.uncertainty(fit)
    for name, true in zip(names, truth, strict=True):
        assert abs(fit.params[name] - true) < 3 * found.errors[name]
        assert np.ptp(found.interval(name)) == pytest.approx(3.92 * found.errors[name], rel=0.2)
    band, seen = found.band("y", prediction=True), fit.trials.data["y"]
    assert ((band.lower < seen) & (seen < band.upper)).mean() == pytest.approx(0.95, abs=0.015)


def test_masks_symmetry_rows_and_trained_arguments():
    net, mask = dm.Network("weights"), 1 - np.eye(3)
    spread, centre = net.parameter("spread", 0.7, prior=dm.Gamma(3, 2)), net.parameter("centre", 0.2)
    x, y = net.inputs("x", 3), net.layer("y", 3, bias=False)
    net.connect("w", x, y, mask=mask, symmetric=True, prior=dm.Normal(0, spread))
    mean = y.parameter("mean", [0.1, 0.2, 0.3], trainable=False)
    gain = y.parameter("gain", dm.Uniform(1, 2), bounds=(0, None), by="subject", prior=dm.Normal(mean + centre, spread))
    net.observe("seen", dm.Normal(gain * y.a, 1))
    trials = dm.Trials(dt=1, samples=1, data={"x": 1 + mask, "seen": mask}, by={"subject": [0, 1, 0]}, count=3)
    f = net.compile().objective(trials)

    def loss(x):
        p = f.params(x)
        means, predicted = p["mean"] + p["centre"], p["gain"][[0, 1, 0]] * ((1 + mask) @ p["w"].T)
        gains = stats.truncnorm.logpdf(p["gain"], -means / p["spread"], np.inf, means, p["spread"]).sum()
        weights = stats.norm.logpdf(p["w"][np.triu_indices(3, 1)], 0, p["spread"]).sum()
        return (
            -stats.norm.logpdf(mask, predicted).sum() - gains - weights - stats.gamma.logpdf(p["spread"], 3, scale=0.5)
        )

    value, gradient = f.value_and_grad(f.x0)
    assert value == pytest.approx(loss(f.x0), rel=1e-12)
    assert_allclose(gradient, optimize.approx_fprime(f.x0, loss), rtol=1e-4, atol=1e-5)
    assert "Priors" in str(net.derivatives())


@soak
def test_shooting_and_only_count_it_once():
    net = dm.Network("decay")
    x = net.state("x", net.parameter("start", 2.0, prior=dm.Normal(2, 1)))
    x.dynamics = -net.parameter("k", 0.5, prior=dm.Normal(0.6, 0.02)) * x
    net.observe("y", dm.Normal(x, 0.1))
    times, model = np.linspace(0, 4, 13), net.compile("rk4", 4)
    trials = dm.Trials(times=times, data={"y": (seen := 2 * np.exp(-0.4 * times))})

    def loss(k):
        priors = stats.norm.logpdf(k, 0.6, 0.02) + stats.norm.logpdf(0)
        return -stats.norm.logpdf(seen, 2 * np.exp(-k * times), 0.1).sum() - priors

    best = optimize.minimize_scalar(loss, (0.4, 0.6))
    error = (np.square(20 * times * np.exp(-best.x * times)).sum() + 0.02**-2) ** -0.5
    for shooting in (None, 4):
        fit = dm.train(model, trials, only=["k"], shooting=shooting)
        assert fit.params["k"] == pytest.approx(best.x, rel=1e-4)
        assert dm.analysis.uncertainty(fit).errors["k"] == pytest.approx(error, rel=1e-3)


def test_the_derivatives_show_it():
    derivatives = level(dm.Normal(1, 0.5)).derivatives()
    slope = derivatives.closed_form(derivatives.dP_dw["level"])
    assert float(slope.subs(derivatives.symbols["level"], 2)) == pytest.approx(4)
    assert "∂P/∂level" in str(derivatives)


@soak
def test_a_value_with_no_density_is_named():
    with pytest.raises(dm.DivergenceError, match="prior of 'level' has no finite density at 0"):
        dm.train(level(dm.Gamma(3, 2)).compile(), TRIALS, params={"level": 0.0})


def test_a_spread_that_would_collapse_is_warned_of():
    net = dm.Network("collapse")
    spread = net.parameter("spread", 1.0, scale="log")
    net.observe("y", dm.Normal(net.parameter("level", 1.5, prior=dm.Normal(0, spread)), 2))
    with pytest.warns(dm.DynamoldWarning, match="'spread' is trained together with 'level'"):
        dm.train(net.compile(), TRIALS, epochs=0)


def test_a_spread_that_would_grow_is_warned_of():
    net = dm.Network("growth")
    effect = net.parameter("spread", 1.0, scale="log") * net.parameter("z", 0.0, by="trial", prior=dm.Normal(0, 1))
    net.observe("y", dm.Normal(effect, 2))
    with pytest.warns(dm.DynamoldWarning, match=r"'spread' multiplies 'z'.*dm.Normal\(0, spread\)"):
        dm.train(net.compile(), TRIALS, epochs=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda net: {"prior": stats.norm()}, "Use a distribution of real numbers"),
        (lambda net: {"prior": dm.Poisson(1)}, "Use a distribution of real numbers"),
        (lambda net: {"prior": dm.Normal(0, 0)}, "no spread"),
        (lambda net: {"prior": dm.Uniform(2, 3)}, "range of its prior"),
        (lambda net: {"prior": dm.Normal(net.inputs("u", 1).a, 1)}, "covariate in the equations"),
        (lambda net: {"prior": dm.Normal(dm.t, 1)}, "only formulas of parameters"),
        (lambda net: {"prior": dm.Normal(dm.Network("other").parameter("m", 0.0), 1)}, "of this network"),
        (lambda net: {"prior": dm.Normal(net.inputs("u", 2).parameter("m", 0.0), 1)}, r"of shape \(2,\)"),
        (lambda net: {"prior": dm.Normal(net.parameter("m", 0.0, by="site"), 1), "by": "subject"}, "Nested"),
        (lambda net: {"prior": dm.Gamma(2, sp.exp(net.parameter("m", 0.0))), "bounds": (0, 2)}, "Drop the bounds"),
    ],
)
def test_what_is_no_prior_is_refused(settings, message):
    net = dm.Network("refused")
    with pytest.raises(dm.DeclarationError, match=message):
        net.parameter("p", 1.0, **settings(net))
