"""What someone who fits sees: the picture, the report and the notebook's tables, against closed forms."""

import dataclasses
import functools
import html
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from fitting.measurements import SEEN, TIMES, curve, rise
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.interpolate import CubicSpline

import dynamold as dm
from dynamold.analysis import plots, report, uncertainty
from dynamold.analysis.plots.courses import _finer
from dynamold.analysis.reporting.notebook import fit_html, network_html
from dynamold.dsl.description import Description

WHEN = np.array([1, 2, 4, 12, 13, 16, 24, 30.0])
DOSES = 100.0 * np.isin(WHEN, [1, 12])
SUBJECTS, LENGTHS = ["Ann", "Bo", "<b>Cy</b>", "$Di$", "Ed"], [8, 8, 6, 8, 8]


@pytest.fixture(autouse=True)
def no_figure_is_left():
    yield
    plt.close("all")


def amount(k, times):
    return sum(np.where(times > given, 100 * np.exp(-k * (times - given)), 0) for given in (1, 12))


@functools.cache
def dosed():
    net = dm.Network("<i>doses</i>")
    body = net.state("amount")
    body.dynamics, body.impulse = -net.parameter("k", 0.5) * body, net.inputs("dose", 1)
    net.observe("conc", body / net.parameter("V", 10.0, by="subject"))
    seen = amount(0.12, WHEN) / np.c_[[30, 45, 22, 60, 38]] + np.random.default_rng(0).normal(0, 0.1, (5, 8))
    data = {"dose": DOSES, "conc": seen[..., None]}
    return dm.train(net.compile(), dm.Trials(times=WHEN, t0=0, data=data, lengths=LENGTHS, by={"subject": SUBJECTS}))


def test_each_subject_has_its_points_under_a_smooth_curve_with_the_same_doses():
    fit = dosed()
    axes = plots.measurements(fit).figure.axes
    assert [ax.get_title().replace("\\", "") for ax in axes] == [f"subject {name}" for name in SUBJECTS]
    for at, ax in enumerate(axes):
        points, line = (own.get_xydata()[np.isfinite(own.get_ydata())].T for own in ax.lines)
        assert_array_equal(points, np.array([WHEN, fit.trials.data["conc"][at, :, 0]])[:, : LENGTHS[at]])
        assert line.shape[1] > 200 and (line[0, 0], line[0, -1]) == (0, WHEN[LENGTHS[at] - 1])
        assert_allclose(line[1], amount(fit.params["k"], line[0]) / fit.params["V"][at], rtol=1e-4)


def test_an_unmeasured_state_has_the_band_of_the_delta_method():
    u, k = uncertainty(dosed()), dosed().params["k"]
    ax = plots.measurements(u, Figure().subplots(), name="amount", trial=0, level=0.9)
    x, y = ax.collections[0].get_paths()[0].vertices.T
    slope = (amount(k + 1e-6, x) - amount(k - 1e-6, x)) / 2e-6
    reach = stats.t.ppf(0.95, sum(LENGTHS) - 6) * u.errors["k"] * abs(slope)
    assert_allclose(abs(y - amount(k, x)), reach, rtol=1e-3, atol=1e-3)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["fitted", "90% band"]


def test_replicates_share_a_curve_also_with_an_error_of_ones_own():
    fit = dm.train(rise(), dm.Trials(times=TIMES, data={"seen": np.stack([SEEN, SEEN + 0.1])[..., None]}))
    (ax,) = plots.measurements(fit, level=None).figure.axes
    points, line = ax.lines
    assert len(points.get_xdata()) == 2 * len(TIMES) and not ax.collections
    assert_allclose(line.get_ydata(), curve(**fit.params, times=line.get_xdata()), atol=1e-6)


def test_a_finer_grid_follows_each_kind_of_input():
    net, given = dm.Network("inputs"), np.sin(WHEN)
    net.state("x").dynamics = sum(net.inputs(how, 1, interpolate=how) for how in ("hold", "linear", "cubic"))
    finer, samples = _finer(
        Description(net), dm.Trials(times=WHEN, data=dict.fromkeys(("hold", "linear", "cubic"), given))
    )
    times, data = finer.times, {name: x.ravel() for name, x in finer.data.items()}
    assert_array_equal(times[samples], WHEN)
    assert_array_equal(data["hold"], given[np.searchsorted(WHEN, times, "right") - 1])
    assert_allclose([data["linear"], data["cubic"]], [np.interp(times, WHEN, given), CubicSpline(WHEN, given)(times)])


@pytest.mark.soak
def test_a_step_that_belongs_to_the_model_is_not_refined():
    fit = dataclasses.replace(dosed(), model=dosed().model.network.compile("euler"))
    line = plots.measurements(fit, trial=0, level=None).lines[1]
    assert_array_equal(line.get_ydata(), fit.model.simulate(fit.params, fit.trials)["conc"][0, :, 0])


def test_a_model_without_state_is_drawn_against_its_input():
    net, doses = dm.Network("binding"), np.geomspace(100, 0.01, 9)
    dose = net.inputs("dose", 1)
    net.observe("bound", dose / (net.parameter("half", 2.0) + dose))
    trials = dm.Trials(times=[0], data={"dose": doses[:, None], "bound": np.arange(9.0)[:, None]})
    ax = plots.measurements(
        dataclasses.replace(dosed(), model=(m := net.compile()), params=m.init(0)), trials=trials, level=None
    )
    points, line = ax.lines
    assert (ax.get_xlabel(), ax.get_xscale()) == ("dose", "log")
    assert_array_equal(points.get_xydata().T, [doses, np.arange(9)])
    assert_allclose(line.get_ydata(), line.get_xdata() / (2 + line.get_xdata()))


@pytest.mark.soak
def test_choices_among_several_inputs_are_drawn_as_shares_against_their_probabilities(tmp_path):
    net, rng = dm.Network("choice"), np.random.default_rng(0)
    net.observe("choice", dm.Categorical(logits=net.parameter("beta", 1.0) * net.inputs("value", 3)))
    value = rng.normal(size=(1, 3000, 3))
    choice = (2 * value[0] + rng.gumbel(size=(3000, 3))).argmax(1)
    fit = dm.train(net.compile(), dm.Trials(dt=1, data={"value": value, "choice": choice}))
    for points in plots.measurements(fit).lines[::2]:
        assert_allclose(*points.get_xydata().T, atol=0.08)
    report(fit, tmp_path / "page.html")  # a part that fails gives a warning


def test_activations_draws_an_output_of_a_fit_or_a_run():
    fit = dosed()
    run = fit.model.simulate(fit.params, fit.trials)
    for ax in (plots.activations(fit, trial=1), plots.activations(run, group="conc", trial=1)):
        assert ax.get_ylabel() == "value of conc"
        assert_array_equal(ax.lines[0].get_ydata(), run["conc"][1, :, 0])


@pytest.mark.parametrize(
    ("options", "message"), [({"name": "z"}, "'conc'"), ({"trial": 9}, "trial="), ({"level": 95}, "level")]
)
def test_bad_input_is_refused_before_a_figure_opens(options, message):
    with pytest.raises(dm.DataError, match=message):
        plots.measurements(dosed(), **options)
    assert not plt.get_fignums()


def rows(page):
    cells = (re.findall("<t[hd](?: [^>]*)?>(.*?)</t[hd]>", row) for row in re.findall("<tr>(.*?)</tr>", page))
    return {html.unescape(first): rest for first, *rest in cells}


def test_the_report_leads_with_the_estimates_and_leaves_out_what_does_not_apply(tmp_path):
    page, u = report(dosed(), tmp_path / "page.html").read_text("utf-8"), uncertainty(dosed())
    sections = ["Estimates", "Fit", "States", "Equations", "Training", "Derivatives", "Code"]
    assert re.findall("<h2>(.*?)</h2>", page) == sections
    assert rows(page)["k"][:2] == [f"{dosed().params['k']:.4g}", f"{u.errors['k']:.2g}"]
    assert rows(page)["<b>Cy</b>"] == [f"{dosed().params['V'][2]:.4g} ± {u.errors['V'][2]:.2g}"]
    assert "<b>" not in page and "<i>doses" not in page and f"{u.aic:.1f}".lstrip("-") in page


def test_a_notebook_shows_a_fits_estimates_and_a_networks_parts():
    fit, network = fit_html(dosed()), network_html(dosed().model.network)
    assert rows(fit).keys() >= {"k", "conc.std", *SUBJECTS} and "Converged" in fit
    assert rows(network)["V"] == ["scalar", "10", "by subject"] and rows(network)["conc"] == ["observed, Normal", "1"]
    assert "<math" in network and not re.search("<[bi]>", fit + network)
    assert "no standard errors" in (bare := fit_html(dataclasses.replace(dosed(), trials=None))) and "k" in rows(bare)


def test_a_notebook_says_what_an_unfinished_network_lacks():
    net = dm.Network("unfinished")
    assert "failed" not in network_html(net)
    net.state("x", net.parameter("first", dm.Uniform(0, 2), bounds=(0, None)))
    page = network_html(net)
    assert "has no dynamics" in page and rows(page)["first"] == ["scalar", "Uniform(0, 2)", "from 0 to ∞"]


@pytest.mark.soak
def test_readings_at_a_steady_state_are_drawn_against_their_fitted_values(tmp_path):
    net, doses = dm.Network("rest"), np.arange(1.0, 6)[:, None]
    x = net.state("x")
    x.dynamics = net.inputs("dose", 1) - net.parameter("k", 1.0) * x
    net.observe("y", 2 * x)
    seen = doses * [1 - np.exp(-2), 1] + np.random.default_rng(0).normal(0, 0.01, (5, 2))
    fit = dm.train(net.compile(), dm.Trials(times=[1, np.inf], t0=0, data={"dose": doses, "y": seen[..., None]}))
    ax = plots.measurements(fit)
    assert ax.get_xlabel() == "fitted"
    assert_allclose(ax.lines[0].get_xydata().T, [seen.ravel()] * 2, atol=0.05)
    report(fit, tmp_path / "page.html")
