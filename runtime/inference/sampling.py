"""`sample`: draws from the posterior, as ArviZ's data."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.exceptions import DataError, DynamoldError
from .. import resources
from ..data.trials import Trials
from ..execution.executor import Options, checked_seed
from ..execution.inputs import require_trials
from ..execution.objective import Objective
from ..execution.simulation import diagnose
from ..fitting.problem import require_true_gradient
from ..model import Model, require_model
from ..training.progress import shows_progress
from .chains import VALUES, Coordinates, run_chains
from .likelihoods import require_likelihood
from .predictions import Predictor, readings
from .priors import priors_of

_MOST_R_HAT = 1.01
_AXES = ("chain", "draw")


def sample(
    model: Model,
    trials: Trials,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    *,
    tune: int = 1000,
    target_accept: float = 0.9,
    params: Mapping[str, Any] | None = None,
    only: Iterable[str] | None = None,
    fixed: Iterable[str] | None = None,
    likelihood: bool = False,
    predictive: bool = True,
    progress: bool | None = None,
    threads: int | None = None,
) -> Any:
    """Draw from the posterior with nutpie's NUTS. It needs the extra `bayes`. See docs/guides/posteriors.md.

    A parameter without a `prior=` has a flat one in its own units, within its bounds. `scale="log"` only keeps it
    positive. A run that fails is a rejected point. Divergences, or an R-hat above 1.01, give a `DynamoldWarning`.

    Args:
        model: The compiled model, whose loss must be a negative log-density.
        trials: The `Trials` with the observed data.
        draws: The number of draws that each chain keeps.
        chains: The number of chains.
        seed: The random seed.
        tune: The number of draws with which each chain first adapts.
        target_accept: The acceptance rate to adapt to. A higher one takes shorter steps, and diverges less.
        params: The values near which the chains start, and those of the parameters that are held. By default each
            chain starts near its own `model.init`.
        only: The names of the parameters to draw. The default is all that are trainable.
        fixed: The names of the parameters to hold. Give at most one of `only` and `fixed`.
        likelihood: Whether an error of your own is a negative log-likelihood. Observations are recognised without it.
        predictive: If False, leave out `posterior_predictive` and `log_likelihood`, which saves time and memory.
        progress: Whether to show a progress bar. By default there is one in a terminal or a notebook.
        threads: The most chains to run at a time. The default is `DYNAMOLD_THREADS`, or else every available core. It
            does not affect the result.

    Returns:
        ArviZ's `InferenceData`. `posterior[name]` has the shape `(chains, draws, *parameter_shape)`, in the parameter's
        own units. `observed_data`, `posterior_predictive` and `log_likelihood` list each observation's readings that
        are not missing, with the coordinates "<name>_trial", "<name>_time" and "<name>_unit".

    Raises:
        DeclarationError: If the loss is not a log-density, or is not deterministic.
        DataError: If an argument is invalid or does not match the model, or the result would not fit in memory.
        DivergenceError: If the loss is not finite at the start.
        DynamoldError: If nutpie is not installed.
        BuildError: If the kernel cannot be compiled.
    """
    executor = require_model(model)._executor
    draws, chains, tune = values.whole(draws, "draws"), values.whole(chains, "chains"), values.whole(tune, "tune", 10)
    settings = {"target_accept": values.number(target_accept, "target_accept", above=0, below=1)}
    settings |= {"seed": checked_seed(seed), "draws": draws, "chains": chains, "tune": tune}
    executor.require_error(for_gradient=True)
    own = " If the error is a negative log-likelihood, pass likelihood=True."
    require_likelihood(
        executor.network, require_trials(trials), "dm.sample", values.flag(likelihood, "likelihood"), own
    )
    require_true_gradient(model, "dm.sample needs that. Change the network.")
    if not importlib.util.find_spec("nutpie"):
        raise DynamoldError("dm.sample needs nutpie. Install it with: pip install 'dynamold[bayes]'")
    cores = min(resources.threads(threads), chains)
    objective = model.objective(trials, params, only, fixed, threads=1 if cores > 1 else threads)
    if not len(objective.x0):
        raise DataError(f"The network {model.name!r} has nothing to draw. Declare a trainable parameter.")
    places, packed = objective._places, objective._packed
    if taken := [name for name in _AXES if name in objective._packing.parameters]:
        raise DataError(f"ArviZ keeps the name {taken[0]!r} for an axis. Give the parameter another.")
    where = {name: readings(trials, name, executor.network.data[name].size) for name in executor.network.observations}
    each = 4 * len(places) + 2 * values.flag(predictive, "predictive") * sum(int(x.sum()) for x in where.values()) + 40
    resources.require(
        8 * chains * (draws + tune) * each, f"{chains * draws:,} draws", "Take fewer, or pass predictive=False."
    )
    _require_finite_start(model, objective)

    def start(seed: int) -> np.ndarray:
        own = packed if params is not None else objective._packing.pack(model.init(seed, trials))
        return own[places].astype(float)

    coordinates = Coordinates(objective, executor.network.flat_in_logs)
    result = run_chains(objective, coordinates, start, cores, progress_bar=shows_progress(progress), **settings)
    points = np.tile(packed, (chains, draws, 1))
    points[..., places] = result.posterior[VALUES].values
    attributes, result.posterior = result.posterior.attrs, _posterior(objective, points)
    result.posterior.attrs = attributes
    if where:
        result.add_groups(_readings(model, objective, where, points if predictive else None, seed))
    _check_chains(result)
    return result


def _require_finite_start(model: Model, objective: Objective) -> None:
    """A start on a bound is let through, since the chains begin inside it."""
    packed, inside = (
        objective._packed,
        (objective.bounds[:, 0] < objective.x0) & (objective.x0 < objective.bounds[:, 1]),
    )
    if inside.all() and not np.isfinite(objective.value_and_grad(objective.x0)[0]):
        of_prior = priors_of(objective._packing).failure(packed)
        raise of_prior or diagnose(model._executor, packed, objective._bound, Options(), None)


def _posterior(objective: Objective, points: np.ndarray) -> Any:
    import xarray as xr

    packing, found = objective._packing, {}
    rows = {by: by + "_row" * (by in packing.parameters or by in _AXES) for by in packing.axes}
    for name in (name for name in packing.trainable if name not in objective._fixed):
        own = packing.parameters[name]
        axes = [rows[own.by]] if own.by else []
        axes += [f"{name}_dim_{axis}" for axis in range(len(own.shape))]
        found[name] = (*_AXES, *axes), points[..., packing.places[name]]
    coordinates = {
        axis: np.arange(size) for axes, x in found.values() for axis, size in zip(axes, x.shape, strict=True)
    }
    labels = {rows[by]: list(own.labels) for by, own in packing.axes.items() if own.labels and rows[by] in coordinates}
    return xr.Dataset(found, coordinates | labels)


def _readings(
    model: Model, objective: Objective, where: dict[str, np.ndarray], points: np.ndarray | None, seed: int
) -> dict[str, Any]:
    """ArviZ's groups for the data, with one axis over the readings of each observation."""
    import xarray as xr

    trials, rng = objective._bound.trials, np.random.default_rng(seed)
    times = np.broadcast_to(trials.times, (trials.count, trials.samples))
    groups = {"observed_data": {name: trials.data[name][own] for name, own in where.items()}}
    if points is not None:
        predictor, shape = Predictor(model, objective._bound, Options()), points.shape[:2]
        drawn, logs = ({name: np.empty((*shape, own.sum())) for name, own in where.items()} for _ in range(2))
        for index in np.ndindex(shape):
            for name in predictor(points[index]):
                surprises, *arguments = predictor.chosen(name, where[name])
                drawn[name][index], logs[name][index] = predictor.draw(name, arguments, rng), -surprises
        groups |= {"posterior_predictive": drawn, "log_likelihood": logs}
    for name in (name for name, own in model._description.observations.items() if own._whole):
        for group in groups.keys() - {"log_likelihood"}:  # ArviZ draws histograms of integers, and smooths floats
            groups[group][name] = groups[group][name].astype(np.int64)

    def labelled(name: str, array: np.ndarray) -> Any:
        (trial, at, unit), axes = where[name].nonzero(), (*_AXES[: array.ndim - 1], f"{name}_reading")
        told = {
            "trial": np.array(trials.labels)[trial] if trials.labels else trial,
            "time": times[trial, at],
            "unit": unit,
        }
        coordinates = {axis: np.arange(size) for axis, size in zip(axes, array.shape, strict=True)}
        return xr.DataArray(array, coordinates | {f"{name}_{key}": (axes[-1], x) for key, x in told.items()}, axes)

    return {group: xr.Dataset({name: labelled(name, x) for name, x in own.items()}) for group, own in groups.items()}


def _check_chains(result: Any) -> None:
    import arviz

    if count := int(result.sample_stats["diverging"].sum()):
        warn(
            f"{count:,} of the {result.sample_stats['diverging'].size:,} draws diverged or met a run that failed, so "
            "the chains may have missed part of the posterior. Raise target_accept= to 0.99, give narrower priors, or "
            "for sampling write an effect as spread * z, with the prior dm.Normal(0, 1) on z."
        )
    chains, draws = (result.posterior.sizes[axis] for axis in _AXES)
    if draws < 8:
        return
    # One chain is compared with itself, half against half.
    halves = {name: x.values[0, : draws // 2 * 2].reshape(2, -1, *x.shape[2:]) for name, x in result.posterior.items()}
    with np.errstate(all="ignore"):
        r_hats = arviz.rhat(result.posterior if chains > 1 else halves)
    worst = {name: float(x.fillna(1).max()) for name, x in r_hats.items()}
    if unmixed := [name for name, r_hat in worst.items() if r_hat > _MOST_R_HAT]:
        warn(
            f"The chains disagree about {values.listed(unmixed)}: R-hat is up to {max(worst.values()):.3f}, and should "
            f"be at most {_MOST_R_HAT}. Take more draws, give each parameter a prior, or start from params=fit.params."
        )
