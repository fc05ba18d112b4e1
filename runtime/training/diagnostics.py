"""Warnings about training that ends without an error, but has probably gone wrong."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.description import Description
from ...dsl.exceptions import DataError, DeclarationError
from ...dsl.expressions import nodes
from ...dsl.measurements.continuous import Normal, Uniform
from ...dsl.parameters import Parameter
from ...dsl.symbols import ParameterSymbol
from ..data.targets import has_goal, has_targets
from ..data.trials import Trials
from ..inference.populations import integrated
from .fit import Fit
from .monitoring import Monitor
from .optimizers import Adam, Search
from .settings import Settings

# A step is too large if it exceeds a parameter's size by this factor. Weights and biases get a larger factor, since
# they are often meant to grow from tiny values.
_OVERSTEP, _OVERSTEP_OF_WEIGHTS = 100, 100_000
_RISE = 0.01  # a rise below this fraction of the first loss counts as the optimiser's jitter
# A noisy loss has risen if its last _TAIL epochs are all _DEVIATIONS standard deviations above the first.
_TAIL, _DEVIATIONS = 10, 3
_CERTAIN_RISE = 10  # it has also risen if it has grown by this multiple of its first value
_RESCALE = (
    "Lower the rate, declare it with scale='log', or train a factor near 1, as in 1e-12 * net.parameter(name, 2.0)."
)


def checked_monitor(network: Description, trials: Trials, monitor: Monitor) -> Monitor:
    """Return `monitor`, without its stopping criterion if missing targets would satisfy that trivially."""
    if monitor.validation is not None:
        has_targets(network, monitor.validation, "the held-out trials")
    sound = has_targets(network, trials, consequence=" until= is ignored." * (monitor.until is not None))
    if monitor.until is None or (sound and (not monitor.seeking or has_goal(network, trials))):
        return monitor
    return dataclasses.replace(monitor, until=None)


def refuse_fitted_noise(network: Description, settings: Settings) -> None:
    """Refuse to estimate a variable's noise by a likelihood. Simulated noise is not the data's, so less fits better."""
    if not (network.likelihoods and network.noisy):
        return

    def read_by(equation: str) -> set[str]:
        found = (node for variable in network.variables for node in nodes(getattr(variable, equation)))
        return {node.name for node in found if isinstance(node, ParameterSymbol)}

    read = read_by("noise") - read_by("dynamics")  # a time constant may scale the noise too
    trained = [name for name, each in network.parameters.items() if each.trainable and name not in settings.fixed]
    if fitted := [name for name in trained if name in read]:
        raise DeclarationError(
            f"A variable's noise reads {values.listed(fitted)}, which a likelihood of simulated runs would drive "
            "to no noise. Estimating it needs a filter, such as Kalman's, which dynamold does not have. Hold it with "
            "fixed= or trainable=False, or model the scatter as noise of the measurements."
        )


def require_search_for_effects(network: Description, settings: Settings, monitor: Monitor) -> None:
    if not (names := integrated(network, settings.fixed)):
        return
    if not isinstance(settings.optimizer, Search):
        raise DataError(
            f"The random effect {names[0]!r} is integrated out over all the trials at once, which only dm.LBFGS() and "
            "dm.LevenbergMarquardt() do. Pass one dm.Trials, and drop the optimizer, batch= and window=."
        )
    if monitor.until is not None and not (callable(monitor.until) or monitor.seeking):
        raise DataError("With random effects, until= cannot be a loss. Pass a function that reads fit.losses.")


def check_starts(network: Description, settings: Settings, starts: Sequence[Mapping[str, Any]]) -> None:
    """Warn of parameters far smaller than Adam's rate, since Adam moves each by about its rate at any gradient."""
    if isinstance(settings.optimizer, Adam) and settings.epochs:
        rate = settings.optimizer.rate
        if small := {
            name: sizes.min()
            for name, _, sizes in _small_parameters(network, rate, starts)
            if name not in settings.fixed
        }:
            warn(
                f"Adam moves each parameter by about {rate:g} a step, which is far more than the size of "
                f"{_describe_sizes(small)}. The first step will wipe out such a value. {_RESCALE}"
            )


def check_fits(
    network: Description, settings: Settings, starts: Sequence[Mapping[str, Any]], fits: Sequence[Fit], fresh: bool
) -> None:
    """Warn of oversized steps or a rising loss. `fresh` means new trials each epoch. Resumed fits lack `starts`."""
    if isinstance(settings.optimizer, Search):  # a search never accepts a step that raises the loss
        return
    if starts and not isinstance(settings.optimizer, Adam):
        # The other rules step in proportion to the gradient, so only the result shows that a step was too large.
        overshot = {
            name: sizes.min()
            for name, members, sizes in _small_parameters(network, getattr(settings.optimizer, "rate", 0), starts)
            if (_sizes([fits[at].params for at in members], name) > _overstep(network, name) * sizes).any()
        }
        if overshot:
            warn(
                f"The optimiser's steps were far larger than the initial size of {_describe_sizes(overshot)}. "
                f"{_RESCALE}"
            )

    # With held-out trials, a fit has the best weights and not the last.
    risen = [at for at, fit in enumerate(fits) if len(fit.losses) and fit.losses[-1] > fit.losses[0]]
    risen = [at for at in risen if fits[at].status == "finished" and not fits[at].validation]
    if not risen:
        return
    stochastic = fresh or settings.batch or settings.window or network.noisy
    first = np.array([fits[at].losses[0] for at in risen])
    tail = np.array([fits[at].losses[1:][-_TAIL if stochastic else -1 :] for at in risen])
    chance = _CERTAIN_RISE * abs(first) if stochastic else 0
    if tail.shape[1] == _TAIL:
        with np.errstate(over="ignore", invalid="ignore"):
            chance = np.fmin(chance, _DEVIATIONS * tail.std(axis=1))
    if worse := [risen[at] for at in np.flatnonzero(tail.min(axis=1) - first > _RISE * abs(first) + chance)]:
        losses = fits[worse[0]].losses
        which = "The fit" if len(fits) == 1 else f"{len(worse)} of {len(fits)} fits, those at {values.shown(worse)},"
        warn(
            f"{which} ended worse than {'it' if len(fits) == 1 else 'they'} began: the loss went from {losses[0]:.4g} "
            f"to {losses[-1]:.4g}. The steps are probably too large for some parameter. Lower the rate, set the "
            "optimiser's clip=, or rescale the parameters to be near 1."
        )


def check_converged(settings: Settings, fits: Sequence[Fit]) -> None:
    """Warn of searches that reached a limit on the epochs which the user did not set."""
    if isinstance(settings.optimizer, Search) and (short := [at for at, fit in enumerate(fits) if fit.improving]):
        which = "The fit" if len(fits) == 1 else f"{len(short)} of {len(fits)} fits, those at {values.shown(short)},"
        warn(
            f"{which} did not converge in {settings.epochs:,} epochs, and the loss was still improving. Continue with "
            "resume= and more epochs=, or begin from a better guess."
        )


def check_joined(gaps: Mapping[int, float], fits: int) -> None:
    if gaps:
        which = f" in {len(gaps)} of {fits} fits, those at {values.shown(list(gaps))}" * (fits > 1)
        warn(
            f"Training ended before the segments had joined{which}: a gap of {max(gaps.values()):.2g} of its "
            "variable's range is left, so the parameters fit the separate segments but not yet one continuous run. "
            "Allow more epochs or, if the data are noisy, use longer segments or no shooting=."
        )


def _small_parameters(
    network: Description, rate: float, starts: Sequence[Mapping[str, Any]]
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each trained parameter that starts far below `rate`, with the affected members and its size in each."""
    for name, parameter in network.parameters.items():
        limit = rate / _overstep(network, name)
        if parameter.trainable and parameter.scale == "linear" and not _is_offset(parameter, limit):
            sizes = _sizes(starts, name)
            if len(members := np.flatnonzero((sizes > 0) & (sizes <= limit))):
                yield name, members, sizes[members]


def _is_offset(parameter: Parameter, limit: float) -> bool:
    """Whether the parameter's init is 0 or spread widely around 0, so that a tiny value says nothing of its scale."""
    init = parameter.init
    if isinstance(init, Uniform):
        return init.low <= 0 <= init.high and init.high - init.low > 2 * limit
    if isinstance(init, Normal):
        return init.std > max(abs(init.mean) / 3, limit)
    return isinstance(init, np.ndarray) and not init.any()


def _overstep(network: Description, name: str) -> int:
    return _OVERSTEP_OF_WEIGHTS if name in network.connections or "." in name else _OVERSTEP


def _sizes(members: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    return np.abs(np.array([params[name] for params in members], float)).reshape(len(members), -1).max(axis=1)


def _describe_sizes(sizes: Mapping[str, float]) -> str:
    first = ", ".join(f"{name!r} ({size:.3g})" for name, size in list(sizes.items())[:5])
    return first + f" and {len(sizes) - 5} more" * (len(sizes) > 5)
