"""A model as a JAX function: a call of the kernel, with the kernel's adjoint as its reverse rule."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ...dsl import values
from ...dsl.exceptions import DataError
from ..data.rows import LabelledParams, Labels
from ..data.trials import Trials
from ..execution.executor import Options, checked_seed
from ..execution.inputs import require_trials
from ..model import Model
from .exchange import ArrayType
from .jax_primitive import run
from .layer import PreparedLayer, arguments, bounds, layer_for, row_labels, symmetrised

# JAX would take a subclass of dict for a single array.
jax.tree_util.register_pytree_node(
    LabelledParams, lambda params: ((dict(params),), None), lambda _, inner: LabelledParams(inner[0])
)


@dataclass(frozen=True, eq=False)
class JaxLayer:
    """A model as a JAX function, as returned by `dm.as_jax`. Its constructor is private.

    Attributes:
        model: The `Model` that it runs.
    """

    model: Model
    _labels: dict[str, Labels]
    _threads: int | None
    _memory: float | None

    def __call__(
        self,
        params: Mapping[str, Any],
        trials: Trials,
        data: Mapping[str, Any] | None = None,
        start: Mapping[str, Any] | None = None,
        *,
        seed: Any = 0,
        noise: bool = True,
    ) -> dict[str, jax.Array]:
        """Run the model. The result is differentiable with respect to `params`, `data` and `start`.

        Args:
            params: The parameters, as a dict of arrays by name.
            trials: The `Trials` to run. They are not traced.
            data: Arrays by name that replace the trials' own data.
            start: Arrays by state variable that replace the trials' own starts.
            seed: The seed of the noise: a whole number or a JAX key, which may be traced.
            noise: If False, run without noise.

        Returns:
            The groups' activations and the outputs by name, each of shape `(trials, samples, units)`. They are 0 past
            the end of a trial, and NaN from where it fails.

        Raises:
            DataError: If the arrays or trials do not match the model.
        """
        given = arguments(params=params, data=data, start=start)
        labels, options = self._labels | row_labels(params), Options(0, noise, self._threads, self._memory)
        _require_labels(self.model, require_trials(trials), labels)
        arrays = {key: _array(value, f"{key[0]}[{key[1]!r}]") for key, value in given.items()}
        arrays |= arguments(params=symmetrised(self.model, {name: arrays["params", name] for name in params}))
        forms = {key: ArrayType(x.shape, x.dtype == np.float64) for key, x in arrays.items()}
        is_double = jax.dtypes.canonicalize_dtype(self.model.dtype) == np.float64
        layer = layer_for(self.model, trials, forms, labels, is_double, options)
        return _differentiable(layer, _seed_words(seed), list(arrays.values()))

    def project(self, params: Mapping[str, Any]) -> dict[str, jax.Array]:
        """Clip parameters to their bounds and signs, and restore declared symmetry. Call it after each update.

        Args:
            params: The parameters, as a dict of arrays by name.

        Returns:
            A new dict of JAX arrays.

        Raises:
            DataError: If `params` is not a dict of real arrays.
        """
        arrays = {name: _array(value, f"params[{name!r}]") for (_, name), value in arguments(params=params).items()}
        result = symmetrised(self.model, arrays)
        for name, ends in bounds(self.model).items():
            if name in result:
                result[name] = jnp.clip(result[name], *(jnp.asarray(end, result[name].dtype) for end in ends))
        return LabelledParams(result) if isinstance(params, LabelledParams) else result


def _require_labels(model: Model, trials: Trials, labels: Mapping[str, Labels]) -> None:
    parameters = model._executor.network.parameters
    known = {parameters[name].by for name in labels if name in parameters}
    for by, rows in trials._rows.items():
        if rows.labels and by not in known and any(parameter.by == by for parameter in parameters.values()):
            raise DataError(
                f"The trials name each {by}, but JAX's arrays have no labels to match them with. "
                "Use dm.as_jax(model, labels=params), with params from model.init(seed, trials) or a fit."
            )


def _array(value: Any, what: str) -> jax.Array:
    array = value if isinstance(value, jax.Array) else jnp.asarray(values.real_array(value, what))
    if jnp.iscomplexobj(array):
        raise DataError(f"{what} is {array.dtype}. Use real numbers.")
    return array if array.dtype in (np.float32, np.float64) else array.astype(float)


def _seed_words(seed: Any) -> jax.Array:
    """Split the seed into its low and high 32 bits, since JAX may have no wider integers."""
    if not isinstance(seed, jax.Array):
        return jnp.asarray(np.array(divmod(checked_seed(seed), 2**32)[::-1], np.uint32))
    if seed.shape == () and jnp.issubdtype(seed.dtype, jnp.integer):
        words = jnp.stack([seed >> 16 >> 16, seed]).astype(np.uint32)
    elif (seed.shape, seed.dtype) == ((2,), np.uint32) or (
        seed.shape == () and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)
    ):
        words = jax.random.bits(seed, (2,), np.uint32)
    else:
        raise DataError(f"seed is {seed.dtype} of shape {seed.shape}. Use one whole number or one JAX key.")
    return words[::-1] & np.array([2**32 - 1, 2**31 - 1], np.uint32)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(layer: PreparedLayer, words: Any, arrays: Any) -> dict[str, jax.Array]:
    results = run.bind(words, *arrays, layer=layer, names=tuple(layer.results), wanted=None)
    return dict(zip(layer.results, results, strict=True))


def _forward(layer: PreparedLayer, words: Any, arrays: Any) -> Any:
    plain = [jnp.asarray(x.value, form.dtype) for x, form in zip(arrays, layer.forms.values(), strict=True)]
    # Which arrays are differentiated must stay static during tracing, so it is encoded in the structure of a pytree.
    marks = [() if array.perturbed else None for array in arrays]
    return _differentiable.fun(layer, words.value, plain), (words.value, plain, marks)


def _backward(layer: PreparedLayer, kept: Any, cotangents: Any) -> Any:
    words, arrays, marks = kept
    wanted = tuple(key for key, mark in zip(layer.forms, marks, strict=True) if mark is not None)
    used = {
        name: jnp.asarray(x, layer.results[name].dtype)
        for name, x in cotangents.items()
        if not isinstance(x, SymbolicZero)
    }
    slopes = run.bind(words, *arrays, *used.values(), layer=layer, names=tuple(used), wanted=wanted)
    return None, [dict(zip(wanted, slopes, strict=True)).get(key) for key in layer.forms]


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)
