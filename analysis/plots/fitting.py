"""Plots of a fit to measurements: the losses of many starts, and a parameter's profile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...runtime.training.fit import Fit
from ..uncertainty.profiles import Profile
from . import palette

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Starts: TypeAlias = "Sequence[Fit] | pd.DataFrame"


def starts(fits: Starts, ax: Axes | None = None, *, tolerance: float = 1e-4) -> Axes:
    """Plot the final losses of many fits in ascending order, as their excess over the best (a waterfall plot).

    A plateau is one optimum that several starts reached.

    Args:
        fits: A list of fits, such as `dm.train_many` returns, or the `table` of a sweep.
        ax: The Matplotlib axes to draw on. By default, a new figure is made.
        tolerance: A fit counts as reaching the best loss if it is within this fraction of it.

    Returns:
        The axes that were drawn on.

    Raises:
        DataError: If `fits` is neither of those, or none of them has a loss.
    """
    outcomes, least_first = _outcomes(fits)
    tolerance = values.number(tolerance, "tolerance", above=0)
    ended = sorted((loss, status == "converged") for loss, status in outcomes if np.isfinite(loss))
    if not ended:
        raise DataError("None of the fits has a loss: each diverged or had no epochs. See fit.failure.")
    losses, converged = map(np.array, zip(*ended, strict=True))
    # With exact data the best loss is only rounding, so the initial loss sets a floor for what counts as near.
    near = tolerance * (max(abs(losses[0]), 1e-12 * least_first) or 1)
    excess, rank, ax = losses - losses[0], np.arange(1, len(losses) + 1), palette.axes(ax)
    best = excess <= near
    for chosen, label, style in (
        (best, "reached the best", {"color": palette.VERMILION}),
        (~best & converged, "converged elsewhere", {"color": palette.BLUE}),
        (~best & ~converged, "did not converge", {"color": palette.GREY, "markerfacecolor": "none"}),
    ):
        if chosen.any():
            ax.plot(rank[chosen], excess[chosen], "o", markersize=4, label=f"{chosen.sum()} {label}", **style)  # type: ignore[arg-type]
    failed = len(outcomes) - len(losses)
    ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(near)))
    ax.set_ylim(-near / 2, 3 * max(excess[-1], 10 * near))
    ax.set(xlabel="starts, in order" + f" ({failed} more diverged)" * bool(failed), ylabel=f"loss − {losses[0]:.6g}")
    ax.locator_params(axis="x", integer=True)
    palette.legend(ax, clear_of_marks=True)
    return ax


def _outcomes(fits: Starts) -> tuple[list[tuple[float, str]], float]:
    """Return each start's last loss, or NaN, and its status. Also return the least initial loss, if it is known."""
    import pandas as pd

    if isinstance(fits, pd.DataFrame) and "status" in fits and "loss" in fits and fits["loss"].dtype.kind == "f":
        return list(zip(fits["loss"], fits["status"], strict=True)), 0
    if not (isinstance(fits, list | tuple) and fits and all(isinstance(fit, Fit) for fit in fits)):
        raise DataError(f"The fits are {values.shown(fits)}. Pass what dm.train_many returns, or a sweep's table.")
    outcomes = [(fit.losses[-1] if len(fit.losses) and not fit.failure else np.nan, fit.status) for fit in fits]
    return outcomes, min((abs(fit.losses[0]) for fit in fits if len(fit.losses)), default=0)


def profile(profile: Profile, ax: Axes | None = None) -> Axes:
    """Plot a parameter's profile likelihood, with the threshold dashed and the confidence interval shaded.

    Args:
        profile: A `Profile`, from `dm.analysis.uncertainty(fit).profile(name)`.
        ax: The Matplotlib axes to draw on. By default, a new figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        DataError: If `profile` is not a `Profile`.
    """
    if not isinstance(profile, Profile):
        raise DataError(f"The profile is {values.shown(profile)}. Pass dm.analysis.uncertainty(fit).profile(name).")
    ax = palette.axes(ax)
    ax.plot(profile.values, profile.statistic, ".-", color=palette.BLUE)
    ax.plot(profile.estimate, 0, "o", color=palette.VERMILION, label="estimate")
    ax.axhline(profile.threshold, color=palette.GREY, linestyle="--")
    ends = np.clip(profile.interval, profile.values[0], profile.values[-1])
    ax.axvspan(*ends, color=palette.BLUE, alpha=0.1, linewidth=0, label=f"{100 * profile.level:g}% interval")
    if profile.logarithmic and profile.values[-1] > 10 * profile.values[0]:
        ax.set_xscale("log")
    ax.set_ylim(min(profile.statistic.min(), 0) - profile.threshold / 20, 1.6 * profile.threshold)
    ax.set(xlabel=palette.plain(profile.name), ylabel="2 × fall in log-likelihood")
    palette.legend(ax)
    return ax
