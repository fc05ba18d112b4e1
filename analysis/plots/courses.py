"""The fitted curves that go with a fit's measurements: run on a finer grid, with their bands and their points."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy as sp

from ...dsl.description import Description
from ...dsl.groups import Inputs
from ...dsl.measurements.discrete import Categorical
from ...dsl.symbols import DataSymbol, Quantity, Time
from ...runtime.data.splines import Spline
from ...runtime.data.trials import Trials
from ...runtime.training.fit import Fit
from ..uncertainty.bands import Band
from . import palette
from .comparisons import Comparison, comparisons, of_group
from .curves import MOST_NAMED, simulated

MOST_CURVES = 12  # for each quantity
_POINTS, _MOST_VALUES, _BINS = 400, 4e6, 10
_SAME_RUN = 0.01  # the fraction of its range by which a finer grid may move the run at the samples


@dataclass(frozen=True)
class Course:
    """One unit of one quantity, in the trials that share a curve. `points` has the rows x and y."""

    name: str
    unit: str
    trials: str
    curve: int  # which of the quantity's sets of trials this is
    x: np.ndarray
    y: np.ndarray
    band: np.ndarray | None  # its rows are the two edges
    points: np.ndarray
    logarithmic: bool


class Courses(NamedTuple):
    axis: str
    courses: list[Course]
    part: str  # says what was left out, if anything


def measured(network: Description) -> dict[str, list[Comparison]]:
    """The observed quantities, and the groups that the error compares with other data, each with its comparisons."""
    found = [
        c for c in comparisons(network) if {x.name for x in c.target.atoms(DataSymbol)} - network.observations.keys()
    ]
    return {c.group: of_group(found, c.group) for c in found} | {name: [] for name in network.observations}


def abscissa(network: Description, trials: Trials) -> tuple[str, np.ndarray | None]:
    """What to plot against, with its values `(trials, samples)`: time, the only input, or else the fitted value."""
    inputs = [name for name, group in network.groups.items() if isinstance(group, Inputs)]
    timeless = inputs and not network.variables and not any(isinstance(node, Time) for node in network.formulas)
    if timeless and len(inputs) == 1 and network.sizes[inputs[0]] == 1 and inputs[0] in trials.data:
        return inputs[0], trials.data[inputs[0]][..., 0]
    if timeless or np.isinf(trials.times).any() or (trials.samples == 1 and not np.ptp(trials.times)):
        return "fitted", None
    return "time", np.broadcast_to(trials.times, (trials.count, trials.samples))


def courses(fit: Fit, trials: Trials, names: Sequence[str], band: Callable[[str, Trials], Band] | None) -> Courses:
    network, count = fit.model._description, trials.count
    axis, along = abscissa(network, trials)
    size = sum(network.sizes.values()) * (trials.samples + _POINTS * (along is not None))
    chosen = palette.spaced(count, max(int(_MOST_VALUES / size), 1))
    trials = trials[chosen].replace(labels=[trials.labels[at] if trials.labels else f"trial {at}" for at in chosen])
    found = [_of_quantity(fit, trials, name, band) for name in names]
    shown = trials.count - max(number for _, number in found)
    return Courses(axis, [each for own, _ in found for each in own], f"{shown:,} of {count:,} trials" * (shown < count))


def _of_quantity(
    fit: Fit, trials: Trials, name: str, band: Callable[[str, Trials], Band] | None
) -> tuple[list[Course], int]:
    """Return the courses, and the number of trials that they leave out for lack of room."""
    network, several = fit.model._description, trials.count > 1
    axis, _ = abscissa(network, trials)
    if axis == "time" and name in network.observations and name in trials.data:
        used = np.isfinite(trials.data[name]).any(axis=(1, 2))  # each quantity may be measured in only some trials
        trials = trials[used] if used.any() else trials
    compared, law = measured(network).get(name, []), network.observations.get(name)
    times, fitted, seen = simulated(fit, trials, name, compared)
    fitted = fitted.reshape(*fitted.shape[:2], -1)
    inside = np.arange(fitted.shape[1]) < trials.lengths[:, None]
    seen = np.where(inside[..., None], np.nan if seen is None else seen, np.full(fitted.shape, np.nan))
    along = np.broadcast_to(times, inside.shape) if axis == "time" else abscissa(network, trials)[1]
    grid, x, y = trials, along, fitted
    if along is not None and axis != "time":
        known = np.unique(along[inside])
        values = np.interp(np.linspace(0, len(known) - 1, _POINTS), np.arange(len(known)), known)
        held = {key: own[:, :1] for key, own in trials.data.items()}
        grid = trials.replace(dt=1, samples=_POINTS, data=held | {axis: values}, lengths=None, t0=None)
        x, y = grid.data[axis][..., 0], simulated(fit, grid, name, compared)[1]
    elif along is not None and (refined := _finer(network, trials)):
        finer_times, finer, _ = simulated(fit, refined[0], name, compared)
        finer = finer.reshape(*finer.shape[:2], -1)
        # A fixed step, or an impulse at every sample, belongs to the model, which a finer grid would then change.
        reach = _SAME_RUN * np.ptp(fitted[np.isfinite(fitted)]) if np.isfinite(fitted).any() else 0
        if np.allclose(finer[:, refined[1]], fitted, 1e-6, reach, equal_nan=True):
            grid, x, y = refined[0], np.broadcast_to(finer_times, finer.shape[:2]), finer

    alike: dict[bytes, list[int]] = {}
    for trial in range(trials.count):
        alike.setdefault(b"" if x is None else x[trial].tobytes() + y[trial].tobytes(), []).append(trial)
    sets = [list(alike.values())[at] for at in palette.spaced(len(alike), MOST_CURVES)]
    leaders = list(range(trials.count)) if x is None else [own[0] for own in sets]
    edges = None
    if (
        band
        and (not compared or compared[0].quantity == "activation")
        and not isinstance(network.groups.get(name), Inputs)
    ):
        edges = np.array(band(name, grid[leaders])[2:]).reshape(2, len(leaders), -1, y.shape[2])
    units = np.flatnonzero(np.isfinite(seen).any(axis=(0, 1))).tolist() or list(range(y.shape[2]))

    def each() -> Iterator[Course]:
        for at, own in enumerate(sets):
            label = _label(trials, own) if several else ""
            for unit in units[:MOST_NAMED]:
                points = np.array([fitted[own, :, unit] if along is None else along[own], seen[own, :, unit]])
                points = points[:, np.isfinite(points).all(axis=0)]
                if x is None:
                    order = np.argsort(y[..., unit], axis=None)
                    curve = (y[..., unit].ravel()[order],) * 2
                    around = None if edges is None else edges[..., unit].reshape(2, -1)[:, order]
                else:
                    curve, around = (x[own[0]], y[own[0], :, unit]), None if edges is None else edges[:, at, :, unit]
                points = _shares(points) if isinstance(law, Categorical) else points
                index = f"[{unit}]" * (y.shape[2] > 1)
                yield Course(name, index, label, at, *curve, around, points, bool(law and law._logarithmic))

    return list(each()), trials.count - sum(map(len, sets))


def _label(trials: Trials, own: list[int]) -> str:
    for by, rows in trials.by.items():
        if len(set(rows[own])) == 1 and (rows == rows[own[0]]).sum() == len(own):
            return f"{by} {rows[own[0]]}"
    return ", ".join(str(trials.labels and trials.labels[at]) for at in own) if len(own) < 3 else f"{len(own):,} trials"


def _shares(points: np.ndarray) -> np.ndarray:
    """Average the choices of a category at each x, or in bins of equal count if few choices share one."""
    x, which = np.unique(points[0], return_inverse=True)
    if len(x) > max(_BINS, len(which) / 5):
        which = which * _BINS // len(x)
    return np.array([np.bincount(which, row) for row in points]) / np.bincount(which)


def _finer(network: Description, trials: Trials) -> tuple[Trials, slice] | None:
    """Divide each interval into equal parts, from `t0` on. Also return where the samples are among the new ones."""
    lead = int(trials._leads_in)
    gaps = trials.samples - 1 + lead
    if network.discrete or trials.end or trials.step_distance or not 0 < gaps < _POINTS:
        return None
    parts = -(-_POINTS // gaps)
    sample, part = np.divmod(np.arange(gaps * parts + 1) - lead * parts, parts)
    rows, last, share = np.arange(trials.count)[:, None], trials.lengths[:, None] - 1, (part / parts)[:, None]
    before, after = ((rows, np.clip(at, 0, last)) for at in (sample, sample + 1))
    times = np.broadcast_to(trials.times, (trials.count, trials.samples))[..., None]
    begins = (
        times[before] if trials.t0 is None else np.where(sample[:, None] < 0, trials.t0[:, None, None], times[before])
    )
    impulses = sp.Tuple(*(variable.impulse for variable in network.variables))
    doses = {x.owner for x in impulses.atoms(Quantity)} | {x.name for x in impulses.atoms(DataSymbol)}

    def resampled(name: str, given: np.ndarray) -> np.ndarray:
        if name in doses:
            return np.where(((part == 0) & (sample >= 0))[:, None], given[before], 0)
        if name not in network.interpolated:
            return given[before]
        found = given[before] + share * (given[after] - given[before])
        if name in network.cubic:
            bends, width = Spline(trials).curvatures(given), times[after] - times[before]
            found = found - width**2 / 6 * share * (1 - share) * (
                (2 - share) * bends[before] + (1 + share) * bends[after]
            )
        return found

    finer = trials.replace(
        times=(begins + share * (times[after] - begins))[..., 0],
        data={name: resampled(name, given) for name, given in trials.data.items()},
        clamp={name: given[before] for name, given in trials.clamp.items()},
        lengths=(trials.lengths - 1 + lead) * parts + 1,
    )
    return finer, slice(lead * parts, None, parts)
