"""What each plot draws, against closed forms and plain runs."""

import dataclasses
import functools
import io
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
import rotor
import sympy as sp
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.quiver import Quiver

import dynamold as dm
from dynamold.analysis import plots
from dynamold.analysis.plots.comparisons import comparisons
from dynamold.dsl.description import Description


@pytest.fixture(scope="module")
def xor(xor_model, xor_trials):
    return dm.train(xor_model, xor_trials, dm.DeltaBarDelta(), epochs=300)


@pytest.fixture(scope="module")
def turning():
    return rotor.fit()


def line(ax, label):
    (found,) = [one for one in ax.lines if one.get_label() == label]
    return found.get_xydata()


def drawn(ax, dashed=False):
    return [one.get_xydata() for one in ax.lines if len(one.get_xdata()) and one.is_dashed() == dashed]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def words(ax):
    """The texts as they come out of Matplotlib. Whatever it took for mathematics is missing."""
    file = io.BytesIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    return {text.text for text in ElementTree.fromstring(file.getvalue()).iterfind(".//{*}text")}


@functools.cache
def profile():
    net = dm.Network("level")
    x = net.units("x", 1, bias=False)
    x.dynamics, x.start = 0, net.parameter("level", 0.0)
    net.error = dm.errors.position(x, x.data("seen"))
    trials = dm.Trials(dt=1, data={"seen": np.random.default_rng(0).normal(size=(1, 9, 1))})
    return dm.analysis.uncertainty(dm.train(net.compile("euler"), trials, dm.LevenbergMarquardt())).profile("level")


PLOTS = {
    "loss": plots.loss,
    "activations": plots.activations,
    "measurements": functools.partial(plots.measurements, level=None),
    "phase_portrait": lambda fit, ax=None: plots.phase_portrait(fit, ax, points=[]),
    "spectrum": lambda fit, ax=None: plots.spectrum([-1, 1j], ax),
    "weights": plots.weights,
    "wiring": plots.wiring,
    "starts": lambda fit, ax=None: plots.starts([dataclasses.replace(fit, losses=np.array([2.0, 1.0]))] * 2, ax),
    "profile": lambda fit, ax=None: plots.profile(profile(), ax),
}


@pytest.mark.parametrize("name", plots.__all__)
def test_a_plot_keeps_to_its_ax_or_makes_one(name, turning):
    style, (left, right) = dict(plt.rcParams), Figure().subplots(1, 2)
    assert PLOTS[name](turning, ax=right) is right
    assert right.has_data() and not left.has_data() and not plt.get_fignums()
    ax = PLOTS[name](turning)
    assert plt.get_fignums() == [ax.figure.number]
    assert name == "wiring" or (ax.get_xlabel() and ax.get_ylabel())
    assert dict(plt.rcParams) == style
    with pytest.raises(dm.DataError, match="ax is"):
        PLOTS[name](turning, ax=Figure())


def test_the_loss_and_the_held_out_loss(xor):
    ax = plots.loss(dataclasses.replace(xor, validation={0: 0.5, 100: 0.25}))
    np.testing.assert_array_equal(line(ax, "training"), np.c_[np.arange(300), xor.losses])
    np.testing.assert_array_equal(drawn(ax, dashed=True), [[[0, 0.5], [100, 0.25]]])
    assert (ax.get_xlabel(), ax.get_ylabel(), legend(ax)) == ("epoch", "loss", ["training", "held out"])


@pytest.mark.parametrize(("last", "scale"), [(1e-9, "log"), (0, "symlog"), (-1, "linear")])
def test_the_scale_hides_no_loss(xor, last, scale):
    ax = plots.loss(dataclasses.replace(xor, losses=np.array([2, 1, last])))
    assert ax.get_yscale() == scale and ax.get_ylim()[0] <= last


def test_a_long_curve_is_thinned_but_keeps_its_spikes(xor):
    losses = np.ones(1_000_003)
    losses[[123_457, 765_431]] = 50, 1e-3
    points = line(plots.loss(dataclasses.replace(xor, losses=losses)), "training").tolist()
    assert len(points) < 3000
    assert [123_457, 50] in points and [765_431, 1e-3] in points and points[-1] == [1_000_002, 1]


def test_several_fits_are_told_apart(xor):
    assert legend(plots.loss([xor, dataclasses.replace(xor, seed=7)])) == ["seed 0", "seed 7"]
    assert legend(plots.loss([xor, xor])) == ["fit 0", "fit 1"]
    assert legend(plots.loss([xor] * 20)) == ["20 fits"]


def test_activations_against_targets(xor, xor_trials):
    ax, run = plots.activations(xor), xor.model.simulate(xor.params, xor_trials)
    for trial, target in enumerate([0, 1, 1, 0]):
        np.testing.assert_array_equal(line(ax, f"trial {trial}"), np.c_[run.t, run.a["y"][trial]])
        assert (drawn(ax, dashed=True)[trial][:, 1] == target).all()
    assert (ax.get_xlabel(), ax.get_ylabel(), legend(ax)[-1]) == ("time", "activation of y", "target")


def test_lines_that_coincide_have_their_marks_in_different_places(xor, xor_trials):
    lines = [one for one in plots.activations(xor, trials=xor_trials[[0] * 4]).lines if not one.is_dashed()]
    assert len({one.get_marker() for one in lines}) == 4
    assert np.sum([one.get_markevery() for one in lines], axis=0).max() == 1


def test_activations_of_a_run(xor, xor_trials):
    run = xor.model.simulate(xor.params, xor_trials)
    ax = plots.activations(run, group="h", trial=-2, units=1, target=np.arange(8).reshape(4, 2))
    np.testing.assert_array_equal(line(ax, "h[1]")[:, 1], run.a["h"][2, :, 1])
    assert (drawn(ax, dashed=True)[0][:, 1] == 5).all()
    assert ax.get_title("right") == "1 of 2 units, 1 of 4 trials"


def test_the_trials_shown_span_them_all(xor, xor_trials):
    ax = plots.activations(xor, trials=xor_trials[np.repeat(range(4), 25)])
    assert legend(ax) == ["trial 0", "trial 33", "trial 66", "trial 99", "target"]


def test_an_error_on_velocities_shows_velocities(turning):
    ax = plots.activations(turning, trial=0)
    times, velocities = line(ax, "τ[1]").T
    np.testing.assert_allclose(velocities, 2 * np.cos(2 * times), atol=1e-4)
    np.testing.assert_allclose(drawn(ax, dashed=True)[1][:, 1], 2 * np.cos(2 * times), atol=1e-12)
    assert ax.get_ylabel() == "velocity of τ"


def test_units_without_targets_are_left_out_unless_asked_for(turning):
    trials = rotor.trials()
    trials = trials.replace(data={"速度": trials.data["速度"] * [np.nan, 1]})
    assert legend(plots.activations(turning, trials=trials, trial=0)) == ["τ[1]", "target"]
    assert legend(plots.activations(turning, trials=trials, trial=0, units=[0, 1])) == ["τ[0]", "τ[1]", "target"]


def test_a_lone_target_is_marked(xor, xor_trials):
    target = np.full((4, 40, 1), np.nan)
    target[:, 17] = 1
    ax = plots.activations(xor, trials=xor_trials.replace(data={**xor_trials.data, "target": target}), trial=0)
    assert ax.lines[1].get_marker() == "o" and np.flatnonzero(ax.lines[1].get_markevery()).tolist() == [17]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (lambda h, aim: dm.errors.position(h, aim, output=True), lambda h, aim: ("output", h.out, aim)),
        (lambda h, aim: dm.sum((2 * aim - h.a) ** 2), lambda h, aim: ("activation", h.a, 2 * aim)),
        (lambda h, aim: dm.sum(abs(sp.log(h.a) - sp.log(aim))), lambda h, aim: ("activation", h.a, aim)),
        (lambda h, aim: dm.errors.velocity(h, -(h.a**3)), lambda h, aim: ("velocity", h.d, -(h.a**3))),
        (lambda h, aim: dm.errors.position(h, sp.sin(dm.t)), lambda h, aim: ("activation", h.a, sp.sin(dm.t))),
        (lambda h, aim: -dm.sum(aim * sp.log(h.out)), lambda h, aim: ("output", h.out, aim)),
    ],
)
def test_the_target_is_read_from_the_error(error, expected):
    net = dm.Network("aimed")
    h = net.units("h", 2)
    aim = h.data("aim")
    net.error = error(h, aim)
    read = comparisons(Description(net))
    assert [(found.quantity, found.value, found.target) for found in read] == [expected(h, aim)]


def velocity(places):
    return places @ rotor.TURNING.T - (places**2).sum(axis=1, keepdims=True) * places


def test_a_portrait_has_the_field_its_nullclines_and_its_attractor(turning):
    cycle = dm.analysis.limit_cycle(turning.model, turning.params, start={"τ": [0.5, 0]})
    ax = plots.phase_portrait(turning, cycle=cycle, starts={"τ": [[0.1, 0]]}, limits=[(-2, 2), (-1.5, 1.5)])
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_xlim(), ax.get_ylim()) == ("τ[0]", "τ[1]", (-2, 2), (-1.5, 1.5))

    (arrows,) = ax.findobj(Quiver)
    exact = velocity(arrows.XY) @ [1, 1j]
    np.testing.assert_allclose(np.angle((arrows.U + 1j * arrows.V) / exact), 0, atol=1e-6)
    for unit in range(2):
        (nullcline,) = ax.findobj(ContourSet)[unit].get_paths()
        assert np.abs(velocity(nullcline.vertices)[:, unit]).max() < 0.01 < np.ptp(nullcline.vertices)
    np.testing.assert_allclose(line(ax, "unstable"), [[0, 0]], atol=1e-9)
    np.testing.assert_allclose(np.hypot(*line(ax, "cycle").T), 1, atol=1e-6)

    # The angle is 2t, and r² grows logistically.
    path = line(ax, "trajectory") @ [1, 1j]
    np.testing.assert_allclose(abs(path), (1 + 99 * np.exp(-np.unwrap(np.angle(path)))) ** -0.5, atol=2e-3)


def test_a_portrait_of_one_free_unit_shows_its_velocity(turning):
    ax = plots.phase_portrait(turning, clamp={"τ": [np.nan, 0]})
    places, velocities = max(drawn(ax), key=len).T
    np.testing.assert_allclose(velocities, places - places**3, atol=1e-6)
    np.testing.assert_allclose(line(ax, "stable"), [[-1, 0], [1, 0]], atol=1e-6)
    assert ax.get_ylabel() == "velocity of τ[0]"


def test_a_portrait_says_that_it_is_a_slice_or_a_projection(xor):
    held = {"data": {"x": [1, 0]}}
    ax = plots.phase_portrait(xor.model, params=xor.params, plane=[("h", 1), ("h", 0)], **held)
    np.testing.assert_allclose(line(ax, "stable")[0, ::-1], xor.params["w"][:, 0] + xor.params["h.bias"])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("h[1]", "h[0]") and "slice" in ax.get_title("right")
    ax = plots.phase_portrait(xor, **held)
    assert "projected" in ax.get_title("right") and not ax.findobj(ContourSet)
    np.testing.assert_allclose(line(ax, "trajectory")[-1], line(ax, "stable")[0], atol=1e-2)


def test_weights_have_a_row_for_each_target_and_white_at_zero(turning):
    (image,) = plots.weights(turning.model, params=turning.params | {"a_b_c": [[1, -4], [2, 3]]}).images
    assert image.get_array().tolist() == [[1, -4], [2, 3]] and image.get_clim() == (-4, 4)
    ax = plots.weights(turning, connection="frac")
    assert ax.images[0].get_array().tolist() == [[3, None]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("from τ", "to _script")


def test_a_large_matrix_keeps_its_strongest_weight():
    net = dm.Network("large")
    h = net.units("h", 600)
    net.connect("w", h, h, init=0.5)
    model = net.compile("euler")
    params = model.init(0)
    params["w"][599, 1] = -9
    cells = plots.weights(model, params=params).images[0].get_array()
    assert cells.shape == (256, 256) and np.argwhere(cells == -9).tolist() == [[255, 0]]


def test_the_spectrum_and_the_border_of_stability(turning):
    points = dm.analysis.fixed_points(turning.model, turning.params)
    ax = plots.spectrum(points)
    np.testing.assert_allclose(sorted(drawn(ax)[0].tolist()), [[1, -2], [1, 2]], atol=1e-6)
    assert (line(ax, "border of stability")[:, 0] == 0).all()
    ax = plots.spectrum([dataclasses.replace(points[0], discrete=True)] * 8)
    np.testing.assert_allclose(np.hypot(*line(ax, "border of stability").T), 1)
    assert len(line(ax, "unstable points")) == 16


def test_the_wiring_runs_upward_and_shows_direct_links():
    net = dm.Network("wired")
    y, h, x = net.layer("y", 1), net.units("h", 100), net.inputs("x", 2)
    net.connect("u", x, h)
    net.connect("s", (h, x), y)
    fatigue = h.state("fatigue")
    fatigue.dynamics = h.out - fatigue.a
    ax = plots.wiring(net)
    heights = {text.get_text(): text.get_position()[1] for text in ax.texts}
    assert heights["x"] < heights["u"] < heights["h"] < heights["y"]
    assert {"100 units", "2 inputs", "s (Σπ)", "fatigue"} <= heights.keys()
    assert sum(isinstance(patch, FancyBboxPatch) for patch in ax.patches) == 4
    solid = [patch.get_linestyle() == "-" for patch in ax.patches if isinstance(patch, FancyArrowPatch)]
    assert sorted(solid) == [False, True, True, True]


def test_names_stay_text(turning):
    assert {"$x$ a_b^c", "\u200b_</text><script>\ufffd"} <= words(plots.activations(turning, units=0))
    assert {"τ", "a_b_c", "\u200b_script"} <= words(plots.wiring(turning))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: plots.loss([]), "dm.train"),
        (lambda fit: plots.loss(fit.losses), "dm.train"),
        (lambda fit: plots.activations(fit.model), "Pass a fit"),
        (lambda fit: plots.activations(fit, group="z"), "'y'"),
        (lambda fit: plots.activations(fit, trial=4), "trial="),
        (lambda fit: plots.activations(fit, units=[]), "units="),
        (lambda fit: plots.activations(fit, units=0.5), "units="),
        (lambda fit: plots.activations(fit, target=np.zeros(3)), r"\(4, 40, 1\)"),
        (lambda fit: plots.activations(dataclasses.replace(fit, trials=None)), "trials=dm.Trials"),
        (lambda fit: plots.phase_portrait(fit), "data="),
        (lambda fit: plots.phase_portrait(fit, data={"x": 0}, plane=["y", "y"]), "two different units"),
        (lambda fit: plots.phase_portrait(fit, data={"x": 0}, limits=[(1, 0), (0, 1)]), "lower first"),
        (lambda fit: plots.phase_portrait(fit, data={"x": 0}, through={"h": 0}), "plane="),
        (lambda fit: plots.phase_portrait(fit, data={"x": 0}, points=[0]), "fixed_points"),
        (lambda fit: plots.phase_portrait(fit, data={"x": 0}, cycle=3), "limit_cycle"),
        (lambda fit: plots.weights(fit.model), "params="),
        (lambda fit: plots.weights(fit, connection="h.bias"), "'w'"),
        (lambda fit: plots.spectrum(fit), "fixed_points"),
        (lambda fit: plots.spectrum([1, np.nan]), "finite"),
        (lambda fit: plots.wiring("xor"), "Pass a network"),
    ],
)
def test_bad_input_is_refused_before_a_figure_opens(xor, call, message):
    with pytest.raises(dm.DynamoldError, match=message):
        call(xor)
    assert not plt.get_fignums()


@pytest.mark.parametrize("layout", [None, "constrained"])
@pytest.mark.parametrize("free", ["corner", "nowhere"])
def test_a_legend_hides_no_fixed_point(turning, layout, free):
    (found,) = dm.analysis.fixed_points(turning.model, turning.params)
    grid = [(x, y) for x in np.linspace(-2.8, 2.8, 5) for y in np.linspace(-2.8, 2.8, 7)]
    places = [(x, y) for x, y in grid if free == "nowhere" or x > 1 or y > 1]
    points = [dataclasses.replace(found, state=np.array(place)) for place in places]
    figure = Figure(layout=layout)
    ax = plots.phase_portrait(turning, figure.subplots(), points=points, limits=[(-3, 3)] * 2)
    figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert not box.count_contains(ax.transData.transform(places))
    assert figure.bbox.count_contains(box.corners()) == 4
    assert ax.bbox.overlaps(box) == (free == "corner")


def test_a_trial_can_be_chosen_by_its_label(xor):
    trials = xor.trials.replace(labels=["none", "right", "left", "both"])
    assert legend(plots.activations(xor, trials=trials, trial=["both", 1])) == ["both", "right", "target"]
    with pytest.raises(dm.DataError, match="'left'"):
        plots.activations(xor, trials=trials, trial="lfet")
