"""The estimates of a fit with few parameters, and their standard errors."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...dsl.exceptions import DataError, DeclarationError
from ...runtime.fitting.squares import NotSumOfSquares, squares
from ...runtime.training.fit import Fit
from ...runtime.training.optimizers import Search
from ..uncertainty.estimates import Uncertainty
from ..uncertainty.expressions import around
from ..uncertainty.optimum import Optimum
from .blocks import Block, Failure, Note, Table, Text, failure, number, table
from .parameters import parameter_rows

MOST_WEIGHTS = 50  # a network with connections and more trained values than this has no estimates
_STRONG = 0.9

Assessment = Uncertainty | Note | Failure | None


def trained_values(fit: Fit) -> int:
    return int(fit.model._packing_for(fit.params).moving(fit._progress.settings.fixed).sum())


def assessed(fit: Fit) -> Assessment:
    """Return the uncertainty, or why there is none. The weights of a network that learned a task get neither."""
    network, count = fit.model._description, trained_values(fit)
    for_a_task = network.connections and (count > MOST_WEIGHTS or not isinstance(fit.optimizer, Search))
    if for_a_task or not count or fit.failure:
        return None
    try:
        least_squares = not network.likelihoods and bool(squares(network))
    except NotSumOfSquares:
        least_squares = False
    if not least_squares and network.integrate != "sum":
        return None
    if fit.trials is None:
        return Note("The fit was saved without its trials, so there are no standard errors.")
    try:
        return Uncertainty(fit, not least_squares, None, None)
    except (DataError, DeclarationError) as refusal:
        return Note(f"There are no standard errors. {refusal}")
    except Exception as problem:  # the rest of the page does not depend on them
        return failure("The standard errors", problem)


def estimates(fit: Fit, u: Assessment) -> Iterator[Block]:
    if not isinstance(u, Uncertainty):
        yield from [u] if u else []
        if rows := parameter_rows(fit):
            yield table(("Parameter", "Shape", "Values"), rows)
        return
    yield from (Note(note, alarming=True) for note in u.notes)
    yield from _by_rows(u._at)
    yield from _shared(u._at)
    if u.shrinkage:
        effects = [(name, ", ".join(f"{x:z.0%}" for x in own.ravel())) for name, own in u.shrinkage.items()]
        yield table(("Random effect", "Shrinkage"), effects, "Near 100%, the data say little about single subjects.")
    held = [(name, shown.removesuffix(" (fixed)")) for name, _, shown in parameter_rows(fit) if name not in u.errors]
    if held:
        yield table(("Held fixed", "Value"), held)
    correlations = u.correlations
    names, matrix = correlations.index, correlations.to_numpy()
    pairs = sorted(np.argwhere(np.triu(abs(matrix) > _STRONG, 1)).tolist(), key=lambda pair: -abs(matrix[tuple(pair)]))
    if strong := [f"{names[i]} and {names[j]} ({number(matrix[i, j], 3)})" for i, j in pairs]:
        more = f", and {len(strong) - 6:,} more pairs" * (len(strong) > 6)
        yield Text(f"The data separate these strongly correlated estimates only poorly: {'; '.join(strong[:6])}{more}.")


def _basis(at: Optimum) -> str:
    if at.autocorrelation is not None:
        return f"The residuals are autocorrelated ({at.autocorrelation:.2f}), so a sandwich estimate widens the errors."
    if np.isfinite(at.freedom):
        return f"The errors assume independent noise of equal variance, and have {at.freedom:,} degrees of freedom."
    if at.subjects:
        return "The errors are from the marginal likelihood, with the random effects integrated out."
    if at.problem.priors.terms:
        return "The estimates are the posterior's mode, and the errors include the priors."
    if at.network.likelihoods:
        return "The errors assume independent observations, from the declared distributions."
    return "The errors hold only if the loss is a negative log-likelihood."


def _error(at: Optimum, row: int) -> str:
    if not at.inside[row]:
        return "on a bound"
    return "not identified" if at.unidentified[row] else number(at.errors[row], 2)


def _shared(at: Optimum) -> Iterator[Block]:
    limits = at.problem.lower[: len(at.values)], at.problem.upper[: len(at.values)]
    lower, upper = np.clip(around(at.values, at.critical(0.95) * at.errors, at.logarithmic), *limits)
    with np.errstate(all="ignore"):  # enough digits to reach the error's second
        precision = np.clip(np.nan_to_num(np.log10(abs(at.values) / at.errors) + 2), 4, 10)
    rows = []
    for row, (name, entry) in enumerate(at.entries.items()):
        if not at.network.parameters[entry.parameter].by:
            known = at.inside[row] and not at.unidentified[row]
            digits = int(precision[row])
            low, high = at.noise_interval(name, 0.95) or (lower[row], upper[row])
            ends = f"{number(low, digits)} to {number(high, digits)}" if known else ""
            rows.append((name, number(at.values[row], digits), _error(at, row), ends))
    if rows:
        caption = f"{_basis(at)} The intervals are approximate: uncertainty(fit).interval profiles them."
        yield table(("Parameter", "Estimate", "Standard error", "95% interval"), rows, caption)
    else:
        yield Text(_basis(at))


def _by_rows(at: Optimum) -> Iterator[Table]:
    """For each `by=`, a table with a row for each subject and a column for each of its values."""
    cells: dict[str, dict[int, dict[str, str]]] = {}
    for row, entry in enumerate(at.entries.values()):
        if by := at.network.parameters[entry.parameter].by:
            subject, *place = entry.position
            error, column = _error(at, row), entry.parameter + f"[{','.join(map(str, place))}]" * bool(place)
            shown = number(at.values[row]) + (f" ± {error}" if error[0].isdigit() else f" ({error})")
            cells.setdefault(by, {}).setdefault(subject, {})[column] = shown
    for by, own in cells.items():
        labels = at.fit.labels.get(by)
        rows = [(labels[subject] if labels else str(subject), *shown.values()) for subject, shown in own.items()]
        yield table((by, *next(iter(own.values()))), rows, f"The estimates by {by}, with their standard errors.")
