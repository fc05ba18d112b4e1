"""The network that users declare, and the model that it compiles to."""

from __future__ import annotations

import importlib
import secrets
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..dsl import values
from ..dsl.declaration import Declaration
from ..dsl.dependencies import warn_of_unused
from ..dsl.description import Description
from ..dsl.exceptions import DataError
from ..dsl.records import Record, from_record, to_record
from .data.rows import selected
from .data.targets import has_targets
from .data.trials import Trials
from .execution import packing, run_derivatives, simulation
from .execution.equilibrium import at_equilibrium
from .execution.executor import Executor, Options, checked_seed
from .execution.inputs import BoundTrials, require_trials
from .execution.interface import Task
from .execution.objective import Objective, fixed_parameters
from .execution.packing import Params
from .execution.recipes import DEFAULT_SOLVER, checked_recipe
from .execution.requirements import Requirements
from .execution.run_derivatives import Cotangents
from .execution.runs import Run
from .inference.priors import priors_of, with_priors

if TYPE_CHECKING:
    from ..codegen.display.derivation import Derivatives
    from ..codegen.ir.system import System

METHODS = ("adjoint", "forward", "equilibrium")
_SCORE, _GRADIENT = Task.SCORE, Task.GRADIENT


class Network(Declaration):
    """A dynamical network: groups of units, their connections and dynamics, and an error.

    Declare its parts with methods such as `inputs`, `units` and `connect`, set `error`, and then call `compile`.
    docs/reference/dsl.md describes the language.

    Args:
        name: The network's name, as one line of text. Reports and exported files use it.
        discrete: If True, the network is a map, a ← a + d, and the analyses treat it as one.

    Raises:
        DeclarationError: If an argument is invalid.
    """

    def derivatives(self, *, adjoint: bool = False) -> Derivatives:
        """Derive ∂E/∂A, ∂E/∂D, ∂D/∂A and ∂D/∂w in index notation. This needs no compiler.

        Args:
            adjoint: Whether to add the adjoint equations, and the integral that gives the gradient.

        Returns:
            A `Derivatives`, which prints as text, renders as LaTeX in a notebook, and holds the SymPy expressions.

        Raises:
            DeclarationError: If the declaration is incomplete or inconsistent, or if the adjoint equations would need
                terms for events, delays, impulses or noise.
        """
        from ..codegen.display.derivation import derive

        return derive(self, values.flag(adjoint, "adjoint"))

    def compile(
        self,
        solver: str = DEFAULT_SOLVER,
        substeps: int = 1,
        dtype: Any = "float64",
        *,
        rtol: float | None = None,
        atol: float | None = None,
        max_step: float | None = None,
    ) -> Model:
        """Make a model of the network as it is now. Later edits of the network do not affect the model.

        Args:
            solver: "auto" controls the error, with explicit steps, or implicit ones where a trial is stiff. "adaptive"
                and "stiff" take only the one kind. "euler", "heun", "rk4" and "exponential-euler" take fixed steps,
                which noise, `surrogate=`, `substeps=`, `window=` and `step_distance=` need. Name "euler" for a
                recurrent network whose step is part of the model. A discrete network is always its map.
                docs/guides/solvers.md helps to choose.
            substeps: The number of fixed steps between two samples.
            dtype: "float64" or "float32", or the NumPy type.
            rtol: With error control, the relative tolerance. Each step keeps each unit's estimated error
                within `rtol` times its magnitude. The default is 1e-6, or 1e-4 in float32.
            atol: With error control, an absolute error to allow as well. By default there is none.
            max_step: With error control, the longest step. By default there is no limit.

        Returns:
            A `Model`.

        Raises:
            DeclarationError: If the declaration is incomplete or inconsistent, or the settings do not suit the solver
                or the network.
            BuildError: If no C compiler is found.
        """
        model = Model(to_record(self), solver, substeps, dtype, rtol, atol, max_step)
        # Report a mistake in the declaration, or a missing compiler, now rather than at the first run.
        model._executor.kernel()
        model._executor.toolchain  # noqa: B018
        warn_of_unused(model._executor.network)
        return model

    def _repr_html_(self) -> str:
        return notebook().network_html(self)


class Model:
    """A compiled network, as returned by `net.compile()`. Its constructor is private.

    A model holds no parameter values: each call takes them as a dict, such as `model.init(seed)` or `fit.params`. Each
    kernel is built when it is first needed, and then cached. Models can be shared between threads, and pickled.
    """

    def __init__(
        self,
        _record: Record,
        solver: str,
        substeps: int,
        dtype: Any,
        rtol: Any = None,
        atol: Any = None,
        max_step: Any = None,
    ) -> None:
        network = Description(from_record(_record, Declaration))
        self._record = _record
        self._recipe = checked_recipe(network, solver, substeps, dtype, rtol=rtol, atol=atol, max_step=max_step)
        self._executor = Executor(network, _record, self._recipe)
        self._last_seed = 0  # a derivative belongs to one run, so fresh noise would never be right for it

    @property
    def name(self) -> str:
        """The name of the network."""
        return self._executor.network.name

    @property
    def solver(self) -> str:
        """The name of the solver, such as "auto". It is "euler" for a discrete network."""
        return self._recipe.solver

    @property
    def substeps(self) -> int:
        """The number of fixed steps between two samples. It is 1 with error control."""
        return self._recipe.substeps

    @property
    def dtype(self) -> str:
        """The precision of the kernels: "float64" or "float32"."""
        return self._recipe.dtype

    @property
    def discrete(self) -> bool:
        """Whether the network was declared as a map, with `discrete=True`."""
        return self._executor.network.discrete

    @property
    def variables(self) -> dict[str, int]:
        """The state variables and their sizes, in the order of the Jacobian's rows."""
        return {variable.name: variable.size for variable in self._executor.network.variables}

    @property
    def network(self) -> Network:
        """A new copy of the declaration, which can be inspected, or edited and compiled again."""
        return from_record(self._record, Network)

    @property
    def source(self) -> str:
        """The Cython source of the kernel for simulation and the adjoint."""
        return self._executor.kernel().source

    # What the analyses and the command line may know of a model. Only the runtime reads `_executor`.

    @property
    def _description(self) -> Description:
        return self._executor.network

    @property
    def _system(self) -> System:
        return self._executor.system

    @property
    def _requirements(self) -> Requirements:
        return self._executor.requirements

    @property
    def _packing(self) -> packing.Packing:
        return self._executor.packing

    def _packing_for(self, params: Any, trials: Trials | None = None) -> packing.Packing:
        return self._executor.packing_for(params, trials)

    def _source(self, variant: str) -> str:
        return self._executor.kernel(variant).source

    def _bind(self, trials: Trials, scoring: bool) -> BoundTrials:
        return self._executor.bind(trials, scoring)

    def _load(self, params: Any, trials: Trials, scoring: bool) -> tuple[np.ndarray, BoundTrials]:
        return self._executor.load(params, trials, scoring)

    def _require_error(self, for_gradient: bool) -> None:
        self._executor.require_error(for_gradient)

    def init(self, seed: int = 0, trials: Trials | None = None) -> Params:
        """Draw initial values for all parameters from their declared `init`.

        Args:
            seed: The random seed. Each parameter has its own random stream, so adding one does not change the others.
            trials: Needed only for parameters declared with `by=`, which take their rows from these trials.

        Returns:
            A dict of NumPy arrays by parameter name, in the model's dtype.

        Raises:
            DataError: If the seed is invalid, or a parameter has `by=` and the trials do not give its rows.
        """
        parameters = self._executor.network.parameters
        axes = packing.row_axes(parameters, None, None if trials is None else require_trials(trials))
        return packing.initial(parameters, checked_seed(seed), self._executor.dtype, axes)

    def select(self, params: Mapping[str, Any], /, **rows: str | int) -> Params:
        """Keep one row of the parameters declared with `by=`, as an analysis or an export requires.

        Args:
            params: The parameters, as a dict of arrays by name, from `model.init` or `fit.params`.
            **rows: For each `by=` name, the label or number of the row to keep, as in `subject="ann"`.

        Returns:
            A new dict, in which those parameters have a first axis of length 1.

        Raises:
            DataError: If no parameter has that `by=`, or there is no such row.
        """
        return selected(self._executor.network.parameters, params, rows)

    def weights(self, params: Mapping[str, Any], connection: str) -> Any:
        """Compute a connection's weights as the network uses them, with its mask, ties and low-rank factors applied.

        Args:
            params: The parameters, as a dict of arrays by name, from `model.init` or `fit.params`.
            connection: The name of the connection.

        Returns:
            An array of shape `(target, source)`, or `(target, first, second)` for a sigma-pi connection. It is a SciPy
            sparse array if the mask is one.

        Raises:
            DataError: If there is no such connection, or the parameters do not match the model.
        """
        structures = self._executor.network.structures
        chosen = structures[values.one_of(connection, structures, "connection")]
        if chosen.shared:
            matrix = self.weights(params, chosen.shared)
            return matrix if not chosen.transposed else matrix.T.tocsr() if chosen.sparse else matrix.T
        own = self._executor.packing_for(params)
        whole = own.unpack(own.pack(params))
        return chosen.matrix(*(whole[weights.name] for weights in chosen.weights))

    def simulate(
        self,
        params: Mapping[str, Any],
        trials: Trials,
        *,
        seed: int | None = None,
        noise: bool = True,
        record: Iterable[str] | None = None,
        last: bool = False,
        strict: bool = True,
        threads: int | None = None,
    ) -> Run:
        """Run the network on the trials.

        Args:
            params: The parameters, as a dict of arrays by name, from `model.init` or `fit.params`.
            trials: The `Trials` to run. They need no targets.
            seed: The seed of the noise. By default each call draws fresh noise, which `seed=run.seed` repeats.
            noise: If False, run without noise.
            record: The names of the groups and outputs to keep, which saves memory. The default is all of them.
            last: If True, keep only the last sample of each trial, which saves memory.
            strict: If False, a trial that diverges is NaN from that sample on, and raises no error.
            threads: The maximum number of threads. The default is `DYNAMOLD_THREADS`, or else every available core. It
                does not affect the result.

        Returns:
            A `Run`, with the activations, velocities and outputs at each sample.

        Raises:
            DataError: If the parameters or trials do not match the model, or an argument is invalid.
            DivergenceError: If a value becomes infinite or NaN, or the solver fails, and `strict` is True.
            BuildError: If the kernel cannot be compiled.
        """
        choices = (values.flag(last, "last"), values.flag(strict, "strict"))
        packed, bound = self._executor.load(params, trials, scoring=False)
        options = Options(self._fresh_seed(seed, noise), noise, threads)
        run = simulation.simulate(self._executor, packed, bound, options, *choices, record, values_only=True)
        self._last_seed = run.seed if noise else self._last_seed
        return simulation.as_users_see(run, self._executor.network)

    def loss(
        self,
        params: Mapping[str, Any],
        trials: Trials,
        *,
        seed: int | None = None,
        noise: bool = True,
        threads: int | None = None,
    ) -> float:
        """Compute the loss on the trials.

        Args:
            params: The parameters, as a dict of arrays by name, from `model.init` or `fit.params`.
            trials: The `Trials` to run, with the targets that `net.error` reads.
            seed: The seed of the noise. By default each call draws fresh noise.
            noise: If False, run without noise.
            threads: The maximum number of threads. The default is `DYNAMOLD_THREADS`, or else every available core. It
                does not affect the result.

        Returns:
            The error, combined over samples and trials as `net.integrate` says. By default that is its mean, and with
            observations its sum: the negative log-likelihood. The priors' negative logarithms are added once.

        Raises:
            DeclarationError: If the network has no error.
            DataError: If the parameters or trials do not match the model, or an argument is invalid.
            DivergenceError: If the run or the loss is not finite.
            BuildError: If the kernel cannot be compiled.
        """
        self._executor.require_error(for_gradient=False)
        return self._evaluate(None, params, trials, Options(self._fresh_seed(seed, noise), noise, threads))[0]

    def loss_and_grad(
        self,
        params: Mapping[str, Any],
        trials: Trials,
        method: str = "adjoint",
        *,
        seed: int | None = None,
        noise: bool = True,
        threads: int | None = None,
        memory: float | None = None,
    ) -> tuple[float, Params]:
        """Compute the loss and its exact gradient.

        Args:
            params: The parameters, as a dict of arrays by name, from `model.init` or `fit.params`.
            trials: The `Trials` to run, with the targets that `net.error` reads.
            method: "adjoint" and "forward" give the same gradient. The adjoint costs about three runs, and forward
                sensitivities cost one run for each trained value. "equilibrium" lets each trial settle, and takes the
                error at the fixed point only.
            seed: The seed of the noise. By default each call draws fresh noise.
            noise: If False, run without noise.
            threads: The maximum number of threads. The default is `DYNAMOLD_THREADS`, or else every available core. It
                does not affect the result.
            memory: The size of the adjoint's tape in MB, 128 by default. Beyond it, parts of the run are recomputed
                from checkpoints. It does not affect the result.

        Returns:
            The pair `(loss, gradient)`. The gradient is a dict with an array for each trainable parameter, in that
            parameter's shape.

        Raises:
            DeclarationError: If the network has no error, or a trained parameter moves a jump that the gradient cannot
                see.
            DataError: If the parameters or trials do not match the model, or an argument is invalid.
            DivergenceError: If the run, the loss or the gradient is not finite.
            UnsettledError: If `method` is "equilibrium" and a trial does not settle.
            BuildError: If the kernel cannot be compiled.
        """
        values.one_of(method, METHODS, "method")
        self._executor.require_error(for_gradient=True)
        return self._evaluate(method, params, trials, Options(self._fresh_seed(seed, noise), noise, threads, memory))

    def objective(
        self,
        trials: Trials,
        params: Mapping[str, Any] | None = None,
        only: Iterable[str] | None = None,
        fixed: Iterable[str] | None = None,
        *,
        seed: int = 0,
        threads: int | None = None,
        memory: float | None = None,
    ) -> Objective:
        """Prepare the loss as a function of one vector, for an optimiser or a sampler of your own.

        The trials are checked and the memory is allocated once, so this is the fastest way to call a model.

        Args:
            trials: The `Trials` to run, with the targets that `net.error` reads.
            params: The values of the parameters that are not in the vector, and `x0`. The default is `model.init(0)`.
            only: The names of the parameters that the vector holds. The default is all that are trainable.
            fixed: The names of the parameters that it does not hold. Give at most one of `only` and `fixed`.
            seed: The seed of the noise, which is the same in every call.
            threads: The maximum number of threads, as in `loss_and_grad`.
            memory: The size of the adjoint's tape in MB, as in `loss_and_grad`.

        Returns:
            An `Objective`.

        Raises:
            DeclarationError: If the network has no error.
            DataError: If the parameters or trials do not match the model, or an argument is invalid.
        """
        self._executor.require_error(for_gradient=False)
        params = self.init(0, require_trials(trials)) if params is None else params
        bound = self._executor.load(params, trials, scoring=True)[1]
        has_targets(self._executor.network, trials)
        held = fixed_parameters(self._executor.network, only, fixed)
        return Objective(self, params, bound, held, Options(seed, True, threads, memory))

    def vjp(
        self,
        params: Mapping[str, Any],
        trials: Trials,
        cotangents: Mapping[str, Any],
        *,
        seed: int | None = None,
        noise: bool = True,
        threads: int | None = None,
        memory: float | None = None,
    ) -> Cotangents:
        """Compute a vector-Jacobian product: the gradient of Σ cotangents[name] · run[name].

        This differentiates any function of the run, so the network needs no `net.error`.

        Args:
            params: The parameters, as a dict of arrays by name, from `model.init` or `fit.params`.
            trials: The `Trials` to run.
            cotangents: Arrays by group or output, each in the shape of `run[name]`. Those that are left out count as
                zero, and values past the end of a trial are ignored.
            seed: The seed of the noise: `run.seed` of the run to differentiate. The default is that of the model's
                latest `simulate`, or 0 before any.
            noise: If False, run without noise.
            threads: The maximum number of threads. The default is `DYNAMOLD_THREADS`, or else every available core. It
                does not affect the result.
            memory: The size of the adjoint's tape in MB, 128 by default. Beyond it, parts of the run are recomputed
                from checkpoints. It does not affect the result.

        Returns:
            An object with the dicts `params`, `data` and `start`. They hold the gradients with respect to the trainable
            parameters and the trials' data and start arrays, each in the shape that was given.

        Raises:
            DeclarationError: If a trained parameter moves a jump that the gradient cannot see.
            DataError: If the parameters, trials or cotangents do not match the model.
            DivergenceError: If the run or a gradient is not finite.
            BuildError: If the kernel cannot be compiled.
        """
        options = Options(self._last_seed if seed is None else seed, noise, threads, memory)
        return run_derivatives.vjp(self._executor, params, trials, cotangents, options)

    def sensitivities(
        self,
        params: Mapping[str, Any],
        trials: Trials,
        *,
        seed: int | None = None,
        noise: bool = True,
        threads: int | None = None,
    ) -> dict[str, Params]:
        """Compute the forward sensitivities ∂A/∂w at every sample.

        Args:
            params: The parameters, as a dict of arrays by name, from `model.init` or `fit.params`.
            trials: The `Trials` to run.
            seed: The seed of the noise: `run.seed` of the run to differentiate. The default is that of the model's
                latest `simulate`, or 0 before any.
            noise: If False, run without noise.
            threads: The maximum number of threads. The default is `DYNAMOLD_THREADS`, or else every available core. It
                does not affect the result.

        Returns:
            A dict of dicts, for every state variable, layer and output, and every trainable parameter. The entry
            `[group][parameter]` has shape `(trials, samples, units, *parameter_shape)`, and is NaN past the end of a
            trial.

        Raises:
            DeclarationError: If a trained parameter moves a jump that the gradient cannot see.
            DataError: If the parameters or trials do not match the model, or the result would not fit in memory.
            DivergenceError: If the run or a sensitivity is not finite.
            BuildError: If the kernel cannot be compiled.
        """
        options = Options(self._last_seed if seed is None else seed, noise, threads)
        return run_derivatives.sensitivities(self._executor, params, trials, options)

    def jacobian(self, params: Mapping[str, Any], trials: Trials, *, threads: int | None = None) -> np.ndarray:
        """Compute the Jacobian of the dynamics, ∂D/∂A, at each trial's first sample.

        `dm.frozen` has no effect on it. The row of a clamped unit is 0.

        Args:
            params: The parameters, as a dict of arrays by name, from `model.init` or `fit.params`.
            trials: The `Trials` whose starts, first data and first clamps give the points at which to differentiate.
            threads: The maximum number of threads. The default is `DYNAMOLD_THREADS`, or else every available core. It
                does not affect the result.

        Returns:
            An array of shape `(trials, n, n)`, over the n units of all state variables in the order of `variables`.

        Raises:
            DataError: If the parameters or trials do not match the model, or the network has delays.
            BuildError: If the kernel cannot be compiled.
        """
        if self._executor.system.delays:
            raise DataError(
                f"The velocity of {self.name!r} depends on its past through a delay, so one Jacobian does not "
                "describe it."
            )
        packed, bound = self._executor.load(params, trials, scoring=False)
        options = Options(0, False, threads)
        return run_derivatives.jacobians(self._executor, packed, bound, options, self._executor.true_slopes)

    def _fresh_seed(self, seed: int | None, noise: bool) -> int:
        if seed is not None:
            return seed
        # The system's entropy has no state for forked processes to share.
        return secrets.randbits(63) if self._executor.network.noisy and values.flag(noise, "noise") else 0

    def _evaluate(self, method: str | None, params: Any, trials: Trials, options: Options) -> tuple[float, Params]:
        """Compute the loss, and also its gradient unless `method` is None."""
        executor = self._executor
        packed, bound = executor.load(params, trials, scoring=True)
        has_targets(executor.network, trials)
        bound = with_priors(bound, method)
        if method == "equilibrium":
            result = at_equilibrium(executor, packed, bound, options)
        elif method:
            result = executor.perform(_GRADIENT, method, bound, options, packed)
        else:
            result = executor.perform(_SCORE, "adjoint", bound, options, packed, values_only=True)
        if not result.finite:
            of_prior = priors_of(bound.packing).failure(packed)
            raise of_prior or simulation.diagnose(executor, packed, bound, options, result.gradient)
        return result.scores[0][0], bound.packing.unpack_gradient(result.gradients[0]) if method else {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the declaration and settings, so that the kernels are rebuilt for the CPU that loads them."""
        return Model, (self._record, *self._recipe)

    def __repr__(self) -> str:
        steps = f"rtol {self._recipe.rtol:g}" if self._recipe.rtol else f"{self.substeps} substep(s)"
        return f"<Model {self.name!r}: {self.solver}, {steps}, {self.dtype}>"


def notebook() -> Any:
    """What a notebook shows. It must ask the object itself, so this is the one call from here up into the analyses."""
    return importlib.import_module("..analysis.reporting.notebook", __package__)


def require_model(model: object) -> Model:
    if not isinstance(model, Model):
        raise DataError(f"The model is {values.shown(model)}. Pass what net.compile() returns, or fit.model.")
    return model
