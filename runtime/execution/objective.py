"""The loss as a function of one vector."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ..arguments import listed
from ..inference.priors import with_priors
from .calls import taken
from .executor import Executor, Options
from .inputs import BoundTrials
from .interface import Task, fill
from .packing import Params


class Objective:
    """The loss as a function of one vector, as returned by `model.objective`. Its constructor is private.

    The vector has the trained values in the order of their declaration, as logarithms where `scale="log"`. A run that
    fails gives an infinite loss and a gradient of NaN. Objectives can be shared between threads, and pickled.

    Attributes:
        x0: The vector of the parameters that the objective was made with.
    """

    def __init__(self, model: Any, params: Any, bound: BoundTrials, fixed: tuple[str, ...], options: Options) -> None:
        self._executor: Executor = model._executor
        self._model, self._bound, self._fixed, self._options = model, with_priors(bound), fixed, options
        self._packing = packing = bound.packing
        self._packed = packing.first_values([params], fixed)[0]
        self._places = packing.declared_order(fixed)
        self._logarithms = packing.logarithmic()[self._places]
        self._idle = lru_cache(8)(lambda *_: list[_Workspace]())
        self.x0 = self._scaled(self._packed)

    def __call__(self, x: Any) -> Any:
        """Compute the loss.

        Args:
            x: One vector, or a matrix with one in each row. Rows share SIMD lanes and threads.

        Returns:
            A number, or an array with one for each row.

        Raises:
            DataError: If `x` has the wrong shape.
        """
        return self._evaluate(x, False)[0]

    def value_and_grad(self, x: Any) -> tuple[Any, np.ndarray]:
        """Compute the loss and its gradient with respect to `x`.

        Args:
            x: One vector, or a matrix with one in each row.

        Returns:
            The pair `(loss, gradient)`. The gradient has the shape of `x`.

        Raises:
            DataError: If `x` has the wrong shape.
            DeclarationError: If a trained parameter moves a jump that the gradient cannot see.
        """
        return self._evaluate(x, True)

    @cached_property
    def names(self) -> list[str]:
        """The name of each entry, such as "k", "w[0,1]" or "dose[Ann]"."""
        entries = self._packing.entries()
        return [entries[place].label for place in self._places.tolist()]

    @cached_property
    def bounds(self) -> np.ndarray:
        """A row `(lower, upper)` for each entry, on the scale of the vector. It is infinite where there is no bound."""
        return np.stack([self._scaled(end) for end in self._packing.ranges], axis=1)

    def params(self, x: Any) -> Params:
        """Convert a vector to a dict of all the parameters, in the units of their declaration.

        Args:
            x: One vector.

        Returns:
            A dict of arrays by name, as from `model.init`.

        Raises:
            DataError: If `x` has the wrong shape.
        """
        x, packed = self._checked(x, 1), self._packed.copy()
        with np.errstate(over="ignore"):
            own = np.where(self._logarithms, np.exp(x), x)
            inside = (self.bounds[:, 0] <= x) & (x <= self.bounds[:, 1])  # exp(log(bound)) may round to just outside
            packed[self._places] = np.where(inside, np.clip(own, *self._packing.ranges[:, self._places]), own)
        return self._packing.unpack(packed)

    def vector(self, params: Mapping[str, Any]) -> np.ndarray:
        """Convert parameters to a vector.

        Args:
            params: A dict of arrays by name. Those that it lacks are the objective's own.

        Returns:
            A vector of float64.

        Raises:
            DataError: If the parameters do not match the model, or are outside their bounds.
        """
        whole = {**self._packing.unpack(self._packed), **params} if isinstance(params, Mapping) else params
        return self._scaled(self._packing.first_values([whole], self._fixed)[0])

    def c_entry(self) -> CEntry:
        """Prepare `value_and_grad` for a caller in C. docs/guides/interop.md gives the signature.

        Returns:
            An object with the addresses `function` and `context`, which are valid for as long as it lives.

        Raises:
            DeclarationError: If a trained parameter moves a jump that the gradient cannot see.
        """
        call = _Workspace(self, True, 1).call
        return CEntry(call.libraries.perform, call.address, call)

    def _evaluate(self, x: Any, differentiating: bool) -> tuple[Any, np.ndarray]:
        if type(x) is not np.ndarray or x.shape != self.x0.shape or x.dtype.kind != "f":
            x = self._checked(x, 2)
        key = differentiating, len(x) if x.ndim > 1 else 1
        own = taken(idle := self._idle(*key)) or _Workspace(self, *key)
        own.x[...] = x
        own.call.perform(own.buffers)
        found = (own.losses.item(), own.slopes[0].copy()) if x.ndim == 1 else (own.losses.copy(), own.slopes.copy())
        idle.append(own)
        return found

    def _checked(self, x: Any, most_axes: int) -> np.ndarray:
        array, size = values.real_array(x, "x"), len(self._places)
        if not 1 <= array.ndim <= most_axes or array.shape[-1] != size or (array.ndim > 1 and not len(array)):
            rows = f", or (rows, {size})" * (most_axes > 1)
            raise DataError(f"x has shape {array.shape}. It needs ({size},), as x0 has{rows}.")
        return array.astype(float)

    def _scaled(self, packed: np.ndarray) -> np.ndarray:
        x = packed[self._places].astype(float)
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(x, 0), out=x, where=self._logarithms)

    def __reduce__(self) -> tuple[Any, ...]:
        params = self._packing.unpack(self._packed)
        return _rebuilt, (self._model, self._bound.trials, params, self._fixed, self._options)

    def __repr__(self) -> str:
        return f"<Objective of {self._model.name!r}: {len(self._places)} value(s)>"


@dataclass(frozen=True)
class CEntry:
    """An objective for a caller in C, as returned by `c_entry`. Its constructor is private.

    Attributes:
        function: The address of `int64_t function(void *context, void **buffers)`.
        context: The address to pass as its first argument.
    """

    function: int
    context: int
    _call: Any = field(repr=False)


class _Workspace:
    """A prepared call of an objective, and its three buffers."""

    def __init__(self, of: Objective, differentiating: bool, rows: int) -> None:
        of._executor.require_error(for_gradient=differentiating)
        task = Task.GRADIENT if differentiating else Task.SCORE
        self.call = of._executor.prepared(task, "adjoint", of._bound, of._options, rows)
        self.call.states[:] = of._packed
        fill(self.call.struct, places=of._places, logarithms=of._logarithms, entries=len(of._places))
        self.x, self.losses = np.zeros((rows, len(of._places))), np.zeros(rows)
        self.slopes = np.zeros((rows, len(of._places) * differentiating))
        self.buffers = (ctypes.c_void_p * 3)(*(array.ctypes.data for array in (self.x, self.losses, self.slopes)))


def _rebuilt(model: Any, trials: Any, params: Params, fixed: tuple[str, ...], options: Options) -> Objective:
    return Objective(model, params, model._executor.load(params, trials, scoring=True)[1], fixed, options)


def fixed_parameters(network: Description, only: Any, fixed: Any) -> tuple[str, ...]:
    """List the trainable parameters that `only=` or `fixed=` excludes. A connection's name means all its factors."""
    if only is None and fixed is None:
        return ()
    if only is not None and fixed is not None:
        raise DataError("only= and fixed= are both given. Name either the parameters to train or those to leave alone.")
    what, given = ("fixed", fixed) if only is None else ("only", only)
    parts = {name: [name] for name in network.parameters}
    parts |= {name: [own.name for own in each.weights] for name, each in network.structures.items() if each.weights}
    named = set()
    for name in [given] if isinstance(given, str) else listed(given, what, "a list of parameters' names"):
        if not isinstance(name, str) or name not in parts:
            raise DataError(
                f"{what}= names {values.shown(name)}, which is not a parameter. The parameters are "
                f"{values.listed(network.parameters)}.{values.suggestion(name, parts)}"
            )
        named.update(parts[name])
    trainable = [name for name, parameter in network.parameters.items() if parameter.trainable]
    if what == "only" and (constant := sorted(named.difference(trainable))):
        raise DataError(f"only= names {values.listed(constant)}, declared with trainable=False. Declare it trainable.")
    held = tuple(name for name in trainable if (name in named) == (what == "fixed"))
    if len(held) == len(trainable):
        raise DataError(f"{what}= leaves nothing to train. The trainable parameters are {values.listed(trainable)}.")
    return held
