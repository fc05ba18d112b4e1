"""Each likelihood against SciPy, and its slopes against closed forms. The activations are a parameter, set at will."""

import functools

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import dynamold as dm

NAN = np.nan
CLASSES = 11  # more than one round of comparisons
both_dtypes = pytest.mark.parametrize("dtype", ["float64", "float32"])


@functools.cache
def scored(dtype):
    """One kernel holds all the measures, each on a group of its own. Those whose target is all NaN add nothing."""
    net = dm.Network("likelihoods")
    still = net.units("still", 1, bias=False)
    g, s, p = (net.layer(name, 3) for name in "gsp")
    r, q = net.layer("r", 3, output=dm.softplus), net.layer("q", 3, output=dm.relu)
    c = net.layer("c", CLASSES)
    net.error = (
        dm.errors.gaussian(g, g.data("for_g"))
        + dm.errors.gaussian(s, s.data("for_s"), s.parameter("std", 1.0))
        + dm.errors.poisson(p, p.data("for_p"))
        + dm.errors.poisson(r, r.data("for_r"), exposure=0.02, output=True)
        + dm.errors.poisson(q, q.data("for_q"), output=True)
        + dm.errors.cross_entropy(c, c.data("for_c"))
        + dm.errors.position(still, still.data("rest"))
    )
    return net.compile("euler", dtype=dtype)


def agrees(dtype, group, a, target, loss, slopes, **more):
    model = scored(dtype)
    data = {f"for_{name}": np.full((1, CLASSES if name == "c" else 3), NAN) for name in "gsprqc"}
    trials = dm.Trials(dt=1, samples=1, data=data | {f"for_{group}": [target], "rest": [[0]]})
    params = model.init(0) | {f"{group}.bias": np.array(a, float)} | more
    tolerance = 1e-12 if dtype == "float64" else 2e-5
    for method in ("adjoint", "forward"):
        found, gradient = model.loss_and_grad(params, trials, method)
        assert found == pytest.approx(loss, rel=tolerance, abs=tolerance)
        for name, slope in gradient.items():
            expected = np.nan_to_num(slopes.get(name, 0.0))
            np.testing.assert_allclose(slope, expected, rtol=tolerance, atol=tolerance, err_msg=name)


@both_dtypes
@pytest.mark.parametrize(
    "a, target, std",
    [
        ([0.5, -1, 2], [1, 0.25, -3], [0.5, 1, 3]),
        ([0.5, -1, 2], [1, NAN, -3], [0.5, 1e-30, 3]),
        ([0.5, -1, 2], [NAN] * 3, [0.5, 1, 3]),
        ([3e25, 3e-25, 0], [1e25, 1e-25, 0], [1e25, 1e-25, 1]),  # the squares are beyond float32
    ],
)
def test_gaussian(dtype, a, target, std):
    a, target, std = map(np.array, (a, target, std))
    loss, z = -np.nansum(stats.norm.logpdf(target, a, std)), (a - target) / std
    agrees(dtype, "g", a, target, loss, {"g.bias": z / std, "g_log_std": 1 - z**2}, g_log_std=np.log(std))
    agrees(dtype, "s", a, target, loss, {"s.bias": z / std, "std": (1 - z**2) / std}, std=std)


@both_dtypes
@pytest.mark.parametrize(
    "a, counts",
    [([0.5, -1, 3], [2, 0, 17]), ([0.5, 800, 29], [2, NAN, 1]), ([1, 2, 3], [NAN] * 3), ([-60, -60, 0], [0, 3, 1])],
)
def test_poisson(dtype, a, counts):
    a, counts = np.array(a, float), np.array(counts)
    rate = np.exp(np.where(np.isnan(counts), 0, a))
    agrees(dtype, "p", a, counts, -np.nansum(stats.poisson.logpmf(counts, rate)), {"p.bias": rate - counts})
    rate = np.logaddexp(0, a)
    loss = -np.nansum(stats.poisson.logpmf(counts, 0.02 * rate))
    agrees(dtype, "r", a, counts, loss, {"r.bias": (0.02 - counts / rate) * special.expit(a)})


@both_dtypes
def test_poisson_where_the_rate_is_out_of_range(dtype):
    agrees(dtype, "p", [-800, -800, 0], [0, 1, NAN], 800, {"p.bias": [0, -1, 0]})
    agrees(dtype, "r", [-800, -800, 0], [0, 1, NAN], 800 - np.log(0.02), {"r.bias": [0, -1, 0]})
    agrees(dtype, "p", [800, 0, 0], [0, NAN, NAN], np.exp(30) * 771, {"p.bias": [np.exp(30), 0, 0]})
    agrees(dtype, "q", [-1, 2, -1], [0, 3, NAN], -stats.poisson.logpmf(3, 2), {"q.bias": [0, -0.5, 0]})


@both_dtypes
@pytest.mark.parametrize("scale, shift", [(1, 0), (1, 1024), (1, -1024), (500, 0), (2.0**100, 0)])
@pytest.mark.parametrize("kind", ["first", "last", "soft", "gaps", "none"])
def test_cross_entropy(dtype, scale, shift, kind):
    a = scale * np.array([-3, 1, 0.5, 2, -1, 0, 0.25, -2, 1.5, -0.5, 2.5]) + shift
    one_hot, soft = np.eye(CLASSES), np.arange(CLASSES) / 55
    gaps = np.where(one_hot[3], 1, NAN)
    target = {"first": one_hot[0], "last": one_hot[-1], "soft": soft, "gaps": gaps, "none": NAN * soft}[kind]
    known = np.nan_to_num(target)
    slope = known.sum() * special.softmax(a) - known
    agrees(dtype, "c", a, target, -known @ special.log_softmax(a), {"c.bias": slope})


def test_training_finds_the_maximum_likelihood_despite_gaps():
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=(1, 200))
    data = {"for_g": rng.normal(2, [0.5, 1, 3], (1, 200, 3)), "for_p": rng.poisson([1, 4, 9], (1, 200, 3)) * 1.0}
    data["for_c"] = np.eye(CLASSES)[labels]
    for array in data.values():
        array[:, ::3] = NAN
    rest = {"for_s": data["for_g"], "for_r": [[0, 0, 0]], "for_q": [[0, 0, 0]], "rest": [[0]]}
    trials = dm.Trials(dt=1, data=data | rest)
    fit = dm.train(scored("float64"), trials, dm.Adam(0.05, schedule=dm.Cosine()), epochs=1500)
    means = {name: np.nanmean(array[0], axis=0) for name, array in data.items()}
    np.testing.assert_allclose(fit.params["g.bias"], means["for_g"], rtol=1e-3)
    np.testing.assert_allclose(np.exp(fit.params["g_log_std"]), np.nanstd(data["for_g"][0], axis=0), rtol=1e-3)
    np.testing.assert_allclose(np.exp(fit.params["p.bias"]), means["for_p"], rtol=1e-3)
    np.testing.assert_allclose(special.softmax(fit.params["c.bias"]), means["for_c"], rtol=1e-3)


def test_a_negative_count_is_refused_and_a_fraction_is_not():
    model = scored("float64")
    data = {f"for_{name}": np.full((1, CLASSES if name == "c" else 3), NAN) for name in "gsprqc"} | {"rest": [[0]]}
    assert np.isfinite(model.loss(model.init(0), dm.Trials(dt=1, samples=1, data=data | {"for_p": [[0.5, 1, 2]]})))
    with pytest.raises(dm.DataError, match="'for_p' is -1 in trial 0, sample 0, unit 1"):
        model.loss(model.init(0), dm.Trials(dt=1, samples=1, data=data | {"for_p": [[0, -1, 2]]}))


def test_each_trained_spread_has_its_own_name():
    net = dm.Network("two")
    y = net.units("y", 2)
    error = dm.errors.gaussian(y, y.data("one")) + dm.errors.gaussian(y, y.data("other"), output=True)
    assert {"y_log_std", "y_log_std1"} <= {symbol.name for symbol in error.atoms(sp.Symbol)}


@pytest.mark.parametrize(
    "measure, size, options, message",
    [
        (dm.errors.gaussian, 2, {"std": 0}, "std"),
        (dm.errors.poisson, 2, {"exposure": -1}, "exposure"),
        (dm.errors.cross_entropy, 1, {}, "a unit for each class"),
        (dm.errors.cross_entropy, 1001, {}, "from 2 to 1,000"),
    ],
)
def test_what_has_no_meaning_is_refused(measure, size, options, message):
    y = dm.Network("bad").units("y", size)
    with pytest.raises(dm.DeclarationError, match=message):
        measure(y, y.data("target"), **options)
