"""The loss at equilibrium, and its gradient by one adjoint solve.

At a fixed point D(A, w) = 0, so dA/dw = −J⁻¹ ∂D/∂w with J = ∂D/∂A over the free units. Solving
Jᵀ λ = −∂E/∂A once gives dE/dw = ∂E/∂w + λ · ∂D/∂w for every weight, however oscillatory the approach is.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...codegen.ir.system import SWITCH_TIME, TIME, VELOCITIES
from ...dsl.exceptions import DataError, UnsettledError
from ..data.trials import Trials
from ..newton import descend, times
from .calls import Result
from .executor import Executor, Options
from .inputs import BoundTrials
from .interface import Task
from .run_derivatives import jacobians, start_gradient
from .runs import Run
from .simulation import simulate

# How near a trial must end to its fixed point, as a fraction of each unit's magnitude. The first bound always suffices.
# The second suffices if the dynamics is nearly linear between the two points.
_CLOSE, _WITHIN_REACH = 1e-4, 0.1
_NEWTON_STEPS = 20
_BATCH_ENTRIES = 2**22  # the most activations that are held in memory at once
_ADVICE = (
    "Give them more samples or a smaller step. A network that oscillates has no equilibrium to train: "
    "use method='adjoint'."
)


def at_equilibrium(executor: Executor, packed: np.ndarray, bound: BoundTrials, options: Options) -> Result:
    system, trials = executor.system, bound.trials
    timed = not system.sources(system.velocities.values()).isdisjoint((TIME, SWITCH_TIME))
    if not executor.state_size or (system.noises and options.noise) or timed or system.jumps or system.delays:
        raise DataError(
            "An equilibrium needs units with state, and dynamics without noise, jumps, delays or dm.t. "
            "Use method='adjoint'."
        )
    run = simulate(executor, packed, bound, options, last=True, strict=True)
    settled = trials.end.settled if trials.end else None
    if settled:
        speeds = np.linalg.norm(_flat(executor, run.d), axis=1)
        _require(
            speeds < settled,
            f"did not settle (the greatest speed is {speeds.max():.3g}, and dm.End has settled={settled:g}). {_ADVICE}",
        )

    there, end = _ending(trials, run), _flat(executor, run.a)
    nowhere = {
        variable.name: np.full((trials.count, 1, variable.size), np.nan) for variable in executor.network.variables
    }
    free = np.isnan(_flat(executor, nowhere | there.clamp))

    def starting_at(state: np.ndarray) -> BoundTrials:
        start = _by_variable(executor, state)
        return executor.bind(there.replace(start=start), scoring=True, seeking=bound.seeking, packing=bound.packing)

    def linearise(state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = starting_at(state)
        velocities = _flat(executor, simulate(executor, packed, at, options, False, False).d)
        return velocities, _among_free(jacobians(executor, packed, at, options, "adjoint"), free)

    newton = _Newton(linearise, end, executor.dtype, trusted=bool(settled))
    with np.errstate(all="ignore"):
        try:
            state, slopes, inverses = newton.solve(np.abs(end))
        except UnsettledError:
            # A unit that ends near 0 shows its scale only along the trajectory, so finding the scale takes another run.
            state, slopes, inverses = newton.solve(_peaks(executor, packed, bound, options))
    _require(
        ~newton.leaving(state, slopes, free, executor.network.discrete),
        "did not settle: the fixed point near their end is unstable, and they were leaving or circling it. "
        + _ADVICE
        + " A smaller dm.End(settled=) lets them run for longer." * bool(settled),
    )

    at, place = starting_at(state), executor.kernel().structs.values[VELOCITIES]
    by_activation = start_gradient(executor, packed, at, options, "adjoint")
    multipliers = np.ascontiguousarray(times(inverses.mT, -by_activation * free))
    return executor.perform(
        Task.GRADIENT, "adjoint", at, options, packed, end_adjoints=multipliers, end_adjoints_at=place
    )


class _Newton:
    """Newton's method from each trial's `end` to the fixed point itself, where the gradient is exact.

    Every test is relative to each unit's own magnitude, so none depends on the scale of the state or of time. The ends
    are `trusted` if they have passed the user's own test of having settled.
    """

    def __init__(
        self,
        linearise: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
        end: np.ndarray,
        dtype: np.dtype,
        trusted: bool,
    ) -> None:
        self._linearise, self._end, self._trusted = linearise, end, trusted
        self._eps, self._largest = float(np.finfo(dtype).eps), float(np.finfo(dtype).max)
        self._velocities, self._jacobians = linearise(end)

    def solve(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the fixed points, the Jacobians there, and their inverses."""
        state, velocities, jacobians = self._end.copy(), self._velocities, self._jacobians
        inverses, regular = np.zeros_like(jacobians), np.zeros(len(state), bool)

        def flow(points: np.ndarray, trials: np.ndarray) -> np.ndarray:
            nonlocal velocities, jacobians
            if (state[trials] != points).any():
                state[trials] = np.nan_to_num(points).clip(-self._largest, self._largest)
                velocities, jacobians = self._linearise(state)
            return velocities[trials]

        def in_steps(points: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """Weigh a velocity by the Newton step that it calls for, so that a stiff network converges as fast."""
            terms = np.abs(flow(points, trials))  # the size of each velocity's terms
            terms += times(np.abs(jacobians[trials]), np.maximum(sizes[trials], np.abs(points)))
            inverses[trials], regular[trials] = _inverted(jacobians[trials], terms)
            units = times(np.abs(inverses[trials]), terms).clip(min=1e-290)
            weights = np.where(regular[trials, None, None], inverses[trials] / units[:, :, None], np.nan)
            return np.broadcast_to(np.eye(points.shape[1]), weights.shape), weights, units

        # Rounding in terms that the Jacobian does not show, such as constants, may keep the steps from shrinking.
        enough, rounding = self._eps**0.7, self._eps**0.5
        ends, misfits = descend(flow, in_steps, self._end, _NEWTON_STEPS, damping=0, enough=enough, rounding=rounding)
        converged = regular & (misfits <= rounding)
        if not self._trusted:
            terms = times(np.abs(self._jacobians), np.maximum(sizes, np.abs(self._end)))
            slow = (np.abs(self._velocities) <= _WITHIN_REACH * terms).all(axis=1)
            first_step = -times(_inverted(self._jacobians, terms)[0], self._velocities)
            near = converged & self._near(ends, first_step, sizes)
            _require(near | (slow & ~regular), f"did not settle. {_ADVICE}")
        _require(regular, "settled where ∂D/∂A is singular, so the fixed point is not isolated. Use method='adjoint'.")
        _require(
            converged, "slowed down, but not at a fixed point. Give them more samples, and tighten dm.End(settled=)."
        )
        return ends, jacobians, inverses

    def leaving(self, state: np.ndarray, jacobians: np.ndarray, free: np.ndarray, discrete: bool) -> np.ndarray:
        """Which trials ended with a velocity, beyond rounding error, along a non-decaying mode of the fixed point."""
        from scipy.linalg import eig

        def lasting(rates: np.ndarray) -> np.ndarray:
            growth = np.abs(1 + rates) - 1 if discrete else rates.real
            return growth > -8 * self._eps * np.abs(rates)

        # A fixed point on a kink has a Jacobian for each side. Use the one at the trial's end if its linearisation
        # predicts the fixed point.
        offset = state - self._end
        miss = np.abs(self._velocities + times(self._jacobians, offset))
        straight = (miss <= 0.01 * times(np.abs(self._jacobians), np.abs(offset))).all(axis=1)
        leaving = np.zeros(len(free), bool)
        for trial in np.flatnonzero(self._velocities.any(axis=1)):
            units = free[trial]
            jacobian = (self._jacobians if straight[trial] else jacobians)[trial][np.ix_(units, units)]
            if lasting(np.linalg.eigvals(jacobian)).any():
                rates, left = eig(jacobian, left=True, right=False)
                modes = left.conj().T[lasting(rates)]
                rounding = 16 * self._eps * np.abs(modes) @ np.abs(jacobian) @ np.abs(self._end[trial, units])
                leaving[trial] = (np.abs(modes @ self._velocities[trial, units]) > rounding).any()
        return leaving

    def _near(self, state: np.ndarray, first_step: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        # If a unit's inputs cancel, its scale is the magnitude that those inputs would otherwise give it.
        sizes, leaks = np.maximum(sizes, np.abs(state)), np.abs(np.diagonal(self._jacobians, axis1=1, axis2=2))
        sizes = np.where(leaks > 0, times(np.abs(self._jacobians), sizes) / leaks, sizes)
        distance, miss = (
            np.max(np.abs(offset) / sizes, axis=1, where=sizes > 0, initial=0)
            for offset in (state - self._end, state - self._end - first_step)
        )
        return (distance <= _CLOSE) | ((distance <= _WITHIN_REACH) & (miss <= distance / 4))


def _peaks(executor: Executor, packed: np.ndarray, bound: BoundTrials, options: Options) -> np.ndarray:
    """The largest magnitude of each activation in each trial."""
    trials = bound.trials
    batch, peaks = max(_BATCH_ENTRIES // (trials.samples * executor.state_size), 1), []
    for first in range(0, trials.count, batch):
        some = executor.bind(trials[first : first + batch], scoring=False, packing=bound.packing)
        a = simulate(executor, packed, some, options, last=False, strict=True).a
        peaks.append(_flat(executor, {name: np.fmax.reduce(np.abs(a[name]), axis=1, keepdims=True) for name in a}))
    return np.concatenate(peaks)


def _require(good: np.ndarray, problem: str) -> None:
    if not good.all():
        trials = np.flatnonzero(~good).tolist()
        failure = UnsettledError(f"Trials {trials[:20]}{' and more' * (len(trials) > 20)} {problem}")
        failure.trials = tuple(trials)
        raise failure


def _ending(trials: Trials, run: Run) -> Trials:
    """One-sample trials with the data and clamps that applied at the end of these trials."""
    last = (np.arange(trials.count), run.lengths - 1)
    data, clamp = ({name: array[last] for name, array in kind.items()} for kind in (trials.data, trials.clamp))
    return Trials(times=run.t, data=data, clamp=clamp, count=trials.count, by=trials._rows)


def _flat(executor: Executor, arrays: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([arrays[name][:, 0] for name in executor.system.velocities], axis=1, dtype=np.float64)


def _by_variable(executor: Executor, state: np.ndarray) -> dict[str, np.ndarray]:
    ends = np.cumsum([variable.size for variable in executor.network.variables])
    return dict(zip(executor.system.velocities, np.split(state, ends[:-1], axis=1), strict=True))


def _among_free(jacobians: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Give each clamped unit a row and column of the identity, which leaves it out of every solve."""
    return np.where(free[:, :, None] & free[:, None, :], jacobians, np.eye(free.shape[1]))


def _inverted(matrices: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses, and which of them exist. Rows are scaled by `rows`, so that pivoting is independent of scale."""
    rows = np.where(rows > 0, rows, np.abs(matrices).max(axis=2))
    scaled = matrices / rows[:, :, None]
    regular = np.isfinite(np.linalg.slogdet(scaled)[1])
    scaled[~regular] = np.eye(rows.shape[1])
    inverses = np.linalg.inv(scaled)
    # The norm of the relative gain array is a condition number that no scaling of rows or columns changes.
    regular &= np.abs(scaled * inverses.mT).sum(axis=2).max(axis=1) < 1e12
    return inverses / rows[:, None, :], regular
