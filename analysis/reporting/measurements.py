"""The report's pictures of a fit to measurements: the points under their curves, the residuals and the states."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp

from ...runtime.data.trials import Trials
from ...runtime.execution.executor import Options
from ...runtime.fitting.residuals import Residuals
from ...runtime.fitting.squares import NotSumOfSquares, penalties, squares
from ...runtime.training.fit import Fit
from ..plots import palette
from ..plots.courses import Courses, abscissa, courses, measured
from ..plots.fitted import fill, fit_abscissa
from ..uncertainty.estimates import Uncertainty
from .behaviour import behaviour, events
from .blocks import Block, Note, figure, number, picture
from .trials import NO_TRIALS, excerpt

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_QUANTITIES, _MOST_STATES, _MOST_DOTS = 6, 9, 2000
_MOST_PANELS, _PANELS_A_FIGURE = 120, 12


def fitted(fit: Fit, u: Uncertainty | None) -> Iterator[Block]:
    if fit.trials is None:
        yield Note(f"{NO_TRIALS}, so there are no measurements to draw.")
        return
    names = list(measured(fit.model._description))
    if fit._progress.settings.shooting:
        yield Note("The fit was made in segments. This is one run from the start, which may leave a chaotic record.")
    if len(names) <= _MOST_QUANTITIES:
        yield from _curves(fit, u, fit.trials, names, _MOST_QUANTITIES, "The measurements and the fitted model.")
    else:
        yield from _panels(fit, fit.trials, names)
    if fit._held_out:
        yield from _curves(fit, u, fit._held_out, names, _MOST_QUANTITIES, "The held-out measurements.")
    if u:
        yield from residuals(fit)


def states(fit: Fit, u: Uncertainty | None) -> Iterator[Block]:
    """Draw the state variables that the pictures of the measurements do not already show."""
    network = fit.model._description
    if fit.trials is None or not network.variables:
        return
    if network.connections:
        yield from behaviour(fit)
        return
    shown = {own._prediction() for own in network.observations.values()}
    shown |= {own[0].value for own in measured(network).values() if own}
    if (hidden := [variable.name for variable in network.variables if variable.a not in shown]) and abscissa(
        network, fit.trials
    )[0] == "time":
        trials, part = excerpt(fit, 4)
        yield from _curves(fit, u, trials, hidden, _MOST_STATES, f"The states that are not measured directly{part}.")
    if network.events:
        trials, part = excerpt(fit, 64)
        yield from events(fit.model.simulate(fit.params, trials, noise=False, strict=False), part)


def _curves(
    fit: Fit, u: Uncertainty | None, trials: Trials, names: Sequence[str], most: int, caption: str
) -> Iterator[Block]:
    # A band follows one run, and along a chaotic one it grows without limit.
    drawn = courses(fit, trials, names[:most], u.band if u and not fit._progress.settings.shooting else None)
    yield figure(caption, lambda own, width: fill(own, drawn, "95% band", width))
    if len(names) > most:
        yield Note(f"Only {most} of {len(names):,} quantities are drawn. plots.measurements draws any, by name.")


def _panels(fit: Fit, trials: Trials, names: Sequence[str]) -> Iterator[Block]:
    """Give each of many quantities one panel for all its trials, without bands."""
    shown = names[:_MOST_PANELS]
    figures = -(-len(shown) // _PANELS_A_FIGURE)
    for places in np.array_split(np.arange(len(shown)), figures):
        drawn = courses(fit, trials, [shown[at] for at in places], None)
        part = f", for the quantities {places[0] + 1} to {places[-1] + 1} of {len(names):,}" * (figures > 1)
        yield figure(f"The measurements and the fitted model{part}.", partial(_fill_compactly, drawn))
    if len(names) > len(shown):
        yield Note(f"Only {len(shown)} of {len(names):,} quantities are drawn. plots.measurements draws any, by name.")


def _fill_compactly(drawn: Courses, own: Figure, width: float) -> None:
    fill(own, drawn, "", width, compact=True)


def residuals(fit: Fit) -> Iterator[Block]:
    network = fit.model._description
    try:
        found = squares(network, expected=True)[0]
    except NotSumOfSquares:
        return
    if fit._progress.settings.shooting:  # a single run of a chaotic record would not show the quality of the fit
        return
    wanted = [square.measured for square in found] if network.likelihoods else [not own for own in penalties(found)]
    if not (drawn := np.flatnonzero(wanted)[:_MOST_QUANTITIES].tolist()):
        return
    sets = {"training": fit.trials, "held out": fit._held_out}
    dots = {name: _dots(fit, trials) for name, trials in sets.items() if trials is not None}
    for at in drawn:
        own = {name: each[at] for name, (_, each) in dots.items()}
        sizes = [
            number(np.sqrt(np.mean(r**2)), 3) + f" ({name})" * (len(own) > 1) for name, (_, r) in own.items() if len(r)
        ]
        what, sign = palette.shortened(_PositiveFirst().doprint(found[at].root).replace(" - ", " − "), 60), 1
        if names := [name for name in network.observations if name in found[at].targets]:
            what, sign = f"of {names[0]}, measured less fitted, in standard deviations of its noise", -1
        if sizes:
            size = f", with a root mean square of {' and '.join(sizes)}" * (sizes != ["1"])  # a fitted noise makes it 1
            caption = f"The residuals {what}{size}."
            yield picture(caption, partial(_draw, own, sign, dots["training"][0]), 2.4, wide=len(drawn) == 1)


class _PositiveFirst(sp.StrPrinter):
    """Prints `y.a - seen`, where SymPy's alphabetical order gives `-seen + y.a`."""

    def _as_ordered_terms(self, expr: sp.Expr, order: str | None = None) -> list[sp.Expr]:
        return sorted(expr.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())


def _dots(fit: Fit, trials: Trials) -> tuple[str, list[tuple[np.ndarray, np.ndarray]]]:
    """Return the axis, and for each square its residuals' places along that and their values, without their weights."""
    packed, bound = fit.model._load(fit.params, trials, scoring=True)
    found = Residuals(fit.model, bound, bound.packing.moving(()), expected=True)
    axis, along = abscissa(fit.model._description, trials)
    if along is None:
        axis, along = "reading", np.arange(trials.count * trials.samples).reshape(trials.count, -1)
    return axis, [
        (np.broadcast_to(along[..., None], r.shape)[weight > 0], r[weight > 0] / weight[weight > 0])
        for r, weight in zip(found.values(packed, Options()), found.weights(), strict=True)
    ]


def _draw(dots: dict[str, tuple[np.ndarray, np.ndarray]], sign: int, axis: str, ax: Axes) -> None:
    ax.axhline(0, color=palette.FAINT)
    for index, (name, (x, y)) in enumerate(dots.items()):
        shown = palette.spaced(len(x), _MOST_DOTS)
        ax.plot(x[shown], sign * y[shown], ".", color=palette.colour(index), label=name if len(dots) > 1 else None)
    ax.set(xlabel=palette.plain(axis), ylabel="residual")
    fit_abscissa(ax, axis, np.concatenate([x for x, _ in dots.values()]))
    palette.legend(ax)
