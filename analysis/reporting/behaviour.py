"""The report's section on how the network behaves on its trials, and how close it comes to its targets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dsl.groups import Inputs
from ...runtime.data.trials import Trials
from ...runtime.execution.runs import Run
from ...runtime.training.fit import Fit
from .. import plots
from ..automata.alphabets import driving
from ..plots import palette
from ..plots.comparisons import comparisons, evaluate, of_group
from ..plots.curves import MOST_NAMED, MOST_POINTS, simulated
from ..plots.matrices import MOST_CELLS
from ..representations.states import listed
from .blocks import Block, Note, Text, counted, number, picture, table
from .trials import NO_TRIALS, beginning, described, excerpt

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_GROUPS = 4  # the most groups that are plotted
_MOST_RINGED = 12  # up to this many units, a heat map's cells have room to show a target
_STEPS_SHOWN = 40  # with more steps of a discrete network, they cannot be told apart


def behaviour(fit: Fit) -> Iterator[Block]:
    if fit.trials is None:
        yield Note(f"{NO_TRIALS}, so there is nothing to run it on.")
        return
    compared = comparisons(fit.model._description)
    trials, part = excerpt(fit, 64)
    run = fit.model.simulate(fit.params, trials, noise=False, strict=False)
    if diverged := int((run.ended == "diverged").sum()):
        yield Note(f"The run diverged in {diverged} of {counted(trials.count, 'trial')}.", alarming=True)
    if any(variable.noise != 0 for variable in fit.model._description.variables):
        yield Text("The network has noise, which is turned off in these runs.")

    yield from _time_courses(
        fit, fit.trials, min(trials.samples, _STEPS_SHOWN) if fit.model.discrete else trials.samples
    )

    if not diverged:
        yield from events(run, part)

    rows = []
    for group in dict.fromkeys(comparison.group for comparison in compared):
        own = of_group(compared, group)
        deviations = np.concatenate([evaluate(c.value - c.target, run, trials, fit) for c in own], axis=-1)
        last = deviations[np.arange(trials.count), np.maximum(run.lengths, 1) - 1]
        rows.append((f"{own[0].quantity} of {group}", _root_mean_square(deviations), _root_mean_square(last)))
    if rows and not diverged:
        caption = f"The root mean square of the distance from the target, on the training trials{part}."
        yield table(("Distance from target", "Throughout", "At the end"), rows, caption)


def events(run: Run, part: str) -> Iterator[Block]:
    if run.events:
        counts = [(name, f"{len(each):,}", f"{each['unit'].nunique():,}") for name, each in run.events.items()]
        yield table(("Event", "Firings", "Units that fire"), counts, f"The events in the training trials{part}.")


def _root_mean_square(deviations: np.ndarray) -> str:
    prescribed = deviations[~np.isnan(deviations)].astype(float)
    return number(np.hypot.reduce(np.abs(prescribed)) / len(prescribed) ** 0.5, 3) if len(prescribed) else "no target"


def _time_courses(fit: Fit, trials: Trials, samples: int) -> Iterator[Block]:
    """Plot the groups that have targets, then the inputs that change, then the rest."""
    network, discrete = fit.model._description, fit.model.discrete
    part = f" (the first {samples:,} of {trials.samples:,} samples)" * (samples < trials.samples)
    trials = beginning(trials, samples)
    if not trials.labels and (labels := described(fit.model, trials)):
        trials = trials.replace(labels=labels)
    aimed = {c.group: c.quantity for c in reversed(comparisons(network))}
    captions = {name: f"The {aimed[name]} of {name}" for name in network.groups if name in aimed}
    inputs = [name for name, group in network.groups.items() if isinstance(group, Inputs)]
    changing = [name for name in driving(fit.model) if np.ptp(trials.data[name][0, : trials.lengths[0]], axis=0).any()]
    captions |= {name: f"The input {name}" for name in inputs if name in changing}
    captions |= {name: f"The activation of {name}" for name in network.groups if name not in [*captions, *inputs]}
    wide = samples >= (20 if discrete else 60) or len(captions) == 1
    for group, caption in list(captions.items())[:MOST_GROUPS]:
        size, height = network.groups[group].size, 2.7 if wide else 3.1
        # Use a heat map where lines would be too many or would cross at every step. Groups with targets still need
        # lines, unless each cell has room to show its target.
        jumping = discrete and size > 2 and samples > 2
        if (jumping and size <= _MOST_RINGED) or ((jumping or size > MOST_NAMED) and group not in aimed):
            caption += ", with its target inside each ring" * (group in aimed)
            draw: Callable[[Axes], Any] = partial(_raster, fit=fit, group=group, trials=trials)
            height = min(height, 1.4 + 0.2 * size)
        else:
            caption += ", against its target" * (group in aimed)
            draw = partial(plots.activations, fit, group=group, trials=trials)
        yield picture(f"{caption}{part}.", draw, height, wide)
    if len(captions) > MOST_GROUPS:
        yield Note(f"Only {MOST_GROUPS} of {len(captions):,} groups are drawn.")


def _raster(ax: Axes, fit: Fit, group: str, trials: Trials) -> None:
    """Draw a heat map of a group in the first trial, with a row for each unit."""
    network = fit.model._description
    compared = of_group(comparisons(network), group)
    times, shown, wanted = simulated(fit, trials[[0]], group, compared)
    shown, unit = listed(fit.model, group, shown), "connection" if group in network.synaptic else "unit"
    there = np.flatnonzero(np.isfinite(shown[0]).any(axis=1))
    units, samples = palette.spaced(shown.shape[2], MOST_CELLS), there[palette.spaced(len(there), MOST_POINTS)]
    times, cells = np.ravel(times)[samples], np.ma.masked_invalid(shown[0, samples][:, units].T)
    aims = np.ma.masked_invalid(np.full(cells.shape, np.nan) if wanted is None else wanted[0, samples][:, units].T)
    every = np.r_[cells.compressed(), aims.compressed()]
    low, high = (every.min(), every.max()) if len(every) else (0, 1)
    colours: dict[str, Any] = {"cmap": palette.SEQUENTIAL, "vmin": low, "vmax": high}
    if low < 0 < high:
        colours = {"cmap": palette.DIVERGING, "vmin": -max(high, -low), "vmax": max(high, -low)}
    mesh = ax.pcolormesh(times, units, cells, shading="nearest", rasterized=True, **colours)
    if aims.count():
        side = min(7, 0.55 * 72 * ax.bbox.width / ax.figure.dpi / len(times))
        x, y = (grid[~aims.mask] for grid in np.meshgrid(times, units))
        ax.scatter(x, y, side**2, aims.compressed(), edgecolors="#8B929E", linewidths=0.6, **colours)
    # With the colour bar above the axes, the time axis stays aligned with those of the other plots.
    scale = ax.figure.colorbar(mesh, cax=ax.inset_axes((0, 1.04, 0.3, 0.06)), location="top")
    scale.ax.tick_params(labelsize="small", length=2, pad=1)
    scale.ax.spines[:].set_visible(False)
    notes = [f"{len(units)} of {shown.shape[2]:,} {unit}s"] * (len(units) < shown.shape[2])
    notes += [palette.shortened(trials.labels[0], 32) if trials.labels else "trial 0"] * (trials.count > 1)
    ax.set_title(palette.plain(", ".join(notes)), loc="right", y=1, fontsize="small", color=palette.GREY)
    ax.set(xlabel="time", ylabel=palette.plain(f"{unit} of {group}"))
    ax.locator_params(axis="y", integer=True)
    ax.invert_yaxis()
