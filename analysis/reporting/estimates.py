"""The section on a fit with few parameters: their standard errors, and the residuals."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp

from ...dsl.exceptions import DataError, DeclarationError
from ...runtime.data.trials import Trials
from ...runtime.execution.executor import Options
from ...runtime.fitting.residuals import Residuals
from ...runtime.fitting.squares import NotSumOfSquares, Square, penalties, squares
from ...runtime.training.fit import Fit
from ...runtime.training.optimizers import Search
from ..plots import palette
from ..uncertainty.estimates import Uncertainty
from .blocks import Block, Note, Text, number, picture, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_VALUES = 50
_MOST_PICTURES, _MOST_DOTS, _STRONG = 4, 2000, 0.9


def estimates(fit: Fit) -> Iterator[Block]:
    """Describe the estimates of a small fit. The weights of a network that was trained on a task get no section."""
    network = fit.model._description
    count = fit.model._packing_for(fit.params).moving(fit._progress.settings.fixed).sum()
    for_a_task = network.connections and not isinstance(fit.optimizer, Search)
    if for_a_task or not 0 < count <= MOST_VALUES or fit.trials is None or fit.failure:
        return
    try:
        found = [] if network.likelihoods else squares(network)[0]
    except NotSumOfSquares:
        found = []
    if not found and network.integrate != "sum":
        return
    try:
        u = Uncertainty(fit, not found, None, None)
    except (DataError, DeclarationError) as refusal:
        yield Note(f"There are no standard errors. {refusal}")
        return
    yield Text(
        f"The residuals are autocorrelated ({u.autocorrelation:.2f}), so a sandwich estimate has widened the errors."
        if u.autocorrelation is not None
        else f"The standard errors assume independent noise of equal variance, and have {u.degrees_of_freedom:,} "
        "degrees of freedom."
        if found
        else "The standard errors assume independent observations, from the declared distributions."
        if network.observations
        else "The standard errors hold only if the loss is a negative log-likelihood."
    )
    yield from (Note(note, alarming=True) for note in u.notes)
    rows = [
        (name, number(estimate, 5), number(error, 2) if np.isfinite(error) else "none", remark)
        for name, estimate, error, remark in u.to_frame().itertuples()
    ]
    columns = 4 if any(remark for *_, remark in rows) else 3
    yield table(("Parameter", "Estimate", "Standard error", "Remark")[:columns], [row[:columns] for row in rows])
    correlations = u.correlations
    names, matrix = correlations.index, correlations.to_numpy()
    if strong := [
        (names[i], names[j], number(matrix[i, j], 3)) for i, j in np.argwhere(np.triu(abs(matrix) > _STRONG, 1))
    ]:
        yield table(
            ("Parameter", "Other parameter", "Correlation"),
            strong,
            "The data separate these pairs of estimates only poorly.",
        )
    # A single run of a chaotic record would not show the quality of the fit.
    if found and not fit._progress.settings.shooting:
        yield from _residuals(fit, found)


def _residuals(fit: Fit, found: list[Square]) -> Iterator[Block]:
    sets = {"training": fit.trials, "held out": fit._held_out}
    dots = {name: _dots(fit, trials) for name, trials in sets.items() if trials is not None}
    drawn = [at for at, penalty in enumerate(penalties(found)) if not penalty][:_MOST_PICTURES]
    for at in drawn:
        own = {name: each[at] for name, each in dots.items()}
        sizes = [f"{number(np.sqrt(np.mean(r**2)), 3)} ({name})" for name, (_, r) in own.items() if len(r)]
        what = palette.shortened(_PositiveFirst().doprint(found[at].root).replace(" - ", " − "), 60)
        if sizes:
            caption = f"The residuals {what}, with a root mean square of {' and '.join(sizes)}."
            yield picture(caption, partial(_draw, own), 2.6, wide=len(drawn) == 1)


class _PositiveFirst(sp.StrPrinter):
    """Prints `y.a - seen`, where SymPy's alphabetical order gives `-seen + y.a`."""

    def _as_ordered_terms(self, expr: sp.Expr, order: str | None = None) -> list[sp.Expr]:
        return sorted(expr.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())


def _dots(fit: Fit, trials: Trials) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each square, return the times and values of its residuals, without the samples' weights."""
    packed, bound = fit.model._load(fit.params, trials, scoring=True)
    residuals = Residuals(fit.model, bound, bound.packing.moving(()))
    times = np.broadcast_to(trials.times, (trials.count, trials.samples))[:, :, None]
    return [
        (np.broadcast_to(times, r.shape)[weight > 0], r[weight > 0] / weight[weight > 0])
        for r, weight in zip(residuals.values(packed, Options()), residuals.weights(), strict=True)
    ]


def _draw(dots: dict[str, tuple[np.ndarray, np.ndarray]], ax: Axes) -> None:
    ax.axhline(0, color=palette.FAINT)
    for index, (name, (times, residuals)) in enumerate(dots.items()):
        shown = palette.spaced(len(times), _MOST_DOTS)
        ax.plot(times[shown], residuals[shown], ".", color=palette.colour(index), label=name if len(dots) > 1 else None)
    ax.set(xlabel="time", ylabel="residual")
    palette.legend(ax)
