"""The loss as a function of the free values, in the units in which an optimiser steps."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...dsl.exceptions import DataError, DeclarationError, DivergenceError
from ...dsl.expressions import nodes
from ...dsl.symbols import Frozen
from .. import resources
from ..execution.executor import Options
from ..execution.inputs import BoundTrials
from ..execution.interface import Task
from ..execution.simulation import diagnose
from ..inference.priors import priors_of, with_priors
from ..model import Model
from .derived import derived_model
from .noise import FittedNoise
from .residuals import Products, Residuals
from .shooting import Segments

_MOST_DENSE = 200  # with more free values than this, and rows by subject or segment, JᵀJ is stored as sparse
_MOST_RESET, _LOST = 30, 1e-6  # a value is lost if doubling it would bend the loss by less than this fraction
_LONGEST_LOG_STEP = math.log(10)
_SEARCHES_NEED_IT = (
    "LBFGS, Levenberg-Marquardt and standard errors all need that. Change the network, or train with dm.Adam."
)


class Slopes(NamedTuple):
    """The loss at a point, and its derivatives with respect to a step. `curvature` is JᵀJ, for least squares."""

    loss: float
    gradient: np.ndarray
    curvature: Any = None

    @property
    def finite(self) -> bool:
        diagonal = 0 if self.curvature is None else self.curvature.diagonal()
        return bool(math.isfinite(self.loss) and np.isfinite(self.gradient).all() and np.isfinite(diagonal).all())


class Problem:
    """What LBFGS and Levenberg-Marquardt minimise.

    A point is a vector of packed parameters: those of the user's network, or with `shooting` those of the network of
    segments. A step has one entry for each free value, with the user's values first. The entry is the change in the
    value's logarithm if it has `scale="log"`, and otherwise the change relative to its declared size.

    The default noise of an observation is not searched for: every evaluation, and `own`, puts it at its best value.

    The methods that take several points give each exactly the result that it would have alone.
    """

    may_be_empty = False
    resolution = 0.0  # a change of the loss below this fraction of its magnitude is not worth a step

    def __init__(
        self,
        model: Model,
        bound: BoundTrials,
        options: Options,
        *,
        fixed: Sequence[str] = (),
        shooting: int | None = None,
        least_squares: bool = False,
        method: str = "adjoint",
        members: int = 1,
    ) -> None:
        require_true_gradient(model)
        if least_squares and (bound.trials.end or bound.trials.step_distance):
            raise DataError(
                "With end= or step_distance=, the number of residuals changes with the parameters. Use dm.LBFGS()."
            )
        self._options, self._variant, self._members = options, method, members
        self.segments = segments = Segments(model, bound, shooting, options) if shooting else None
        self.model, self.bound = (
            segments.model if segments else model,
            with_priors(segments.bound if segments else bound),
        )
        self.priors, self._expected = priors_of(self.bound.packing), False
        self._own = segments.own if segments else np.arange(bound.packing.size)
        self.free = np.flatnonzero(bound.packing.moving(fixed))  # indices into the user's packed values
        if not (len(self.free) or self.may_be_empty):
            raise DataError(f"The network {model.name!r} has nothing to fit. Declare a trainable parameter.")
        packing = self.bound.packing
        self._moving = packing.moving(fixed)
        self._directions = self.model._executor.directions(method, packing, self._moving)
        self.places = np.concatenate([self._own[self.free], segments.starts]) if segments else self.free
        self._entry = np.full(packing.trained, -1)  # each trained value's index in a step, or -1
        self._entry[self.places] = np.arange(len(self.places))
        if segments:
            self._entry[segments.copies] = self._entry[segments.starts]
        self._stepping = np.flatnonzero(self._entry >= 0)
        self.logarithmic, self.sizes = packing.logarithmic()[self.places], packing.declared_sizes()[self.places]
        self.lower, self.upper = (np.array(each[self.places], float) for each in packing.ranges)
        self.lower[self.logarithmic] = np.maximum(self.lower[self.logarithmic], np.finfo(model.dtype).tiny)
        self.residuals = Residuals(self.model, self.bound, self._moving) if least_squares else None
        # Error control changes its steps with the parameters, which hides changes of the loss below this fraction.
        self.roughness = min(100 * (model._recipe.rtol or 0) ** 2, 1e-10) * bool(model.variables)
        self.noise = FittedNoise(self.model, self.bound, self._moving)

    @property
    def by_parameter(self) -> list[np.ndarray]:
        """The entries of a step that belong to each parameter."""
        packing = self.bound.packing
        entries = (np.unique(np.append(self._entry, -1)[packing.places[name]]) for name in packing.trainable)
        return list({own.tobytes(): own for each in entries if len(own := each[each >= 0])}.values())

    def begin(self, own: np.ndarray) -> np.ndarray:
        return self.segments.begin(own) if self.segments else own.copy()

    def own(self, point: np.ndarray) -> np.ndarray:
        """Extract the user's packed parameters from a point."""
        return self.noise.at_best(point, self._options)[self._own]

    def holding(self, entry: int, value: float) -> Problem:
        """Return the same problem with one entry fixed, by setting both its bounds to `value`."""
        held = copy.copy(self)
        held.lower, held.upper = self.lower.copy(), self.upper.copy()
        held.lower[entry] = held.upper[entry] = value
        held.noise = self.noise.without(self.places[entry])
        return held

    def expected(self) -> Problem:
        """Return the same problem with the expected information as its curvature, as standard errors need."""
        if not (self.residuals and self.residuals.likelihood):
            return self
        other = copy.copy(self)
        other.residuals = Residuals(self.model, self.bound, self._moving, expected=True)
        other._expected = any(terms.prior._kinked for terms in self.priors.terms)
        return other if other._expected or other.residuals.squares != self.residuals.squares else self

    def finer(self) -> Problem:
        """Return the same problem, with the residuals and expected information of a more accurate solver."""
        recipe, network, other = self.model._recipe, self.model._executor.network, copy.copy(self)
        if network.variables and not network.discrete:
            change = {"rtol": max(recipe.rtol / 1000, 1e-13)} if recipe.rtol else {"substeps": 2 * recipe.substeps}
            model, _ = derived_model(self.model, "finer", None, None, **change)
            other.residuals = Residuals(model, self.bound, self._moving, expected=True)
        return other

    def readings(self, point: np.ndarray, least: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        assert self.residuals
        return self.residuals.readings(point, self._options, least)

    def jacobians(self, point: np.ndarray) -> Iterator[tuple[slice, np.ndarray, list[np.ndarray]]]:
        """Yield `Residuals.jacobians` with respect to a step: for each place, its entry, or −1 with a slope of 0."""
        assert self.residuals
        units = np.append(self.units(point), 0)
        for trials, places, slopes in self.residuals.jacobians(point, self._options):
            entries = self._entry[places]
            own = units[entries][:, None, None]
            yield trials, entries, [np.where(own != 0, each, 0) * own for each in slopes]

    def units(self, point: np.ndarray) -> np.ndarray:
        """Return the derivative of each free value with respect to its entry of a step."""
        units = np.where(self.logarithmic, point[self.places], self.sizes)
        if self.segments:
            units[len(self.free) :] = self.segments.sizes(point)
        return units

    def step_limits(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest step. A log-scale value moves at most tenfold, since its slope fades beyond."""
        longest = np.where(self.logarithmic, _LONGEST_LOG_STEP, np.inf)
        least, most = self.step_to(point, np.array([self.lower, self.upper]))
        return np.maximum(least, -longest), np.minimum(most, longest)

    def short_steps(self, point: np.ndarray, fraction: float) -> np.ndarray:
        """Return a step of this fraction of each entry's size, toward the side that has more room."""
        least, most = self.step_limits(point)
        sizes = np.maximum(abs(point[self.places] / self.units(point)), 1)
        return fraction * np.where(most >= -least, sizes, -sizes)

    def step(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return self.step_to(start, end[self.places].astype(float))

    def moved(self, point: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Apply a step to a point. A step that reaches a bound lands exactly on it."""
        values, moved = point[self.places].astype(float), point.copy()
        least, most = self.step_to(point, np.array([self.lower, self.upper]))
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.where(self.logarithmic, values * np.exp(step), values + step * self.units(point))
            values = np.where((step <= least) | (values < self.lower), self.lower, values)
            values = np.where((step >= most) | (values > self.upper), self.upper, values)
            moved[self._stepping] = values[self._entry[self._stepping]]
        return moved

    def slopes(self, points: Sequence[np.ndarray]) -> list[Slopes]:
        if self.residuals and not self.residuals.likelihood:
            return self._on_threads(self._normal_equations, points)
        found = self._gradients(points := self._at_best_noise(points))
        for each in found:
            each.gradient[self._entry[list(self.noise.places.values())]] = 0  # no step needs to move the noise
        if not self.residuals:
            return found
        information = self._on_threads(self._normal_equations, points)
        return [each._replace(curvature=own.curvature) for each, own in zip(found, information, strict=True)]

    def sums_of_squares(self, points: Sequence[np.ndarray]) -> list[float]:
        assert self.residuals
        return self._on_threads(self.residuals.loss, self._at_best_noise(points))

    def magnitude(self, loss: float) -> float:
        """Return what a change of the loss is relative to. A likelihood may be near 0 or below it by chance."""
        return max(abs(loss), 1) if self.residuals and self.residuals.likelihood else loss

    def constant(self, point: np.ndarray, loss: float) -> float:
        """Return the constant terms of the declared loss that `loss`, a sum of squares, leaves out."""
        if not (self.residuals and self.residuals.leaves_constants):
            return 0.0
        return self.model._executor.score(point, self.bound, self._options).loss - loss

    def head_start(self, point: np.ndarray, loss: float) -> np.ndarray | None:
        """Return a lower point, if the problem knows a better way to begin than with a step."""
        return None

    def off_plateau(self, point: np.ndarray, loss: float) -> np.ndarray | None:
        """Return a lower point, if the problem knows of a plateau on which a search may have stopped."""
        return None

    def with_lost_values_reset(self, point: np.ndarray, slopes: Slopes) -> np.ndarray | None:
        """Return the point with each value that no longer affects the loss at its `init`, if that changes any."""
        if self.segments or not self.residuals or len(self.places) > _MOST_RESET:
            return None
        packing, guesses, back = self.bound.packing, point.copy(), point.copy()
        for name in packing.trainable:
            if isinstance(init := packing.parameters[name].init, np.ndarray):
                guesses[packing.places[name]] = init
        bends = slopes.curvature.diagonal() * self.short_steps(point, 1) ** 2
        lost = self.places[bends < _LOST * self.magnitude(slopes.loss)]
        back[lost] = guesses[lost]
        return None if np.array_equal(back, point) else back

    def settled(self, point: np.ndarray, slopes: Slopes) -> tuple[np.ndarray, Slopes]:
        """Return the result of a search that has ended here."""
        return point, slopes

    def excess(self, point: np.ndarray) -> float:
        """Return what the joints between segments add to the loss even when their gaps are closed."""
        return self.segments.excess(point) if self.segments else 0.0

    def failure(self, point: np.ndarray) -> DivergenceError:
        executor, options = self.model._executor, self._options
        if of_prior := priors_of(self.bound.packing).failure(point):
            return of_prior
        no_roots = self.residuals and math.isnan(self.residuals.loss(point, options))
        if no_roots and math.isfinite(executor.score(point, self.bound, options).loss):
            return DivergenceError(
                "The loss is finite, but its residuals are not, as when a square has a negative weight. Check the "
                "weights, or use dm.LBFGS()."
            )
        return diagnose(executor, point, self.bound, options, None)

    def step_to(self, point: np.ndarray, values: np.ndarray) -> np.ndarray:
        here = point[self.places]
        with np.errstate(all="ignore"):
            return np.where(self.logarithmic, np.log(values / here), (values - here) / self.units(point))

    def _on_threads(self, function: Callable[[np.ndarray, Options], Any], points: Sequence[np.ndarray]) -> list[Any]:
        threads = len(points) > 1 and min(resources.threads(self._options.threads), len(points))
        if threads < 2:
            return [function(point, self._options) for point in points]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, points, [replace(self._options, threads=1)] * len(points)))

    def _at_best_noise(self, points: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return self._on_threads(self.noise.at_best, points) if self.noise.places else points

    def _by_step(self, places: np.ndarray, slopes: np.ndarray, units: np.ndarray) -> np.ndarray:
        entries = self._entry[places]
        with np.errstate(over="ignore", invalid="ignore"):
            return np.bincount(entries[entries >= 0], slopes[entries >= 0], len(units)) * units

    def _normal_equations(self, point: np.ndarray, options: Options) -> Slopes:
        assert self.residuals
        return self._summed(point, itertools.chain(self.residuals.products(point, options), self._of_priors(point)))

    def _of_priors(self, point: np.ndarray) -> Iterator[Products]:
        """The priors' curvature. That of a kink serves a search, but is no information."""
        for terms in self.priors.terms:
            if not (self._expected and terms.prior._kinked):
                curvature = terms.curvature(point)
                places = np.minimum(terms.places.T, len(self._entry) - 1)
                trained = places == terms.places.T
                yield Products(0, places, curvature * trained[:, None] * trained[..., None], np.zeros(places.shape))

    def _summed(self, point: np.ndarray, parts: Iterable[Products]) -> Slopes:
        units, size = self.units(point), len(self.places)
        loss, gradient = 0.0, np.zeros(size)
        curvature: Any = 0
        for part in parts:
            entries = self._entry[part.places]
            trial, *pair = used = ((entries[:, :, None] >= 0) & (entries[:, None, :] >= 0)).nonzero()
            rows, columns = entries[trial, pair]
            with np.errstate(over="ignore", invalid="ignore"):
                products = part.curvature[used] * units[rows] * units[columns]
                if self.bound.rows and size > _MOST_DENSE:
                    import scipy.sparse

                    curvature = scipy.sparse.csc_array((products, (rows, columns)), (size, size)) + curvature
                else:
                    curvature = np.bincount(rows * size + columns, products, size**2).reshape(size, size) + curvature
                loss, gradient = loss + part.loss, gradient + self._by_step(part.places, part.gradient, units)
        return Slopes(loss, gradient, curvature)

    def _gradients(self, points: Sequence[np.ndarray]) -> list[Slopes]:
        """Evaluate points in shared lanes and threads."""
        how = Task.GRADIENT, self._variant, self.bound, self._options, np.array(points), self._members
        scores, gradients, _ = self.model._executor.perform(*how, **self._directions)
        return [
            Slopes(loss, self._by_step(self._stepping, gradient[self._stepping], self.units(point)))
            for point, (loss, _), gradient in zip(points, scores, gradients, strict=False)
        ]


def require_true_gradient(model: Model, remedy: str = _SEARCHES_NEED_IT) -> None:
    """Require a deterministic loss with an exact gradient, since a search accepts or rejects steps by the loss."""
    network = model._executor.network
    equations = [network.error, *(c.term for c in network.connections.values())]
    equations += [
        expr for variable in network.variables for expr in (variable.dynamics, variable.start, variable.impulse)
    ]
    equations += [expr for event in network.events.values() for expr in event._formulas]
    obstacles = {
        "noise": bool(network.noisy),
        "dm.frozen": any(isinstance(node, Frozen) for expr in equations for node in nodes(expr)),
        "integrate='frozen-length'": network.integrate == "frozen-length",
        "events without error control": bool(network.events) and not model._recipe.rtol,
    }
    for what, present in obstacles.items():
        if present:
            raise DeclarationError(
                f"The network has {what}, so its gradient is not the slope of one fixed loss. {remedy}"
            )
