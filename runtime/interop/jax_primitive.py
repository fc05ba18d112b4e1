"""A layer's run and its adjoint as one JAX primitive, which compiles to a call of the driver from XLA."""

from __future__ import annotations

import functools
import itertools
from pathlib import Path
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from ...dsl.exceptions import DynamoldError
from ..build import cache, toolchain
from .exchange import Exchange
from .layer import Key, PreparedLayer

ffi: Any = jax.ffi if hasattr(jax, "ffi") else jax.extend.ffi  # type: ignore[attr-defined, unused-ignore]

# It takes the seed's words and the layer's arrays, and gives the results in `names`. If gradients are `wanted`, it also
# takes the cotangents of `names`, and gives those gradients.
run = Primitive("dynamold")
run.multiple_results = True


def _exchange(layer: PreparedLayer, names: tuple[str, ...], wanted: tuple[Key, ...] | None) -> Exchange:
    return layer.forward(names) if wanted is None else layer.backward(names, wanted)


@run.def_abstract_eval
def _shapes(*_: Any, layer: PreparedLayer, names: tuple[str, ...], wanted: tuple[Key, ...] | None) -> list[Any]:
    forms = [layer.results[name] for name in names] if wanted is None else [layer.forms[key] for key in wanted]
    return [jax.core.ShapedArray(form.shape, form.dtype) for form in forms]


def _on_host(*arguments: Any, **how: Any) -> list[np.ndarray]:
    arrays = [np.asarray(x) for x in arguments]
    how["layer"].warn_of(arrays[1:], how["wanted"])
    return _exchange(**how)(arrays)[0]


def _through_python(*arguments: Any, **how: Any) -> Any:
    """A program for a GPU reaches the CPU by a callback."""
    return jax.pure_callback(functools.partial(_on_host, **how), _shapes(**how), *arguments)


@functools.cache
def _target() -> str:
    source = Path(__file__).with_name("xla_handler.pyx").read_text(encoding="utf-8")
    headers = Path(ffi.include_dir(), "xla", "ffi", "api")
    (library,) = cache.load(toolchain.find(), cache.Compilation(source, ("-O1",), (headers,)))
    ffi.register_ffi_target("dynamold", ffi.pycapsule(library.handle), platform="cpu")
    return "dynamold"


def _through_xla(context: Any, *operands: Any, **how: Any) -> Any:
    exchange = _exchange(**how)
    context.module_context.add_keepalive(exchange)
    addresses = {"call": np.uint64(exchange.call.address), "perform": np.uint64(exchange.call.libraries.perform)}
    return ffi.ffi_lowering(_target())(context, *operands, **addresses)


def _one_by_one(arguments: Any, axes: Any, **how: Any) -> tuple[Any, Any]:
    mapped = {n: jnp.moveaxis(arguments[n], axis, 0) for n, axis in enumerate(axes) if axis is not None}
    results = jax.lax.map(lambda own: run.bind(*(own.get(n, x) for n, x in enumerate(arguments)), **how), mapped)
    return results, [0] * len(results)


def _without_unused(used: list[bool], equation: Any) -> tuple[list[bool], Any]:
    """Spare the driver the writing of results that the program never reads."""
    if not any(used):
        return [False] * len(equation.invars), None
    which = "names" if equation.params["wanted"] is None else "wanted"
    kept = {which: tuple(itertools.compress(equation.params[which], used))}
    results = list(itertools.compress(equation.outvars, used))
    return [True] * len(equation.invars), equation.replace(outvars=results, params=equation.params | kept)


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise DynamoldError(
        "dm.as_jax gives first derivatives in reverse mode, and this asks for a second derivative. "
        "Take finite differences of jax.grad instead."
    )


run.def_impl(lambda *arguments, **how: [jnp.asarray(x) for x in _on_host(*arguments, **how)])
mlir.register_lowering(run, mlir.lower_fun(_through_python, multiple_results=True))
mlir.register_lowering(run, _through_xla, platform="cpu")
batching.primitive_batchers[run] = _one_by_one
partial_eval.dce_rules[run] = _without_unused
ad.primitive_jvps[run] = _refuse
