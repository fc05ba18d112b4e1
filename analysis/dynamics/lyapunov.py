"""The largest Lyapunov exponent."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DivergenceError
from ...runtime.model import Model
from .field import Field, generator, perturbed
from .flow import Trajectories
from .scales import nondimensional

_TOLERANCE = 2e-6
_STEPS_A_ROUND, _STEPS_TO_RESTART = 25, 15  # the solver begins each round with short steps
_MOST_DECAY = 3.0  # the logarithm of the factor by which a difference may change in one round
_VANISHED = 1e-20  # of a unit's scale
_ROUNDS_TO_UNDERFLOW = 120  # for a unit that falls by twice _MOST_DECAY in each


@dataclass(frozen=True)
class Lyapunov:
    """An estimate of the largest Lyapunov exponent. `float()` of it gives the exponent.

    Attributes:
        exponent: The mean rate at which nearby trajectories separate, per unit of time or per step of a map.
        uncertainty: It combines the standard error over trajectories, the change of the estimate in the second half of
            the run, the solver's tolerance, and the part of the exponent that a gain in speed alone explains.
        duration: The mean time for which a trajectory was measured.
    """

    exponent: float
    uncertainty: float
    duration: float

    @property
    def chaotic(self) -> bool:
        """Whether the exponent is positive by more than three times its uncertainty."""
        return self.exponent > 3 * self.uncertainty

    def __float__(self) -> float:
        return self.exponent

    def __str__(self) -> str:
        return f"{self.exponent:.4g} ± {self.uncertainty:.2g}"


def lyapunov(
    model: Model,
    params: Mapping[str, Any],
    *,
    start: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    clamp: Mapping[str, Any] | None = None,
    steps: int = 2000,
    trajectories: int = 16,
    seed: int = 0,
    discrete: bool | None = None,
) -> Lyapunov:
    """Estimate the largest Lyapunov exponent of the attractor that the network reaches from a start.

    Several trajectories start very near `start`. The growth of a small difference along each comes from exact
    derivatives, which include the effect of crossing a threshold. The inputs are constant, and there is no noise.

    Args:
        model: A compiled model, such as `fit.model`.
        params: Its parameters, such as `fit.params`. Choose one row of a `by=` parameter with `model.select`.
        start: Activations by state variable. Those left out start as declared.
        data: The constant value of each input that the dynamics read, by name: one number, or one for each unit.
        clamp: Values at which units are held, by state variable. NaN leaves a unit free.
        steps: About how many steps of the solver, or of the map, are measured. At least half as many come before them,
            in which the trajectories reach the attractor.
        trajectories: The number of trajectories, at least 2.
        seed: The seed of the random starts.
        discrete: Whether to analyse the map a ← a + d instead of the differential equation. The default is what the
            network declares.

    Returns:
        A `Lyapunov`, with the exponent and its uncertainty.

    Raises:
        DivergenceError: If a trajectory grows without bound, sticks to a threshold, or reaches a place where the
            dynamics or their slopes are not finite.
        DataError: If an argument does not match the model, an input has no value or no unit is free. Also if the
            network has events, impulses or delays, or its dynamics read `dm.t`.
    """
    field, rng = Field(model, params, data, clamp, discrete).require_free(), generator(seed)
    steps = values.whole(steps, "steps", 10, 10**7)
    shape = (values.whole(trajectories, "trajectories", 2, 10_000), field.size)
    field = nondimensional(field, field.points(start))
    points = perturbed(field.points(start)[0], 1e-4 * rng.uniform(size=shape))
    with np.errstate(all="ignore"):
        measure = _along_map if field.discrete else _along_flow
        growth, durations, ends = measure(Trajectories(field, points, _TOLERANCE), steps, rng)
        duration = durations.sum(axis=0).mean()
        if np.isneginf(growth).any():  # a map with slope 0 forgets a difference at once
            return Lyapunov(-np.inf, 0.0, float(duration))
        running = (growth.sum(axis=1).cumsum() / durations.sum(axis=1).cumsum())[len(growth) // 2 :]
        first_speeds, last_speeds = (np.log(np.linalg.norm(field.flow(end), axis=1) + 1e-300) for end in ends)
    exponent = running[-1]
    scatter = np.std((growth - exponent * durations).sum(axis=0), ddof=1) / duration / np.sqrt(shape[0])
    solver = 0 if field.discrete else 10 * _TOLERANCE * steps / duration
    # Trajectories that merely speed up also separate, as on the slow stretch of a cycle that the run never completes.
    speeding = np.clip((last_speeds - first_speeds).mean() / duration, 0, max(exponent, 0))
    uncertainty = np.linalg.norm([scatter, np.ptp(running) / 2, solver, speeding])
    return Lyapunov(float(exponent), float(uncertainty), float(duration))


class _Stretching(NamedTuple):
    growth: np.ndarray  # (rounds, trajectories): the logarithm of the factor by which a small difference grew
    durations: np.ndarray  # of the same shape
    ends: tuple[np.ndarray, np.ndarray]  # the points before the first round and after the last


def _along_map(batch: Trajectories, steps: int, rng: np.random.Generator) -> _Stretching:
    """Carry a tangent vector along each trajectory by the map's Jacobians."""
    tangents, growth = rng.normal(size=batch.points.shape), np.empty((steps, len(batch.points)))
    for step in range(-(steps // 2), steps):
        if step == 0:
            first = batch.points
        tangents, logs = _normalised(tangents + np.einsum("kij,kj->ki", batch.field.slope(batch.points), tangents), rng)
        growth[max(step, 0)] = logs
        batch.advance(1)
        batch.require_bounded()
    return _Stretching(growth, np.broadcast_to(1.0, growth.shape), (first, batch.points))


def _along_flow(batch: Trajectories, steps: int, rng: np.random.Generator) -> _Stretching:
    """Run forward in short rounds, and then pull a covector back through them by the adjoint.

    A covector grows backward in time at the same rate as a tangent vector grows forward. It needs some rounds to turn
    toward the direction that grows fastest, so the trajectories go on past the stretch that is measured.
    """
    assert batch.flow
    measured = max(steps // _STEPS_A_ROUND, 4)
    margin = measured // 2 + 4
    covectors = _normalised(rng.normal(size=batch.points.shape), rng)[0]
    rounds: list[tuple[np.ndarray, np.ndarray]] = []
    spare = _ROUNDS_TO_UNDERFLOW
    while len(rounds) < margin + measured + margin:
        points, step_sizes = batch.points, batch.step_sizes.copy()
        times, _ = batch.advance(_STEPS_A_ROUND + _STEPS_TO_RESTART)
        batch.require_bounded()
        # The solver follows a fast decay to 0 in short steps until it underflows. That is a part of the transient.
        vanishing = np.abs(batch.points) < np.fmin(np.abs(points) * np.exp(-2 * _MOST_DECAY), _VANISHED)
        if spare and len(rounds) < margin and vanishing.any():
            spare -= 1
        else:
            rounds.append((points, times))
        # The solver resolves a difference only until it has shrunk a lot, so near a stable point rounds stay short.
        covectors, logs = _normalised(batch.flow.pull_back(points, times, covectors, _TOLERANCE), rng)
        batch.step_sizes = np.fmin(batch.step_sizes, step_sizes * np.fmax(_MOST_DECAY / np.abs(logs), 0.25))
    growth = []
    for points, times in reversed(rounds[margin:]):
        covectors, logs = _normalised(batch.flow.pull_back(points, times, covectors, _TOLERANCE), rng)
        growth.append(logs)
    durations = [times[:, -1] for _, times in rounds[margin:-margin]]
    return _Stretching(np.array(growth[margin:][::-1]), np.array(durations), (rounds[margin][0], rounds[-margin][0]))


def _normalised(vectors: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows at length 1, and the logarithms of their lengths. A row of zeros is replaced by a random one."""
    lengths = np.linalg.norm(vectors, axis=1)
    if not np.isfinite(lengths).all():
        raise DivergenceError(
            "The trajectory reaches a place where the slope of the dynamics is not finite, as that of a square root is "
            "at 0, so it has no Lyapunov exponent. Try another start=."
        )
    if not lengths.all():
        vectors = np.where(lengths[:, None] > 0, vectors, rng.normal(size=vectors.shape))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.log(lengths)
