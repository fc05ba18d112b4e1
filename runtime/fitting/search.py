"""One iteration of an optimiser, written as a generator so that many starts can share each call of the kernel.

An iteration yields `(function, point)` and is sent `function([point])[0]`. Everything that the next iteration needs is
in the `SearchState`, so a run can stop between any two iterations and resume with identical results.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from ...dsl.exceptions import DivergenceError
from .problem import Problem, Slopes
from .valleys import way_down

_Result = TypeVar("_Result")
Iteration = Generator[tuple[Callable[[Sequence[np.ndarray]], list[Any]], np.ndarray], Any, _Result]
_UNJOINED_TOLERANCE = 1e-5  # the tolerance until the shooting segments have joined
_MOST_RETRIED, _NOTABLE = 30, 1e-3  # iterations from a second start, and the fraction of the loss that it must gain
_AT_EDGE = 1e-5  # a search is at the edge of the solvable region if a step this short leaves it


class SearchState(NamedTuple):
    point: np.ndarray
    memory: np.ndarray  # what the optimiser keeps between iterations; empty at first
    slopes: Slopes | None = None  # the loss and derivatives at the point, if known
    converged: bool = False


class Method(Protocol):
    @property
    def tolerance(self) -> float: ...

    def _iterate(self, problem: Problem, at: SearchState, tolerance: float) -> Iteration[SearchState]: ...


def no_finite_step() -> DivergenceError:
    return DivergenceError(
        "However short the step, the loss or its gradient is not finite after it. The parameters have reached the "
        "edge of the region in which the model can be solved. Keep them inside it with bounds= or scale='log'."
    )


def chatters(failure: DivergenceError) -> bool:
    """Whether the run slides along a switch. That lies in the equations, so no rate or bound is a remedy."""
    return "back and forth" in str(failure)


def iterate(
    method: Method, problem: Problem, at: SearchState, retries: bool = True
) -> Iteration[tuple[float, SearchState]]:
    """Take one iteration, and return the loss before it and the state after it."""
    slopes = at.slopes or (yield problem.slopes, at.point)
    if not slopes.finite:
        raise problem.failure(at.point)
    if not len(problem.places):
        return slopes.loss, at._replace(slopes=slopes, converged=True)
    if not len(at.memory) and (ahead := problem.head_start(at.point, slopes.loss)) is not None:
        return slopes.loss, SearchState(ahead, at.memory)
    segments = problem.segments
    apart = segments is not None and not segments.joined(at.point)
    tolerance = max(method.tolerance, _UNJOINED_TOLERANCE * apart)
    failed: list[np.ndarray] = []
    try:
        after = yield from _noting_failures(method._iterate(problem, at._replace(slopes=slopes), tolerance), failed)
    except DivergenceError:
        _refuse_chatter(problem, at.point, failed, tolerance)
        raise
    if after.converged:
        _refuse_chatter(problem, after.point, failed, tolerance)
        assert after.slopes
        if (beyond := problem.off_plateau(after.point, after.slopes.loss)) is not None:
            return slopes.loss, SearchState(beyond, np.zeros(0))
        if not segments and (lower := (yield from way_down(problem, after.point, after.slopes, tolerance))):
            return slopes.loss, SearchState(lower[0], after.memory, lower[1])
        if retries and (revived := (yield from _revived(method, problem, after.point, after.slopes))):
            return slopes.loss, revived
        point, last = problem.settled(after.point, after.slopes)
        after = after._replace(point=point, slopes=last)
    if segments and after.converged and not segments.joined(after.point):
        return slopes.loss, SearchState(segments.tightened(after.point), after.memory)
    return slopes.loss, after._replace(converged=after.converged and not apart)


def _revived(method: Method, problem: Problem, point: np.ndarray, slopes: Slopes) -> Iteration[SearchState | None]:
    """Search again with the values that have lost their effect put back, and return the end if it is notably lower.

    While an amplitude is still far off, a step can send a rate to where its exponential is flat.
    """
    if (back := problem.with_lost_values_reset(point, slopes)) is None:
        return None
    at, enough = SearchState(back, np.zeros(0)), slopes.loss - _NOTABLE * abs(problem.magnitude(slopes.loss))
    with contextlib.suppress(DivergenceError):
        for _ in range(_MOST_RETRIED):
            _, at = yield from iterate(method, problem, at, retries=False)
            if at.slopes and at.slopes.loss < enough:
                return at._replace(converged=False)
            if at.converged:
                break
    return None


def _noting_failures(iteration: Iteration[_Result], failed: list[np.ndarray]) -> Iteration[_Result]:
    """Pass an iteration through, and add to `failed` each point at which the evaluation is not finite."""
    answer = None
    while True:
        try:
            function, point = iteration.send(answer)
        except StopIteration as end:
            return end.value
        answer = yield function, point
        if not (answer.finite if isinstance(answer, Slopes) else math.isfinite(answer)):
            failed.append(point)


def _refuse_chatter(problem: Problem, end: np.ndarray, failed: list[np.ndarray], tolerance: float) -> None:
    """Raise the solver's diagnosis if the search ended against a region in which the run chatters."""
    reach = max(_AT_EDGE, 100 * tolerance)
    # The first is the farthest, and so the least likely to be solved after all by a kernel that rounds differently.
    beyond = next((point for point in failed if abs(problem.step(end, point)).max() <= reach), None)
    if beyond is not None and chatters(cause := problem.failure(beyond)):
        raise DivergenceError(
            f"The loss falls toward parameters at which the model cannot be solved. {cause}"
        ) from None


def run_batched(iterations: Mapping[int, Iteration[_Result]]) -> Iterator[tuple[int, _Result | DivergenceError]]:
    """Run the iterations together, batching their evaluations. Yield each one's result or failure as it ends."""
    answers: dict[int, Any] = dict.fromkeys(iterations)
    while answers:
        asked: dict[Any, dict[int, np.ndarray]] = {}
        for index, answer in answers.items():
            try:
                function, point = iterations[index].send(answer)
                asked.setdefault(function, {})[index] = point
            except StopIteration as end:
                yield index, end.value
            except DivergenceError as failure:
                yield index, failure
        answers = {}
        for function, points in asked.items():
            answers.update(zip(points, function(list(points.values())), strict=True))


def minimise(method: Method, problem: Problem, point: np.ndarray, iterations: int) -> SearchState:
    """Iterate from one start until it converges or `iterations` are done, and return its state."""
    at = SearchState(point, np.zeros(0))
    for _ in range(iterations):
        ((_, result),) = run_batched({0: iterate(method, problem, at, retries=False)})
        if isinstance(result, DivergenceError):
            raise result
        if (at := result[1]).converged:
            break
    return at if at.slopes else at._replace(slopes=problem.slopes([at.point])[0])


def can_descend(gradient: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """For each entry of a step, whether it can move downhill without crossing a bound."""
    return ~(((least >= 0) & (gradient >= 0)) | ((most <= 0) & (gradient <= 0)))
