"""The assumptions behind standard errors, with a message for each that a fit breaks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...dsl import values
from ...runtime.fitting.derived import sample_weights
from ...runtime.fitting.squares import penalties, squares
from .optimum import Optimum

_CONVERGED = 0.1  # a fit has converged if it is within this many standard errors of the optimum


def failed_assumptions(at: Optimum) -> Iterator[str]:
    fit, network, trials, gradient = at.fit, at.network, at.trials, at.gradient
    step = at.searched.root @ (gradient @ at.searched.root)
    # With exact data the standard errors are only rounding, so the step must also exceed rounding.
    far = (
        step @ gradient > _CONVERGED**2 * at.variance
        and abs(step).max(initial=0) > np.finfo(fit.model.dtype).eps ** 0.5
    )
    off_minimum = (fit.status != "converged") if at.problem.segments else (far or at.inverse.saddle)
    best = fit.epochs if fit._chosen_epoch is None else fit._chosen_epoch
    if off_minimum and best < fit.epochs and fit.status != "met":
        yield (
            f"The estimates are those of epoch {best:,}, which had the lowest held-out loss. They are not at a "
            "minimum of the training loss, which these standard errors assume. Fit again without validation=."
        )
    elif off_minimum and fit.status == "converged" and (escaping := _escaping(at, step)):
        yield (
            f"These estimates have run toward 0 or infinity: {values.shown(escaping)}. The loss has no minimum at "
            "a finite logarithm, so the standard errors are only a rough guide. Use .interval."
        )
    elif far and at.subjects and fit.status == "converged":
        yield (
            f"The search stopped {np.sqrt(step @ gradient):.1f} standard errors short of a minimum. Laplace's method "
            "jumps where a subject's mode crosses a kink, as when its lag passes a reading. Compare with dm.sample."
        )
    elif off_minimum:
        yield (
            "The fit has not converged to a minimum, which these standard errors assume. Continue from "
            f"fit.params with dm.{'LevenbergMarquardt' if at.problem.residuals else 'LBFGS'}()."
        )
    if held := at.named(~at.inside):
        yield (
            f"These estimates are on a bound: {values.shown(held)}. They have no standard error, and the other "
            "standard errors treat them as known. Use .interval, or widen the bounds."
        )
    if at.likelihood:
        if network.integrate != "sum":
            yield (
                f"With integrate={network.integrate!r} the loss is a mean, and a log-likelihood is a sum, so the "
                "errors are too large. Set net.integrate = 'sum' and fit again."
            )
        return
    if any(penalties(squares(network)[0])):
        yield (
            "The error has a penalty, which is a square that reads no data. It biases the estimates, and the "
            "standard errors count it as a measurement. Fit without it for standard errors that rest on the data "
            "alone."
        )
    weights = sample_weights(network.integrate, trials)
    if np.ptp(weights[weights > 0]) > 1e-6 * weights.max():
        yield (
            f"With integrate={network.integrate!r}, these samples are weighted unequally by their times or their "
            "trials' lengths, as if some were more precise. Set net.integrate = 'sum' and fit again."
        )


def _escaping(at: Optimum, uphill: np.ndarray) -> list[str]:
    """The unidentified log-scale values that a Newton step, which is −`uphill`, takes further from their `init`."""
    outward = uphill * at.problem.step_to(at.point, at.problem.sizes)[: len(uphill)] > 0
    return at.named(at.logarithmic & at.unidentified & outward)
