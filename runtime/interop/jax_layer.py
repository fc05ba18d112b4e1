"""A model as a JAX function: a callback to the kernel, with the kernel's adjoint as its reverse rule."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ...dsl import values
from ...dsl.exceptions import DataError, DynamoldError
from ..data.rows import LabelledParams, Labels
from ..data.trials import Trials
from ..execution.executor import checked_seed
from ..model import Model
from .layer import Layer, arguments, bounds, row_labels, symmetrised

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
            The activations by group, each of shape `(trials, samples, units)`, and 0 past the end of a trial.

        Raises:
            DataError: If the arrays or trials do not match the model.
            DivergenceError: If the run is not finite. Under `jax.jit`, JAX raises its own error with the same message.
        """
        given = arguments(params=params, data=data, start=start)
        layer = Layer(
            self.model, trials, tuple(given), self._labels | row_labels(params), noise, self._threads, self._memory
        )
        _require_labels(layer)
        arrays = [_array(value, f"{kind}[{name!r}]") for (kind, name), value in given.items()]
        dtype = jax.dtypes.canonicalize_dtype(self.model.dtype)
        shapes = layer.shapes([array.shape for array in arrays])
        results = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}
        return _differentiable(layer, results)(arrays, _seed_words(seed))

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


def _require_labels(layer: Layer) -> None:
    parameters = layer.model._executor.network.parameters
    known = {parameters[name].by for name in layer.labels if name in parameters}
    for by, rows in layer.trials._rows.items():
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
    """Split the seed into its high and low 32 bits, since JAX may have no wider integers."""
    if not isinstance(seed, jax.Array):
        return jnp.asarray(np.array(divmod(checked_seed(seed), 2**32), np.uint32))
    if seed.shape == () and jnp.issubdtype(seed.dtype, jnp.integer):
        words = jnp.stack([seed >> 16 >> 16, seed]).astype(np.uint32)
    elif (seed.shape, seed.dtype) == ((2,), np.uint32) or (
        seed.shape == () and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)
    ):
        words = jax.random.bits(seed, (2,), np.uint32)
    else:
        raise DataError(f"seed is {seed.dtype} of shape {seed.shape}. Use one whole number or one JAX key.")
    return words.at[0].set(words[0] % np.uint32(2**31))


def _differentiable(layer: Layer, results: dict[str, jax.ShapeDtypeStruct]) -> Callable[..., Any]:
    def seed_of(words: np.ndarray) -> int:
        return int(words[0]) << 32 | int(words[1])

    def run(arrays: Any, words: Any) -> Any:
        return _on_host(lambda arrays, words: layer.forward(arrays, seed_of(words)), results, arrays, words)

    def forward(arrays: Any, words: Any) -> Any:
        plain = [array.value for array in arrays]
        # Which arrays are differentiated must stay static during tracing, so it is encoded in the structure of a
        # pytree.
        wanted = [() if array.perturbed else None for array in arrays]
        return run(plain, words.value), (plain, words.value, wanted)

    def backward(kept: Any, cotangents: Any) -> Any:
        arrays, words, marks = kept
        wanted = [mark is not None for mark in marks]
        used = {name: cotangent for name, cotangent in cotangents.items() if not isinstance(cotangent, SymbolicZero)}
        like = [
            jax.ShapeDtypeStruct(x.shape, x.dtype) if want else None for x, want in zip(arrays, wanted, strict=True)
        ]

        def pull(arrays: Any, words: Any, used: Any) -> Any:
            return layer.backward(arrays, seed_of(words), used, wanted)

        return _on_host(pull, like, arrays, words, used), None

    function = jax.custom_vjp(run)
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function


def _on_host(function: Callable[..., Any], results: Any, *arguments: Any) -> Any:
    """Call a function of NumPy arrays from JAX. The call cannot be differentiated."""

    def with_numpy(*arguments: Any) -> Any:
        found = function(*jax.tree.map(np.asarray, arguments))
        return jax.tree.map(lambda array, like: np.asarray(array, like.dtype), found, results)

    @jax.custom_jvp
    def call(*arguments: Any) -> Any:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
            return _callback(with_numpy, results, arguments)
        # A callback would turn our errors into JAX's own.
        return jax.tree.map(jnp.asarray, with_numpy(*arguments))

    @call.defjvp
    def refuse(*_: Any) -> NoReturn:
        raise DynamoldError(
            "dm.as_jax gives first derivatives in reverse mode, and this asks for a second derivative. "
            "Take finite differences of jax.grad instead."
        )

    return call(*arguments)


def _callback(function: Callable[..., Any], results: Any, arguments: Any) -> Any:
    """Pass arrays as 32-bit words. JAX's threads do not see `with jax.enable_x64()`, and would round float64."""

    def encoded(array: Any) -> jax.Array:
        return jax.lax.bitcast_convert_type(array, np.uint32)

    given = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    wanted = jax.tree.map(lambda like: jax.eval_shape(encoded, like), results)

    def reinterpreted(array: Any, like: Any) -> np.ndarray:
        return np.asarray(array).ravel().view(like.dtype).reshape(like.shape)

    def on_words(words: Any) -> Any:
        return jax.tree.map(reinterpreted, function(*jax.tree.map(reinterpreted, words, given)), wanted)

    found = jax.pure_callback(on_words, wanted, jax.tree.map(encoded, arguments), vmap_method="sequential")
    return jax.tree.map(lambda words, like: jax.lax.bitcast_convert_type(words, like.dtype), found, results)
