"""Plots over time: the loss during training, and the activations during a trial."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...dsl.groups import Inputs
from ...dsl.measurements.discrete import Categorical
from ...runtime.data.trials import Trials
from ...runtime.execution.runs import Run
from ...runtime.training.fit import Fit
from . import palette
from .comparisons import Comparison, comparisons, evaluate, of_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_POINTS = 2000
MOST_NAMED = len(palette.COLOURS) - 1  # the most lines with their own colour and legend entry; yellow is too faint
_DASHED = (0, (4, 2))
_MOST_DOTS = 100  # up to this many steps of a discrete network are each marked


def loss(fit: Fit | Sequence[Fit], ax: Axes | None = None) -> Axes:
    """Plot the training loss by epoch, with any held-out loss dashed.

    The scale is logarithmic. It is linear near zero if a loss is zero, and linear throughout if one is negative.

    Args:
        fit: A `Fit`, or a list of fits.
        ax: The Matplotlib axes to draw on. By default, a new figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        DataError: If `fit` is not a fit or a list of fits.
    """
    fits: list[Any] = list(fit) if isinstance(fit, list | tuple) else [fit]
    if not fits or not all(isinstance(one, Fit) for one in fits):
        raise DataError(f"The fit is {values.shown(fit)}. Pass what dm.train returns, or a list of such fits.")
    ax = palette.axes(ax)
    seeded = len({one.seed for one in fits}) == len(fits)
    crowd = len(fits) > MOST_NAMED
    for index, one in enumerate(fits):
        style: dict[str, Any] = {"color": palette.colour(0 if crowd else index), "alpha": 0.4 if crowd else 1}
        name = f"seed {one.seed}" if seeded else f"fit {index}"
        label = "training" if len(fits) == 1 else f"{len(fits)} fits" if crowd else name
        line(ax, np.arange(len(one.losses)), one.losses, label=None if crowd and index else label, **style)
        if one.validation:
            style |= {"color": palette.VERMILION} if len(fits) == 1 else {}
            line(ax, *np.array(sorted(one.validation.items())).T, linestyle=_DASHED, **style)
    if held_out := any(one.validation for one in fits):
        ax.plot([], [], linestyle=_DASHED, color=palette.GREY if len(fits) > 1 else palette.VERMILION, label="held out")
    shown = np.concatenate([np.append(one.losses, list(one.validation.values())) for one in fits])
    shown = shown[np.isfinite(shown)]
    if len(shown) and shown.min() > 0:
        ax.set_yscale("log")
        if shown.max() < 30 * shown.min():  # there are too few powers of ten to read the scale by
            from matplotlib import ticker

            ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter(ticker.NullFormatter())
    elif len(shown) and shown.min() == 0 < shown.max():
        ax.set_yscale("symlog", linthresh=max(shown[shown > 0].min(), shown.max() * 1e-30))
        ax.set_ylim(bottom=0)
    ax.set(xlabel="epoch", ylabel="loss")
    ax.locator_params(axis="x", integer=True)
    if held_out or len(fits) > 1:
        palette.legend(ax)
    return ax


def activations(
    source: Fit | Run,
    ax: Axes | None = None,
    *,
    group: str | None = None,
    trials: Trials | None = None,
    trial: int | str | Sequence[int | str] | None = None,
    units: int | Sequence[int] | None = None,
    target: Any = None,
) -> Axes:
    """Plot one group or output over time, with its targets dashed, or as rings if observed or in a short discrete run.

    A fit is run without noise, and the plot shows the quantity that its error compares with a target: the activation,
    output or velocity. For a run, the plot shows activations.

    Args:
        source: A `Fit`, or a `Run` from `model.simulate`.
        ax: The Matplotlib axes to draw on. By default, a new figure is made.
        group: The name of a group, an output or an observed quantity. The default is a fit's first observed quantity
            or group with a target, or else the last group, or else the first output.
        trials: For a fit, the `Trials` to run, such as a test set. The default is the fit's own.
        trial: The trials to show: an index or a label, or a list of them. The default is up to four, evenly spaced.
        units: The units to show: an index, or a list of them. The default is the first seven, among those with targets
            if any have them. For a state on connections, they index its matrix in row-major order.
        target: The targets to draw, in the shape of the trials' data. By default they are read from a fit's error.

    Returns:
        The axes that were drawn on.

    Raises:
        DataError: If there is no such group, trial or unit, `target` has the wrong shape, `trials` is given with a run,
            or a fit has no trials and none are given.
    """
    if isinstance(source, Fit):
        trials, network = trials_to_run(source, trials), source.model._description
        compared = comparisons(network)
        if group is None:
            others = [name for name in network.groups if name not in network.synaptic][::-1]
            group = next(iter([*network.observations, *(c.group for c in compared), *others, *network.outputs]), "")
        shape = network.shape(values.one_of(group, network.sizes, "group"))
        count, samples, labels = trials.count, trials.samples, trials.labels
    elif isinstance(source, Run):
        if trials is not None:
            raise DataError(
                "trials= applies only to a fit, and this is a run. Drop trials=, and pass any targets as target=."
            )
        group = next(iter([*list(source.a)[::-1], *source.outputs]), "") if group is None else group
        whole = source[values.one_of(group, source.a | source.outputs, "group")]
        (count, samples), shape, labels = whole.shape[:2], whole.shape[2:], source.labels
    else:
        raise DataError(f"The source is {values.shown(source)}. Pass a fit, or what model.simulate returns.")

    # A readable plot has several units of one trial, or one unit of several trials.
    size = math.prod(shape)
    columns = list(range(min(size, MOST_NAMED))) if units is None else _chosen(units, "units", size)
    rows = palette.spaced(count, max(1, 4 // len(columns))) if trial is None else chosen_trials(trial, labels, count)
    quantity, wanted, final = "activation", None, False
    stepped = isinstance(source, Fit) and source.model.discrete and samples <= _MOST_DOTS
    if isinstance(source, Run):
        times, shown = source.t[rows] if source.t.ndim > 1 else source.t, whole[rows]
        quantity = quantity if group in source.a else "value"
    else:
        compared = [] if group in network.observations else of_group(compared, group)
        times, shown, wanted = simulated(source, trials[rows], group, compared)  # type: ignore[index]
        quantity = "value" if group in network.outputs or isinstance(network.groups[group], Inputs) else quantity
        quantity, final = compared[0].quantity if compared else quantity, network.integrate == "final"
        # Units without targets can have a much larger range, which would dwarf those with targets.
        if units is None and wanted is not None and np.isfinite(wanted).any():
            columns = np.flatnonzero(np.isfinite(wanted).any(axis=(0, 1)))[:MOST_NAMED].tolist()
    if len(shape) > 1:  # a state on connections, which is 0 where they are masked
        shown = shown.reshape(*shown.shape[:2], size)
        if units is None:
            columns = np.flatnonzero((np.abs(shown) > 0).any(axis=(0, 1)))[:MOST_NAMED].tolist() or columns
    if shown.shape[2] < size:  # a read-out that sums over the units
        if units is not None:
            raise DataError(f"The error compares one read-out of {group!r}, not its units. Drop units=, or pass a run.")
        columns = [0]
    if target is not None:
        wanted, final = _as_target(target, (count, samples, shown.shape[2]))[rows, : shown.shape[1]], False

    ax = palette.axes(ax)
    times = np.broadcast_to(times, shown.shape[:2])
    hollow: dict[str, Any] = {"linewidth": 1, "markerfacecolor": "none", "markeredgewidth": 0.8}
    rings: dict[str, Any] = {"linestyle": "none", "marker": "o", "markersize": 7}
    dashes: dict[str, Any] = {"linestyle": _DASHED}
    if observed := isinstance(source, Fit) and group in network.observations:
        dashes = rings | {"markersize": 4}
    for index, (row, unit) in enumerate(np.ndindex(len(rows), len(columns))):
        column, colour = columns[unit], palette.colour(index % MOST_NAMED)
        place = ", ".join(map(str, np.unravel_index(column, shape)))
        name = palette.shortened(group, 24) + f"[{place}]" * (shown.shape[2] > 1)
        which = palette.shortened(str(labels[rows[row]]), 32) if labels else f"trial {rows[row]}"
        label = name if len(rows) == 1 else which if len(columns) == 1 else f"{name}, {which}"
        label = palette.plain(label) if len(rows) * len(columns) <= MOST_NAMED else ""
        marks: dict[str, Any] = {"marker": "o", "markersize": 3.5, "linewidth": 0.8} if stepped else {}
        if not stepped and 1 < len(rows) * len(columns) <= MOST_NAMED:
            # Lines often coincide. Staggered marks show each, and tell them apart without colour.
            marks = {"marker": palette.marker(index), "markersize": 4, "stagger": index / (len(rows) * len(columns))}
        line(ax, times[row], shown[row, :, column], color=colour, label=label, **marks)
        if wanted is not None:
            aim = wanted[row, :, column]
            if final:
                aim = np.where(np.arange(len(aim)) == np.isfinite(shown[row, :, column]).sum() - 1, aim, np.nan)
            colour = palette.BLACK if len(rows) * len(columns) == 1 else colour
            line(ax, times[row], aim, color=colour, **hollow | (rings if stepped else dashes))
    if wanted is not None and np.isfinite(wanted).any():
        ax.plot(
            [],
            [],
            color=palette.BLACK,
            label="measured" if observed else "target",
            **hollow | (rings if final or stepped else dashes),
        )
    parts = [(len(columns), shown.shape[2], "units" if len(shape) == 1 else "entries"), (len(rows), count, "trials")]
    if part := ", ".join(f"{some} of {whole:,} {what}" for some, whole, what in parts if some < whole):
        ax.set_title(part, loc="right", fontsize="small", color=palette.GREY)
    ax.margins(x=0.012)
    ax.set(xlabel="time", ylabel=palette.plain(f"{quantity} of {group}"))
    palette.legend(ax)
    return ax


def simulated(
    fit: Fit, trials: Trials, group: str, compared: list[Comparison]
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Run the fit, and return the times, the compared quantity of a group or an output, and its target."""
    run = fit.model.simulate(fit.params, trials, noise=False, strict=False)
    if not compared:
        law = fit.model._description.observations.get(group)
        seen = trials.data[group][:, : run.t.shape[-1]] if law and group in trials.data else None
        if seen is not None and isinstance(law, Categorical):
            seen = np.where(np.isnan(seen), np.nan, seen == np.arange(run[group].shape[2]))
        return run.t, run[group], seen
    first = compared[0]
    if first.unit is None:
        shown, wanted = np.broadcast_arrays(*(evaluate(x, run, trials, fit) for x in (first.value, first.target)))
        return run.t, shown, wanted
    # The error names its units one by one, and the others have no target.
    shown = evaluate(first.value.args[0], run, trials, fit)
    wanted = np.full(shown.shape, np.nan)
    for comparison in compared:
        wanted[..., comparison.unit] = evaluate(comparison.target, run, trials, fit)[..., 0]
    return run.t, shown, wanted


def _thinned(y: np.ndarray) -> np.ndarray:
    """Choose at most about MOST_POINTS indices, keeping every peak and trough that a plot could show."""
    if len(y) <= MOST_POINTS:
        return np.arange(len(y))
    width = -(-2 * len(y) // MOST_POINTS)
    blocks = np.pad(y, (0, -len(y) % width), mode="edge").reshape(-1, width)
    ends = (np.where(np.isnan(blocks), np.inf, sign * blocks).argmin(axis=1) for sign in (1, -1))
    inner = np.concatenate([end + width * np.arange(len(blocks)) for end in ends])
    return np.unique(np.r_[0, np.minimum(inner, len(y) - 1), len(y) - 1])


def line(ax: Axes, x: np.ndarray, y: np.ndarray, stagger: float | None = None, **style: Any) -> None:
    """Plot a line. With `stagger`, from 0 to 1, it has four markers, shifted by that fraction of their spacing."""
    kept = _thinned(y)
    # Matplotlib cannot scale an axis to values near overflow, which a diverging run passes through.
    x, y = x[kept], np.where(np.abs(y[kept].astype(float)) < 1e150, y[kept], np.nan)
    # A point between two gaps has no line to show it.
    there = np.pad(np.isfinite(y), 1)
    alone = there[1:-1] & ~there[:-2] & ~there[2:]
    if stagger is not None and len(finite := np.flatnonzero(there) - 1):
        alone[finite[((np.arange(4) + 0.2 + 0.8 * stagger) / 4 * len(finite)).astype(int)]] = True
        style["markevery"] = alone
    elif alone.any() and "marker" not in style:
        style |= {"marker": "o", "markersize": 5, "markevery": alone}
    ax.plot(x, y, linewidth=style.pop("linewidth", 1.5), **style)


def trials_to_run(fit: Fit, given: Any) -> Trials:
    if not isinstance(trials := fit.trials if given is None else given, Trials):
        came = "The fit was saved without trials" if trials is None else f"trials is {values.shown(trials)}"
        raise DataError(f"{came}. Pass trials=dm.Trials(...).")
    return trials


def _chosen(given: Any, what: str, count: int) -> list[int]:
    several = isinstance(given, list | tuple | range) or (isinstance(given, np.ndarray) and given.ndim == 1)
    indices = given if several and len(given) else [given]
    return [values.whole(index, f"An index in {what}=", -count, count - 1) % count for index in indices]


def chosen_trials(given: Any, labels: Sequence[str] | None, count: int) -> list[int]:
    def index(one: Any) -> Any:
        if not (labels and isinstance(one, str)):
            return one
        return list(labels).index(values.one_of(one, labels, "A label in trial="))

    return _chosen([index(one) for one in given] if isinstance(given, list | tuple) else index(given), "trial", count)


def _as_target(target: Any, shape: tuple[int, int, int]) -> np.ndarray:
    array = values.real_array(target, "target")
    whole = array[:, None] if array.ndim == 2 else array
    if whole.ndim != 3 or any(size not in (1, wanted) for size, wanted in zip(whole.shape, shape, strict=True)):
        raise DataError(f"target has shape {array.shape}. It needs {shape}, or {shape[::2]} if constant in time.")
    return np.broadcast_to(whole, shape)
