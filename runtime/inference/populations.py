"""The marginal likelihood of a population, by Laplace's method with the expected information.

A subject's term is its joint loss at the mode, plus ½ log det of its information there. The gradient of the first part
is the kernel's. The second would need second derivatives, so it is differenced: once along each effect, for all
subjects at once, and once along each of the population's values. Those differences also say how the modes move.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DataError, DeclarationError, DivergenceError
from ...dsl.measurements.continuous import LogNormal, Normal
from ...dsl.measurements.priors import cuts, plain, random_effects, read_by
from ...dsl.symbols import ParameterSymbol
from ..data.rows import TRIAL
from ..data.trials import Trials
from ..execution.executor import Options
from ..execution.inputs import BoundTrials
from ..fitting.levenberg_marquardt import bounded_step
from ..fitting.problem import Problem, Slopes
from ..fitting.search import minimise
from ..fitting.squares import NotSumOfSquares
from ..model import Model
from ..training.optimizers import LevenbergMarquardt
from .effects import Effects, Joint, Scaling, inverted
from .likelihoods import require_likelihood
from .pooled import Pooled
from .priors import priors_of

MOST_VALUES = 200  # of the population
_WIDTH = 1e-5  # of a difference, relative to the value
_MOST_BEND, _MOST_NARROWINGS = 1e-7, 6  # a difference is too wide if it bends the loss by more than this fraction
_JUMP = 1e-2  # of ½ log det within one difference, as when a subject's lag passes the time of a reading
_STUCK, _ASTRIDE = 1e-3, 1e-2  # the gain that marks a mode on a kink, and the standard deviations to either side
_MOST_SETTLING, _MOST_RISE = 12, 0.5  # steps, and the jumps that they may climb, over the root of the subjects
_MOST_FACTORS, _NOTABLE = 200, 1e-3
_FAR, _MOST_POOLED = 1.0, 50  # a start is far if a pooled fit gains this much a sample, in this many iterations
_VANISHED = 1e-5  # a spread is 0 if a thousandth of it raises the loss by less than this


class _Terms(NamedTuple):
    joint: Joint
    volumes: np.ndarray  # ½ log det of each subject's information
    information: np.ndarray


def integrated(network: Description, fixed: Sequence[str]) -> list[str]:
    """The random effects that a fit integrates out."""
    return [name for name in random_effects(network.parameters) if name not in fixed]


def problem_for(model: Model, bound: BoundTrials, options: Options, *, fixed: Sequence[str], **how: Any) -> Problem:
    if not (names := integrated(model._executor.network, fixed)):
        return Problem(model, bound, options, fixed=fixed, **how)
    if how["shooting"]:
        raise DataError(f"shooting= does not take random effects, such as {names[0]!r}. Drop it.")
    return Population(model, bound, options, fixed, names)


def loss_of_new_subjects(
    model: Model, bound: BoundTrials, options: Options, fixed: Sequence[str], trials: Trials
) -> Callable[[np.ndarray], float] | None:
    """If held-out trials have subjects that `bound` lacks, return their marginal loss by the packed parameters."""
    executor, packing = model._executor, bound.packing
    if not (names := integrated(executor.network, fixed)):
        return None
    by = str(packing.parameters[names[0]].by)
    if any(own.by in (by, TRIAL) for name, own in packing.parameters.items() if name not in names):
        return None  # nothing says what a new subject's value of such a parameter is
    with contextlib.suppress(DataError):
        if by != TRIAL and np.isin(executor.bind(trials, True, False, packing).rows[by], bound.rows[by]).all():
            return None
    first = {name: value for name, value in model.init(0, trials).items() if name in names}
    held_out = executor.load(packing.unpack(np.ones(packing.size)) | first, trials, scoring=True)[1]
    population = Population(model, held_out, options, fixed, names)
    population.priors = priors_of(held_out.packing, ())

    def loss(packed: np.ndarray) -> float:
        return population.sums_of_squares([population.begin(held_out.packing.pack(packing.unpack(packed) | first))])[0]

    return loss


class Population(Problem):
    """A step moves the population's values alone. Every point has the effects at their modes."""

    may_be_empty = True

    def __init__(self, model: Model, bound: BoundTrials, options: Options, fixed: Sequence[str], names: list[str]):
        network, packing = model._executor.network, bound.packing
        _require_support(model, bound, names)
        super().__init__(model, bound, options, fixed=(*fixed, *names))
        if len(self.free) > MOST_VALUES:
            raise DataError(
                f"Beside its random effects, the network has {len(self.free):,} trained values, and the limit is "
                f"{MOST_VALUES}. Give each parameter with by= a prior, or hold some with fixed=."
            )
        try:
            self.effects = Effects(model, bound, options, names)
        except NotSumOfSquares as reason:
            raise DeclarationError(f"Random effects need the expected information. {reason}") from None
        self.priors = priors_of(packing, [name for name in packing.parameters if name not in names])
        self.noise.places, self.resolution = {}, max(self.roughness, 1e-13)
        # The slope by a spread is 0 at 0, so a search must never land there.
        self.spreads = ~packing.moving(_spreads(network, names))[self.places]
        self.logarithmic = self.logarithmic | self.spreads
        self.lower[self.spreads] = np.maximum(self.lower[self.spreads], np.finfo(float).tiny)

    def begin(self, own: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.effects.at_modes(own)

    def moved(self, point: np.ndarray, step: np.ndarray) -> np.ndarray:
        return self.begin(super().moved(point, step))

    def magnitude(self, loss: float) -> float:
        return max(abs(loss), 1)

    def sums_of_squares(self, points: Sequence[np.ndarray]) -> list[float]:
        with np.errstate(all="ignore"):
            return [self._loss(point, self._terms(point, *self._standardised(point))) for point in points]

    def slopes(self, points: Sequence[np.ndarray]) -> list[Slopes]:
        with np.errstate(all="ignore"):
            return list(map(self._slopes, points))

    def head_start(self, point: np.ndarray, loss: float) -> np.ndarray | None:
        """From far away, the spreads would absorb the misfit and end on a ridge. So fit without the effects first."""
        here, pooled = self.effects.at_centres(point), Pooled(self, self.effects)
        with np.errstate(all="ignore"), contextlib.suppress(DivergenceError):
            here = minimise(LevenbergMarquardt(tolerance=1e-4), pooled, here, _MOST_POOLED).point
        lowest = self.sums_of_squares([here := self.begin(here)])[0]
        if not lowest < loss - _FAR * self.bound.trials.lengths.sum():
            return None
        for way in (-1, 1):
            here, lowest = self._scanned(here, lowest, way)
        return here

    def off_plateau(self, point: np.ndarray, loss: float) -> np.ndarray | None:
        """The loss is flat in the logarithm of a tiny spread. A subject may also have a better mode than its own."""
        here, lowest = self._scanned(point, loss, 1)
        if lowest == loss:
            with np.errstate(all="ignore"):
                here = self.effects.likelier(point, self.begin(self.effects.at_centres(point)))
            lowest = self.sums_of_squares([here])[0]
        return here if lowest <= loss - _NOTABLE else None

    def settled(self, point: np.ndarray, slopes: Slopes) -> tuple[np.ndarray, Slopes]:
        """A search also stops against a jump of ½ log det, so go on by the gradient alone, which leaves jumps out."""

        def scoring(point: np.ndarray, slopes: Slopes) -> tuple[np.ndarray, float]:
            step = bounded_step(slopes, 1e-9 * slopes.curvature.diagonal(), *self.step_limits(point))
            return step, -step @ slopes.gradient

        (step, gain), highest = scoring(point, slopes), slopes.loss + _MOST_RISE * np.sqrt(len(self.effects.places))
        for _ in range(_MOST_SETTLING):
            if not gain > _NOTABLE:
                break
            (there,) = self.slopes([end := self.moved(point, step)])
            if there.finite and there.loss < highest and (onward := scoring(end, there))[1] < gain:
                point, slopes, (step, gain) = end, there, onward
            else:
                step = step / 2
        return point, slopes

    def _scanned(self, point: np.ndarray, loss: float, way: int) -> tuple[np.ndarray, float]:
        """Multiply or divide each spread by three until the loss rises, and return the lowest point with its loss."""
        for step in way * np.log(3) * np.eye(len(self.places))[self.spreads]:
            here = point
            for _ in range(_MOST_FACTORS):
                before, here = here, self.moved(here, step)
                if (reached := self.sums_of_squares([here])[0]) <= loss - _NOTABLE:
                    point, loss = here, reached
                elif way < 0 or not reached < loss + _NOTABLE or (here == before)[self.places].all():
                    break
        return point, loss

    def vanished(self, point: np.ndarray) -> np.ndarray:
        """For each entry of a step, whether it is a spread whose estimate is 0."""
        ends = [self.moved(point, np.log(1e-3) * step) for step in np.eye(len(self.places))[self.spreads]]
        loss, *lower = self.sums_of_squares([point, *ends])
        found = self.spreads.copy()
        found[self.spreads] = np.array(lower) < loss + _VANISHED
        return found

    def conditional(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each subject's z, its effects' covariance with the population known, and their slopes by a step."""
        with np.errstate(all="ignore"):
            (scaling, z), places = self._standardised(point), self.effects.places
            units, slopes = scaling.slopes(point[places]), np.zeros((*z.shape, len(self.places)))
            for entry, step in enumerate(np.diag(self.short_steps(point, 100 * _WIDTH))):
                high, low = self.moved(point, step), self.moved(point, -step)
                slopes[..., entry] = (high[places] - low[places]) / (self.step(low, high)[entry] or np.inf)
            return z, inverted(self.effects.information(point, scaling)) * units[:, :, None] * units[:, None], slopes

    def _standardised(self, point: np.ndarray) -> tuple[Scaling, np.ndarray]:
        return (scaling := self.effects.scaling(point)), scaling.z(point[self.effects.places])

    def _terms(self, point: np.ndarray, scaling: Scaling, z: np.ndarray) -> _Terms:
        joint = self.effects.joint(point, scaling, z)
        if not np.isfinite(joint.losses).all():
            return _Terms(joint, joint.losses, np.zeros(0))
        information = self.effects.information(joint.packed, scaling)
        return _Terms(joint, np.linalg.slogdet(information)[1] / 2, information)

    def _loss(self, point: np.ndarray, terms: _Terms) -> float:
        return float(terms.joint.losses.sum() + terms.volumes.sum() + self.priors.evaluate(point)[0])

    def _slopes(self, point: np.ndarray) -> Slopes:
        """The curvature is the scatter of the subjects' scores, which estimates the information."""
        (scaling, z), size = self._standardised(point), len(self.places)
        here = self._terms(point, scaling, z)
        if not np.isfinite(loss := self._loss(point, here)) or not size:
            return Slopes(loss, np.zeros(size), np.eye(size))
        downhill = (inverted(here.information) @ -here.joint.gradients[..., None])[..., 0]
        gains = -(downhill * here.joint.gradients).sum(axis=1, keepdims=True)
        if (across := np.where(gains > _STUCK, _ASTRIDE * downhill / np.sqrt(gains), 0)).any():
            # A mode on a kink moves with it. Its slope mixes those of the two sides, so that the pulls on z cancel.
            sides = [(own, self._terms(point, scaling, own)) for own in (z - across, z + across)]
            (gradient, scores), (_, beyond) = (self._scores(point, scaling, *side) for side in sides)
            near, far = ((terms.joint.gradients * across).sum(axis=1) for _, terms in sides)
            change = np.where(near * far < 0, near / (near - far), 0.5)[:, None] * (beyond - scores)
            gradient, scores = gradient + change.sum(axis=0), scores + change
        else:
            gradient, scores = self._scores(point, scaling, z, here)
        scores -= scores.mean(axis=0)
        curvature = scores.T @ scores
        # Few subjects leave it singular. Toward a spread of 0 it also fades faster than the true curvature.
        curvature += np.diag(
            curvature.diagonal() * min(size / len(z), 1) / 10 + abs(gradient / self.short_steps(point, 1))
        )
        return Slopes(loss, gradient, curvature + self._summed(point, self._of_priors(point)).curvature)

    def _scores(
        self, point: np.ndarray, scaling: Scaling, z: np.ndarray, here: _Terms
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient, and less accurately each subject's part of it."""
        size, places = len(self.places), self.effects.places
        pulls, by_data = self._pulls(point, scaling, z, here), here.joint.by_packed
        by_priors = self.priors.evaluate(point)[1]
        gradient, scores = (by_data[self.places] + by_priors[self.places]) * self.units(point), np.zeros((len(z), size))
        for entry, step in enumerate(np.diag(self.short_steps(point, _WIDTH))):
            for _ in range(_MOST_NARROWINGS):
                end = Problem.moved(self, point, step)
                there, step = self._terms(end, self.effects.scaling(end), z), step / 10
                rises, moves = there.joint.losses - here.joint.losses, there.joint.packed - here.joint.packed
                if (
                    abs(rises.sum() - by_data @ moves[: len(by_data)])
                    <= _MOST_BEND * (1 + abs(here.joint.losses)).sum()
                ):
                    break
            span, shifts = self.step(point, end)[entry] or np.inf, there.joint.gradients - here.joint.gradients
            of_volumes = _without_jumps(there.volumes - here.volumes) - _without_jumps((pulls * shifts).sum(axis=1))
            gradient[entry] += (of_volumes.sum() + (by_data[places] * moves[places]).sum()) / span
            scores[:, entry] = (of_volumes + rises) / span
        return gradient, scores

    def _pulls(self, point: np.ndarray, scaling: Scaling, z: np.ndarray, here: _Terms) -> np.ndarray:
        """Return H⁻¹ ∇(½ log det), for each subject's true Hessian H. A change g of its gradient moves z by −H⁻¹ g."""
        widths, hessians, slopes = (
            _WIDTH / np.sqrt(here.information.diagonal(axis1=1, axis2=2)),
            np.zeros((*z.shape, z.shape[1])),
            np.zeros(z.shape),
        )
        for at, along in enumerate(np.eye(z.shape[1])):
            there = self._terms(point, scaling, z + along * widths)
            hessians[:, at] = (there.joint.gradients - here.joint.gradients) / widths[:, at, None]
            slopes[:, at] = _without_jumps(there.volumes - here.volumes) / widths[:, at]
        return (inverted((hessians + hessians.mT) / 2) @ slopes[..., None])[..., 0]


def _without_jumps(changes: np.ndarray) -> np.ndarray:
    return np.where(abs(changes) > _JUMP, 0, changes)


def _spreads(network: Description, names: Sequence[str]) -> set[str]:
    """The positive parameters at whose 0 an effect has no spread."""
    spreads = [plain(prior._spread()) for name in names if (prior := network.parameters[name].prior)]
    own = {name for spread in spreads for name in read_by(spread) if spread.subs(ParameterSymbol(name), 0) == 0}
    return {name for name in own if network.parameters[name].trainable and network.parameters[name].positive()}


def _require_support(model: Model, bound: BoundTrials, names: list[str]) -> None:
    network = model._executor.network
    require_likelihood(network, bound.trials, f"The random effect {names[0]!r}")
    if len(groupings := dict.fromkeys(network.parameters[name].by for name in names)) > 1:
        raise DeclarationError(
            f"There are random effects by {values.listed(groupings)}, and crossed or nested groupings are not "
            "supported. Keep one grouping, or draw from the posterior with dm.sample."
        )
    if model.dtype != "float64":
        raise DeclarationError("Random effects need float64. Drop dtype= from compile.")
    if kinked := [term.kind for term, own in network.likelihoods.items() if own._kinked]:
        raise DeclarationError(
            f"Random effects need a smooth likelihood, and a {kinked[0]} distribution has a kink. Observe another, "
            "or draw from the posterior with dm.sample."
        )
    for name in names:
        own = network.parameters[name]
        if not isinstance(own.prior, Normal | LogNormal) or any(map(np.any, cuts(own))):
            raise DeclarationError(
                f"The random effect {name!r} needs a dm.Normal or dm.LogNormal prior, and no bounds. Limit its range "
                "in the equations, as with dm.logistic(effect), or draw from the posterior with dm.sample."
            )
        if own.scale == "log" and isinstance(own.prior, Normal):
            raise DeclarationError(
                f"The random effect {name!r} has scale='log', and its dm.Normal prior reaches below 0. Use "
                "dm.LogNormal(sp.log(typical), spread), or drop scale=."
            )
    for name, prior in ((name, each.prior) for name, each in network.parameters.items() if each.prior):
        if effects := [other for other in read_by(*prior._arguments) if other in names]:
            raise DeclarationError(
                f"The prior of {name!r} reads the random effect {effects[0]!r}, and effects must be independent. Write "
                "the correlation in the equations, as in slope * first + second."
            )
