"""The analyses, the plots and the report of networks with ties, sparse masks, states on connections and rows."""

import dataclasses
import functools
import html
import tracemalloc

import cohort
import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import dynamold as dm
from dynamold import analysis
from dynamold.analysis import plots
from dynamold.analysis.plots.comparisons import comparisons, evaluate
from dynamold.dsl.declaration import INTEGRALS

pytestmark = pytest.mark.filterwarnings(r"error:.*lacks \d+ part")
HELD = {"data": {"x": 1}}


def of_ann():
    fit = cohort.fit()
    return fit.model, fit.model.select(fit.params, subject="ann")


def assert_at_rest(found, **changed):
    params = cohort.fit().params | changed
    for name, a in cohort.rest(params, params["drive"][1], 1).items():
        assert_allclose(found[name], a, atol=1e-7, err_msg=name)


def test_a_fixed_point_is_that_of_the_chosen_subject_and_shaped_like_a_run():
    (point,) = analysis.fixed_points(*of_ann(), **HELD)
    assert_at_rest(point.a)
    assert_array_equal(point.state[3:7], point.a["trace"][cohort.PLASTIC])
    assert_at_rest(analysis.fixed_points(*of_ann(), starts=point.a, **HELD)[0].a)
    assert analysis.limit_cycle(*of_ann(), start=point.a, **HELD) is None


@pytest.mark.parametrize("analyse", [analysis.fixed_points, analysis.limit_cycle, analysis.lyapunov, analysis.basins])
def test_an_analysis_says_how_to_choose_a_row(analyse):
    with pytest.raises(dm.DataError, match=r"'drive' has 2 rows.*model.select\(params, subject='bo'\)"):
        analyse(cohort.model(), cohort.fit().params, **HELD)


def test_slow_points_start_from_a_run():
    run = cohort.model().simulate(cohort.fit().params, cohort.trials())
    assert_at_rest(analysis.slow_points(*of_ann(), run, count=8, **HELD)[0].a)


def test_a_connection_is_clamped_and_drawn_by_its_ends():
    clamp = np.full((3, 3), np.nan)
    clamp[2, 1] = 5
    (point,) = analysis.fixed_points(*of_ann(), clamp={"trace": clamp}, **HELD)
    assert point.a["trace"][2, 1] == 5 and len(point.eigenvalues) == 10
    model, params = of_ann()
    ax = plots.phase_portrait(model, params=params, plane=[("trace", 1, 0), ("tag", 1, 2)], **HELD)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("trace[1, 0]", "tag[1, 2]")
    with pytest.raises(dm.DataError, match="no such connection"):
        plots.phase_portrait(model, params=params, plane=[("trace", 0, 0), ("h", 0)], **HELD)


@pytest.mark.parametrize("over", ["drive", ("far", 0), ("u", 0)], ids=str)
def test_a_branch_follows_a_row_a_sparse_pair_or_a_tied_weight(over):
    diagram, params = analysis.bifurcation(*of_ann(), over, (0.1, 0.3), searches=2, **HELD), cohort.fit().params
    (branch,) = diagram.branches
    name, entries = {"drive": ("drive", [1]), ("far", 0): ("far", [0, 1]), ("u", 0): ("u", [0])}[over]
    moved = np.array(params[name])
    moved[entries] = branch.values[-1]
    assert_at_rest({group: a[-1] for group, a in branch.a.items()}, **{name: moved})
    assert_array_equal(diagram.plot(unit=("trace", 2, 1)).lines[0].get_ydata(), branch.a["trace"][:, 2, 1])


def test_symbols_drive_the_states_on_connections_too():
    model, params = of_ann()
    found = analysis.alphabet(model, cohort.trials())
    assert analysis.operators(model, params, found).states.shape[1] == 11
    with pytest.raises(dm.DataError, match=r"model\.select"):
        analysis.state_machine(model, cohort.fit().params, found)


@functools.cache
def read_out_by_session():
    net = dm.Network("sessions")
    h, y = net.units("h", 2, bias=[1, 2]), net.layer("y", 2, bias=False)
    link = net.connect("v", h, y, mask=np.ones((2, 2)), init=1.0)
    trace = link.state("trace")
    trace.dynamics, link.term = link.pre.a - trace.a, link.w * trace.a * link.post.of(y.parameter("gain", 1.0, by="s"))
    return net.compile("euler"), {"h.bias": [1, 2], "v": np.ones((2, 2)), "gain": [[1, 1], [2, 3]]}


def test_a_layer_with_rows_is_shown_only_for_a_chosen_one():
    model, params = read_out_by_session()
    (point,) = analysis.fixed_points(model, params)
    assert_allclose(point.a["trace"], [[1, 2], [1, 2]])
    assert "y" not in point.a
    assert_allclose(analysis.fixed_points(model, model.select(params, s=1))[0].a["y"], [6, 9])


def test_a_state_on_connections_is_plotted_along_time():
    fit = cohort.fit()
    run = fit.model.simulate(fit.params, fit.trials)
    for source in (fit, run):
        line = plots.activations(source, group="trace", trial=3).lines[0]
        assert line.get_label() == "trace[0, 1]"
        assert_allclose(line.get_ydata(), run.a["trace"][3, :, 0, 1])


@pytest.mark.parametrize("integrate", INTEGRALS)
def test_what_is_plotted_against_a_target_is_what_the_loss_compares(integrate):
    net = dm.Network("mean")
    h = net.units("h", 2)
    h.dynamics = 1 + h.net**2 - h.a
    net.error = dm.sum((dm.over_time(h.a) - h.data("target") - h.parameter("k", dm.Normal(), by="trial")) ** 2)
    net.integrate, rng = integrate, np.random.default_rng(0)
    times = rng.uniform(0.1, 0.3, (3, 6)).cumsum(axis=1)
    trials = dm.Trials(times=times, data={"target": rng.normal(size=(3, 2))}, lengths=[6, 4, 1])
    fit = dm.train(net.compile("euler"), trials, dm.Adam(0.01), epochs=0)
    (compared,) = comparisons(fit.model._executor.network)
    misses = evaluate(compared.value - compared.target, fit.model.simulate(fit.params, trials), trials, fit)
    errors = (misses[:, 0] ** 2).sum(axis=1)
    loss = errors @ {"sum": trials.lengths, "mean": trials.lengths / 11}.get(integrate, np.full(3, 1 / 3))
    assert loss == pytest.approx(fit.model.loss(fit.params, trials))


def test_sparse_weights_are_drawn_in_their_places():
    cells = plots.weights(cohort.fit(), connection="far").images[0].get_array()
    assert_array_equal(cells.mask, ~cohort.SPARSE)
    assert_array_equal(cells.compressed(), cohort.fit().params["far"])


@pytest.mark.parametrize("with_trials", [True, False])
@pytest.mark.soak
def test_the_report_chooses_a_subject_and_says_so(with_trials, tmp_path):
    fit = cohort.fit() if with_trials else dataclasses.replace(cohort.fit(), trials=None)
    page = html.unescape(analysis.report(fit, tmp_path / "page.html").read_text(encoding="utf-8"))
    for text in ("only the subject 'bo'", "those of u transposed", "sparse (4 connections)", "5 rows by trial"):
        assert text in page
    assert f"{cohort.rest(fit.params, fit.params['drive'][0], 0)['h'][0]:.3g}".lstrip("-") in page


@pytest.mark.soak
def test_a_report_of_a_large_sparse_network_allocates_nothing_dense(tmp_path):
    size, rng = 30_000, np.random.default_rng(0)
    mask = scipy.sparse.coo_array((np.ones(size), (np.arange(size), rng.integers(size, size=size))), (size, size))
    net = dm.Network("large")
    h = net.units("h", size, sp.tanh)
    w = net.connect("w", h, h, mask=mask)
    trace = w.state("trace")
    trace.dynamics, w.term = w.pre.out - trace.a, w.w * trace.a
    net.error = dm.sum(h.a**2)
    fit = dm.train(net.compile("euler"), dm.Trials(dt=0.5, samples=4, count=1), dm.Adam(0.01), epochs=1)
    tracemalloc.start()
    analysis.report(fit, tmp_path / "page.html")
    with pytest.raises(dm.DataError, match="Jacobians"):
        analysis.fixed_points(fit.model, fit.params)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size**2 / 4
