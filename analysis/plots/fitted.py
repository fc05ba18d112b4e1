"""The picture of a fit to measurements: the readings as points, under the fitted curve and its band."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.exceptions import DataError, DeclarationError
from ...runtime.data.trials import Trials
from ...runtime.training.fit import Fit
from ..uncertainty.estimates import Uncertainty, uncertainty
from . import palette
from .courses import Course, Courses, courses, measured
from .curves import MOST_NAMED, MOST_POINTS, chosen_trials, line, trials_to_run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_TOGETHER = 4  # with more curves than this, each trial has its own panel
_WIDE = 100  # log-normal readings that span a larger factor get a logarithmic axis


def measurements(
    source: Fit | Uncertainty,
    ax: Axes | None = None,
    *,
    name: str | Sequence[str] | None = None,
    trials: Trials | None = None,
    trial: int | str | Sequence[int | str] | None = None,
    level: float | None = 0.95,
    prediction: bool = False,
) -> Axes:
    """Plot the measurements as points, under the fitted curve and its confidence band.

    Trials that have the same curve share it. A model with no state and one input is drawn against that input.

    Args:
        source: A `Fit`, or its `Uncertainty` from `dm.analysis.uncertainty`.
        ax: The Matplotlib axes to draw everything on. By default, a new figure has a panel for each quantity, and for
            each trial if there are more than four.
        name: The observed quantity, output or group to draw, or a list of them. The default is all that are measured.
        trials: The `Trials` to run, such as a test set. The default is the fit's own.
        trial: The trials to show: an index or a label, or a list of them. The default is up to 12, evenly spaced.
        level: The confidence level of the band, or None for no band.
        prediction: If True, the band is for a new measurement, and so includes its noise.

    Returns:
        The axes that were drawn on, or those of the first panel. Their `.figure` is the whole picture.

    Raises:
        DataError: If there is no such name or trial, nothing is measured, or the fit has no trials and none are given.
    """
    found, fit = (source, source._at.fit) if isinstance(source, Uncertainty) else (None, source)
    if not isinstance(fit, Fit):
        raise DataError(f"The source is {values.shown(source)}. Pass a fit, or dm.analysis.uncertainty(fit).")
    trials = trials_to_run(fit, found._at.trials if found and trials is None else trials)
    if trial is not None:
        trials = trials[chosen_trials(trial, trials.labels, trials.count)]
    network, prediction = fit.model._description, values.flag(prediction, "prediction")
    asked = measured(network) if name is None else name if isinstance(name, list | tuple) else [name]
    if not (names := [values.one_of(one, network.sizes, "name") for one in asked]):
        raise DataError(f"There is no measured quantity to draw. Pass name=, one of {values.listed(network.sizes)}.")
    ax = ax if ax is None else palette.axes(ax)
    band, meaning = None, ""
    if level is not None:
        meaning = f"{100 * values.number(level, 'level', above=0, below=1):g}% {'prediction ' * prediction}band"
        try:
            band = partial((found or uncertainty(fit)).band, level=level, prediction=prediction)
        except (DataError, DeclarationError) as refusal:
            warn(f"The plot has no band. {refusal} Pass level=None to ask for none.")
    drawn = courses(fit, trials, names, band)
    if ax is None:
        import matplotlib.pyplot as plt

        return fill(plt.figure(layout="constrained"), drawn, meaning)
    _draw(ax, drawn.courses, drawn.axis)
    ax.set_title(drawn.part, loc="right", fontsize="small", color=palette.GREY)
    if len(drawn.courses) == 1:
        ax.legend(handles=_key(drawn.courses, meaning), edgecolor="none", fontsize="small")
    return ax


def fill(figure: Figure, drawn: Courses, meaning: str, width: float | None = None, compact: bool = False) -> Axes:
    """Lay out the panels, and size the figure for them. Return the first. With `compact`, each quantity has one."""
    quantities = [list(own) for _, own in itertools.groupby(drawn.courses, lambda course: course.name)]
    grids = [
        [list(each) for _, each in itertools.groupby(own, lambda course: course.curve)]
        if not compact and len(own) > _MOST_TOGETHER and len({course.unit for course in own}) < len(own)
        else [own]
        for own in quantities
    ]
    if apart := max(map(len, grids)) > 1:
        count = max(map(len, grids))
    else:
        grids, count = [[panel for (panel,) in grids]], len(grids)
    most = 4 if width is None or width > 6 else 2 if apart else 1
    columns = -(-count // -(-count // most)) if apart or count != 4 else min(most, 2)
    rows = [-(-len(panels) // columns) for panels in grids]
    height = 1.9 if apart else 3.4 if count == 1 else 2.7
    figure.set_size_inches(width or max(6.4, min(4.2 * columns, 10)), 0.6 + height * sum(rows))
    places = figure.add_gridspec(sum(rows), columns)
    for panels, top in zip(grids, itertools.accumulate([0, *rows]), strict=False):
        first = None
        # One legend serves all panels, unless their quantities were measured in different trials.
        alike = apart or len({tuple(course.trials for course in panel) for panel in panels}) == 1
        for at, panel in enumerate(panels):
            ax = figure.add_subplot(places[top * columns + at], sharex=first, sharey=first)
            first = first or (ax if apart else None)
            scaled_with = [course for each in panels for course in each] if apart else panel
            _draw(ax, panel, drawn.axis, scaled_with, at == 0 or not alike)
            ax.spines[["top", "right"]].set_visible(False)
            if (apart or not alike) and len({course.trials for course in panel}) == 1:
                ax.set_title(palette.plain(palette.shortened(panel[0].trials, 28)), fontsize="medium")
            if apart:
                left, bottom = at % columns == 0, at + columns >= len(panels)
                ax.set(xlabel=ax.get_xlabel() * bottom, ylabel=ax.get_ylabel() * left)
                ax.tick_params(which="both", labelleft=left, labelbottom=bottom)
    key = _key(drawn.courses, meaning, palette.BLUE if all(len(p) == 1 for own in grids for p in own) else palette.GREY)
    figure.legend(handles=key, title=drawn.part or None, loc="outside upper center", ncols=3, frameon=False)
    return figure.axes[0]


def _draw(ax: Axes, own: list[Course], axis: str, scaled_with: list[Course] | None = None, legend: bool = True) -> None:
    names, units, trials = ({getattr(course, key): 0 for course in own} for key in ("name", "unit", "trials"))
    for index, course in enumerate(own):
        colour = palette.colour(index % MOST_NAMED)
        parts = [palette.shortened(course.name, 24) + course.unit] * (len(names) > 1 or len(units) > 1)
        parts += [palette.shortened(course.trials, 32)] * (len(trials) > 1)
        points = course.points[:, palette.spaced(course.points.shape[1], MOST_POINTS)]
        few, ink = points.shape[1] <= 100, palette.BLACK if len(own) == 1 else colour
        ax.plot(*points, palette.marker(index), color=ink, markersize=4 if few else 2.5, alpha=1 if few else 0.4, mew=0)
        if course.band is not None:
            kept = palette.spaced(len(course.x), MOST_POINTS)
            edges = np.where(abs(course.band[:, kept]) < 1e150, course.band[:, kept], np.nan)
            ax.fill_between(course.x[kept], *edges, color=colour, alpha=0.22, linewidth=0)
        line(ax, course.x, course.y, color=colour, label=palette.plain(", ".join(parts)) * (len(own) <= MOST_NAMED))
    _scale(ax, scaled_with or own, axis)
    ax.set(xlabel=palette.plain(axis), ylabel=palette.plain(palette.shortened(", ".join(names), 40)))
    if legend:
        palette.legend(ax)


def fit_abscissa(ax: Axes, axis: str, x: np.ndarray) -> None:
    """Give doses that span decades a logarithmic axis, and years whole numbers."""
    if axis in ("time", "fitted", "reading"):
        ax.locator_params(axis="x", integer=True, nbins=5, steps=[1, 2, 5, 10], min_n_ticks=3)
    elif len(doses := np.unique(x[x > 0])) and x.min() >= 0 and np.median(doses) < doses[-1] / 10:
        if x.min():
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(doses[0])), linscale=0.5)
            ax.set_xlim(-doses[0] / 5, 1.5 * doses[-1])


def _scale(ax: Axes, own: list[Course], axis: str) -> None:
    """Choose the axes by the points and the curves. A band that is far wider runs off the picture."""
    x, measured_y = np.hstack([course.points for course in own])
    fit_abscissa(ax, axis, x)
    y = np.hstack([measured_y, *(course.y for course in own)])
    if all(course.logarithmic for course in own) and len(x) and measured_y.max() >= _WIDE * measured_y.min():
        ax.set_yscale("log")
        ax.set_ylim(measured_y.min() / 3, measured_y.max() * 3)
    elif len(y := y[abs(y) < 1e150]) and (span := np.ptp(y)):
        bands = np.hstack([y, *(course.band.ravel() for course in own if course.band is not None)])
        bands = np.clip(bands[np.isfinite(bands)], y.min() - span / 2, y.max() + span / 2)
        ax.set_ylim(bands.min() - span / 25, bands.max() + span / 25)


def _key(own: list[Course], meaning: str, colour: str = palette.BLUE) -> list[Any]:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    dot = Line2D([], [], linestyle="none", marker="o", markersize=4, color=palette.BLACK, label="measured")
    key: list[Any] = [dot] * any(course.points.size for course in own)
    key.append(Line2D([], [], color=colour, label="fitted"))
    banded = any(course.band is not None and np.isfinite(course.band).any() for course in own)
    return key + [Patch(color=colour, alpha=0.22, linewidth=0, label=meaning)] * banded
