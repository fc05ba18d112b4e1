"""Multiple shooting."""

import warnings

import numpy as np
import pytest
import sympy as sp
from fitting.measurements import TIMES, TRIALS, curve, lorenz, rise, rise_network
from networks import assert_same_bits
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import solve_ivp

import dynamold as dm


@pytest.mark.parametrize("measured", ["xyz", "x"])
def test_a_chaotic_record_gives_its_parameters(measured):
    model, trials = lorenz(measured)
    fit = dm.train(model, trials, dm.LevenbergMarquardt(), epochs=200, shooting=25)
    assert fit.status == "converged"
    assert fit.params.keys() == model.init(0).keys()
    assert_allclose([fit.params[name] for name in "srb"], [10, 28, 8 / 3], rtol=0.01)
    assert_allclose(fit.losses[-1], len(measured) * 0.3**2 / 2, rtol=0.1)  # the noise alone is left
    assert fit.step_error < 1e-4


@pytest.mark.parametrize(("optimizer", "rtol"), [(dm.LevenbergMarquardt(), 1e-5), (dm.LBFGS(), 1e-3)], ids=repr)
@pytest.mark.parametrize("samples", [1, 7, 100])
def test_joined_segments_have_the_optimum_of_whole_trials(optimizer, rtol, samples):
    rng = np.random.default_rng(0)
    seen = curve(0.8, np.array([[2], [3], [2]])) + rng.normal(0, 0.1, (3, len(TIMES)))
    seen[rng.random(seen.shape) < 0.2] = np.nan
    given = {"lengths": [25, 15, 1], "start": {"y": [[0.1], [0], [0.2]]}, "by": {"subject": ["a", "b", "a"]}}
    trials, model = dm.Trials(times=TIMES, data={"seen": seen[..., None]}, **given), rise(by="subject")
    whole, shot = (
        dm.train(model, trials, dm.LevenbergMarquardt()),
        dm.train(model, trials, optimizer, 5000, shooting=samples),
    )
    assert (shot.status, shot.labels) == ("converged", whole.labels)
    assert_allclose(np.append(*shot.params.values()), np.append(*whole.params.values()), rtol=rtol)
    assert_allclose(shot.losses[-1], whole.losses[-1], rtol=1e-3)


def test_segments_that_are_still_apart_warn_and_resume(tmp_path):
    settings = {"optimizer": dm.LevenbergMarquardt(), "shooting": 5}
    with pytest.warns(dm.DynamoldWarning, match="before the segments had joined"):
        dm.train(rise(), TRIALS, epochs=8, checkpoint=tmp_path / "fit", **settings)
    resumed = dm.train(rise(), TRIALS, epochs=200, resume=tmp_path / "fit", **settings)
    assert_same_bits(resumed.params, dm.train_many(rise(), TRIALS, seeds=[1, 0], **settings)[1].params)


def test_what_cannot_be_cut_is_refused():
    with pytest.raises(dm.DataError, match="LevenbergMarquardt"):
        dm.train(rise(), TRIALS, dm.Adam(), shooting=5)
    with pytest.raises(dm.DataError, match="shooting"):
        dm.train(rise(), TRIALS, dm.LBFGS(), shooting=0)
    with pytest.raises(dm.DataError, match="end="):
        dm.train(rise(), TRIALS.replace(end=dm.End(time=3)), dm.LBFGS(), shooting=5)
    with pytest.raises(dm.DataError, match="segments, which it cannot do with a steady state"):
        dm.train(rise_network().compile(), TRIALS.replace(equilibrate={}), shooting=5)


def test_a_sweep_varies_the_segments():
    sweep = dm.sweep(rise(), TRIALS, dm.LevenbergMarquardt(), vary={"shooting": [None, 5]})
    assert_same_bits(sweep.fit(1).params, dm.train(rise(), TRIALS, dm.LevenbergMarquardt(), shooting=5).params)
    assert sweep.fit(0).epochs < sweep.fit(1).epochs


def test_segments_join_where_a_variable_is_a_billionth_of_its_range():
    net = dm.Network("decay")
    x = net.units("x", 1, output=dm.identity, bias=False)
    x.dynamics, x.start = -net.parameter("k", 1.0, scale="log") * x.a, net.parameter("first", 1e6, scale="log")
    net.error, net.integrate = dm.sum((sp.log(x.a) - sp.log(x.data("y"))) ** 2), "sum"
    model, times = net.compile("rk4", substeps=8), np.linspace(0, 30, 41)
    logs = 14.5 - 0.7 * times + np.random.default_rng(1).normal(0, 0.2, 41)
    trials, line = dm.Trials(times=times, data={"y": np.exp(logs)[None, :, None]}), stats.linregress(times, logs)
    fit = dm.train(model, trials, dm.LevenbergMarquardt(), shooting=5)
    assert fit.status == "converged"
    assert_allclose([fit.params["k"], fit.losses[-1]], [-line.slope, model.loss(fit.params, trials)], rtol=1e-4)
    assert_allclose(dm.analysis.uncertainty(fit).errors["k"], line.stderr, rtol=1e-3)


def test_segments_too_short_for_their_hidden_variables_are_refused():
    with pytest.raises(dm.DataError, match=r"3 readings and 3 free starting values.* shooting=4 at the least"):
        dm.train(*lorenz("x"), shooting=3)


@pytest.mark.soak
def test_gaps_where_a_hidden_predator_is_rare_do_not_pass_for_joined():
    net, times = dm.Network("prey"), np.linspace(0, 20, 61)
    a, b, c = (net.parameter(name, 1.0, scale="log") for name in "abc")
    x, y = (net.state(name, net.parameter(f"{name}0", first, scale="log")) for name, first in (("x", 2.0), ("y", 1.0)))
    x.dynamics, y.dynamics = (a - y) * x, (b * x - c) * y
    net.observe("prey", x)
    true = solve_ivp(lambda t, s: [(1 - s[1]) * s[0], (s[0] - 1) * s[1]], (0, 20), [2, 1], t_eval=times, rtol=1e-9).y[0]
    model, trials = (
        net.compile(),
        dm.Trials(times=times, data={"prey": true + np.random.default_rng(3).normal(0, 0.6, 61)}),
    )
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        fit = dm.train(model, trials, epochs=400, shooting=5)
    if fit.status == "converged":
        assert_allclose(model.loss(fit.params, trials), fit.losses[-1], rtol=1e-3)
    else:
        assert "before the segments had joined" in str(said[0].message)
