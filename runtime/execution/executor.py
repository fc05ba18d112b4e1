"""Builds a model's kernels when they are first needed, and creates the jobs that run them.

Every call follows the same path: `bind` checks the trials, `plan` chooses lanes and threads, `job` fills the driver's
struct, and `prepared` wraps it in a call. `perform` keeps such calls, and points them at new trials and results.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...codegen.ir.system import ACTIVATIONS, VELOCITIES, System
from ...codegen.kernel import Kernel, generate
from ...codegen.solvers.tableaux import SOLVERS
from ...dsl import values
from ...dsl.callers import warn
from ...dsl.description import Description
from ...dsl.exceptions import DataError, DeclarationError
from ...dsl.records import Record
from .. import resources
from ..build import cache, toolchain
from ..data.trials import Trials
from . import libraries, slots
from .calls import Call, Result, taken
from .inputs import Binder, BoundTrials, require_trials
from .interface import Job, Task, Weighting, changed, fill, point
from .libraries import Libraries
from .packing import Packing, RowAxis, row_axes
from .planning import Plan, Planner
from .recipes import Recipe
from .requirements import Requirements

_MOST_KEPT = 32  # kinds of call
_GRADIENT, _DIFFERENTIATING = Task.GRADIENT, (Task.GRADIENT, Task.SENSITIVITIES)
_NONE = np.zeros((1, 0))
_WEIGHTINGS = dict.fromkeys(("mean", "samples", "sum"), Weighting.BY_SAMPLES) | {"final": Weighting.AT_LAST_SAMPLE}


def checked_seed(seed: Any) -> int:
    return seed if type(seed) is int and 0 <= seed < 2**63 else values.whole(seed, "seed", 0, 2**63 - 1)


@dataclass(slots=True)
class Options:
    """The options of one call. The numbers of threads and bytes of memory never change a result."""

    seed: int = 0
    noise: bool = True
    threads: int | None = None
    memory: float | None = None

    def __post_init__(self) -> None:
        checked_seed(self.seed)
        values.flag(self.noise, "noise")
        if self.threads is not None or self.memory is not None:
            resources.threads(self.threads), resources.tape_bytes(self.memory)


class Executor:
    """Runs the kernels of one network. Every `variant` argument is one of codegen.kernel.VARIANTS."""

    def __init__(self, network: Description, record: Record, recipe: Recipe) -> None:
        self.network, self.recipe, self.dtype = network, recipe, np.dtype(recipe.dtype)
        self._solver, self._record = SOLVERS[recipe.solver], record
        self.largest = float(np.finfo(self.dtype).max)
        self._made: dict[tuple[Any, ...], Any] = {}
        self._blank_job = functools.lru_cache(_MOST_KEPT)(self._make_blank_job)
        self._idle = functools.lru_cache(_MOST_KEPT)(lambda *_: list[Call]())  # the calls that no thread is using
        self.packing_with = functools.lru_cache(8)(lambda *axes: Packing(network.parameters, self.dtype, dict(axes)))

    def kernel(self, variant: str = "adjoint", whole: bool = False) -> Kernel:
        """If `whole`, the kernel has the implicit method that the solver would otherwise borrow."""
        if (found := self._made.get(key := ("kernel", variant, whole))) is None:
            how = self._solver.whole if whole else self._solver, self.recipe.substeps, self.recipe.dtype, variant
            made = cache.remembered((self._record, repr(how)), lambda: generate(self.network, *how))
            found = self._made.setdefault(key, made)
        return found

    def libraries(self, variant: str, layout: str) -> Libraries:
        def compiled(kernel: Kernel) -> Libraries:
            return libraries.build(kernel.source, 8 * self.dtype.itemsize, layout, self.toolchain)

        def implicit() -> tuple[Libraries, Iterable[np.ndarray]]:
            whole = self.kernel(variant, whole=True)
            assert whole.structs.values == self.kernel(variant).structs.values, "the two libraries share their memory"
            return compiled(whole), whole.tables.values()

        def build() -> Libraries:
            lender = libraries.Lender(implicit) if self._solver.borrows else None
            return replace(compiled(self.kernel(variant)), lender=lender)

        return self.once(("libraries", variant, layout), build)

    @property
    def true_slopes(self) -> str:
        """The variant that gives the true ∂D/∂A, ignoring any dm.frozen."""
        return "thawed" if self.kernel().freezes else "adjoint"

    @property
    def implicit_refusal(self) -> str | None:
        """Why a run that found itself stiff had to go on with explicit steps, if one did."""
        lenders = (each.lender for each in list(self._made.values()) if isinstance(each, Libraries))
        return next((lender.refusal for lender in lenders if lender and lender.refusal), None)

    @cached_property
    def system(self) -> System:
        return self.kernel().system

    @cached_property
    def toolchain(self) -> toolchain.Toolchain:
        return toolchain.find()

    @cached_property
    def state_size(self) -> int:
        return sum(variable.size for variable in self.network.variables)

    @cached_property
    def packing(self) -> Packing:
        """The packing with one row for each `by=`. A network without `by=` needs no other."""
        return self.packing_with(*{own.by: RowAxis(1) for own in self.network.parameters.values() if own.by}.items())

    def packing_for(self, params: Any, trials: Trials | None = None) -> Packing:
        if not self.packing.axes:
            return self.packing
        return self.packing_with(*row_axes(self.network.parameters, params, trials).items())

    def load(self, params: Any, trials: Trials, scoring: bool) -> tuple[np.ndarray, BoundTrials]:
        """Pack the parameters and check the trials."""
        packing = self.packing_for(params, require_trials(trials))
        if not (scoring or (trials._end and trials._end.error)):
            params = packing.filled(params, self.requirements.loss_only)
        return packing.pack(params), self.bind(trials, scoring, False, packing)

    @cached_property
    def requirements(self) -> Requirements:
        return Requirements(self.network, self.kernel(), self._solver, self.dtype, self.recipe.substeps)

    @cached_property
    def _binder(self) -> Binder:
        return Binder(self.network, self.system, self.requirements, self._solver, self.recipe.substeps)

    def require_error(self, for_gradient: bool) -> None:
        if self.system.error is None:
            raise DeclarationError(
                f"The network {self.network.name!r} has no error. Set net.error, or use net.observe, first."
            )
        if for_gradient:
            self.require_gradient("adjoint")

    def require_gradient(self, variant: str) -> None:
        """Raise an error if the gradient would be wrong, and warn if it might be."""
        kernel = self.kernel(variant)
        if kernel.objection:
            raise DeclarationError(kernel.objection)
        if kernel.threshold:
            warn(
                f"{kernel.threshold} jumps at a threshold of the state, and with fixed steps the gradient ignores how "
                "the crossing time changes. Use solver='auto', or smooth the jump. To accept this gradient, wrap "
                "the quantities in the condition in dm.frozen."
            )

    def bind(self, trials: Trials, scoring: bool, seeking: bool = False, packing: Packing | None = None) -> BoundTrials:
        """Check the trials for a run, for the loss too if `scoring`, and for the goal if `seeking`."""
        bound = self._binder.bind(trials, packing or self.packing, scoring, seeking)
        if trials._end and trials._end.error:
            self.require_error(for_gradient=False)
            if self.system.nesting:
                raise DataError(
                    "dm.End(error=) needs the error during the trial, but dm.over_time is known only once the trial "
                    "has ended. Remove one of them."
                )
        return bound

    def plan(self, task: Any, variant: str, bound: BoundTrials, options: Options, **sizes: int) -> Plan:
        taping = task in (Task.GRADIENT, Task.TRAIN) and variant != "forward"
        passes = 2 * self.packing.trained + 2 if variant == "forward" else 3 if taping else 1
        passes += 2 * self.system.nesting
        steps = self._solver.stages * self.recipe.substeps
        return Planner(self.kernel(variant), steps, self.dtype.itemsize, self.toolchain).plan(
            bound,
            threads=resources.threads(options.threads) if bound.trials.count * sizes["members"] > 1 else 1,
            built=("libraries", variant, "ACROSS_SEEDS") in self._made,
            budget=resources.tape_bytes(options.memory) * taping,
            passes=3 * self.state_size if task == Task.JACOBIANS else passes,
            **{"batch": bound.trials.count, "window": 0} | sizes,
        )

    def job(self, task: Any, variant: str, bound: BoundTrials, plan: Plan, /, **members: Any) -> tuple[Libraries, Any]:
        built = self.libraries(variant, plan.layout)
        entries = {"describe": built.describe, "lend": built.lender and built.lender.address}
        sizes = {name: getattr(plan, name) for name in ("lanes_each", "together", "segment", "budget")}
        trials = {"bound": bound.struct, "batch": bound.trials.count, "seeks_goal": bound.seeking}
        return built, changed(self._blank_job(variant, bound.packing), task=task, **entries | sizes | trials | members)

    def directions(self, variant: str, packing: Packing, moving: np.ndarray) -> dict[str, Any]:
        """The members of a Job that spare forward sensitivities the values that do not move."""
        if variant != "forward":
            return {}
        return slots.direction_members(self._blank_job(variant, packing)._arrays["sources"], packing, moving)

    def prepared(
        self,
        task: Any,
        variant: str,
        bound: BoundTrials,
        options: Options,
        count: int = 1,
        most: int = 1,
        /,
        **more: Any,
    ) -> Call:
        """Plan a task for `count` sets of parameters. `more` are members of the job, such as arrays for its results.

        Calls that give the same `most` members have the same layout, and so need one build.
        """
        if task in _DIFFERENTIATING:
            self.requirements.require_lag_gradient(bound.trials)
        plan = self.plan(task, variant, bound, options, members=max(count, most))
        built, job = self.job(task, variant, bound, plan, noisy=options.noise, **more)
        call = Call(built, job, np.zeros((count, bound.packing.size), self.dtype), plan.together, plan.threads_for())
        call.seeds[:] = options.seed
        return call

    def perform(
        self, task: Any, variant: str, bound: BoundTrials, options: Options, packed: Any, most: int = 1, /, **more: Any
    ) -> Result:
        """Perform a task for one vector of packed parameters, or for rows of them.

        A prepared call serves again for any trials of the same form. It keeps neither them nor the arrays in `more`.
        """
        count = len(packed) if packed.ndim > 1 else 1
        threads = count * bound.struct.trials > 1 and resources.threads(options.threads)
        idle = self._idle(task, variant, bound.form, options.noise, options.memory, threads, count, most, *more)
        if (call := taken(idle)) is None:
            call = self.prepared(task, variant, bound, options, count, most, **more)
            call.job._arrays |= dict.fromkeys(["bound", *more])
        if self.system.delays and task in _DIFFERENTIATING:
            self.requirements.require_lag_gradient(bound.trials)
        if more:
            point(call.job, more)
        if self.network.noisy:
            call.seeds[:] = options.seed
        call.job.bound, size = bound.struct, bound.packing.size
        call.states[...] = packed if packed.shape[-1] == size else packed[..., :size]
        finite = call.perform()
        found = Result(call.scores.tolist(), call.gradients[:count, :-1].copy() if task is _GRADIENT else _NONE, finite)
        idle.append(call)
        return found

    def score(self, packed: np.ndarray, bound: BoundTrials, options: Options, **more: Any) -> Result:
        return self.perform(Task.SCORE, "adjoint", bound, options, packed, **more)

    def once(self, key: tuple[Any, ...], make: Callable[[], Any]) -> Any:
        return self._made[key] if key in self._made else self._made.setdefault(key, make())

    def _make_blank_job(self, variant: str, packing: Packing) -> Any:
        """A job with only the members that depend on the kernel and the packing."""
        kernel = self.kernel(variant)
        system, structs = kernel.system, kernel.structs
        places = {"activations": ACTIVATIONS, "velocities": VELOCITIES}
        places |= {"error": system.error or "", "speed": system.speed or "", "unmet": system.unmet or ""}
        parameters = slots.slot_members(self.network, kernel, packing)
        if variant == "forward":
            parameters |= slots.direction_members(parameters["sources"], packing)
        return fill(
            Job(),
            is_double=self.dtype == np.float64,
            forward=variant == "forward",
            substeps=self.recipe.substeps,
            taped=structs.kept_size * (1 if kernel.logged else self._solver.stages * self.recipe.substeps),
            state=self.state_size,
            value_count=structs.value_count,
            weighting=_WEIGHTINGS.get(system.integrate, Weighting.BY_TIME),
            sums_trials=system.integrate == "sum",
            nesting=system.nesting,
            events=sum(event.size for event in self.network.events.values()),
            rtol=self.recipe.rtol or 0,
            atol=self.recipe.atol or 0,
            max_step=self.recipe.max_step or math.inf,
            most_logged=resources.available() // (2 * resources.threads(None)) if kernel.logged else 0,
            tables=np.array([table.ctypes.data for table in kernel.tables.values()], np.uintp),
            **{f"{name}_at": structs.values.get(array, 0) for name, array in places.items()},
            **parameters,
        )
