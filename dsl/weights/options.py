"""Checks the options of `net.connect`, and turns them into a structure with its parameters."""

from __future__ import annotations

import dataclasses
import math
import sys
from typing import Any

import numpy as np

from .. import limits, parameters, values
from ..exceptions import DeclarationError
from ..parameters import Parameter
from .balance import Balance
from .structure import Structure


def own_weights(
    name: str,
    shape: tuple[int, ...],
    mask: Any,
    symmetric: Any,
    sign: Any,
    rank: Any,
    tie: Any,
    trainable: Any,
    init: Any,
    prior: Any,
) -> Structure:
    if _is_sparse(init):
        mask, init = _from_sparse_init(name, shape, init, mask, rank, tie)
    sparse = _is_sparse(mask)
    if (count := mask.nnz if sparse else math.prod(shape)) > limits.WEIGHTS:
        raise DeclarationError(
            f"{name!r} would have {count:,} weights, and the limit is {limits.WEIGHTS:,}. "
            "Use smaller groups, or a SciPy sparse mask."
        )
    structure = Structure(
        shape,
        mask=None if mask is None or sparse else _dense_mask(name, shape, mask),
        entries=_sparse_mask(name, shape, mask) if sparse else None,
        symmetric=values.flag(symmetric, f"symmetric= of {name!r}", DeclarationError),
    )
    if tie is not None:
        structure = _tied(name, structure, tie)
    if sign is not None:
        structure = dataclasses.replace(structure, sign=_checked_sign(name, structure, sign))
    mirror = _check_symmetry(name, structure) if structure.symmetric else None
    if rank is None:
        return dataclasses.replace(structure, weights=(_whole(name, structure, init, trainable, mirror, prior),))
    if prior is not None:
        raise DeclarationError(f"{name!r} has rank=, so its weights are not independent, as prior= needs. Drop one.")
    if len(shape) != 2 or sparse or tie is not None:
        kind = "is sigma-pi" if len(shape) != 2 else "has a sparse mask" if sparse else "has tie="
        raise DeclarationError(f"{name!r} {kind}, and rank= needs a full, untied matrix. Drop rank=.")
    structure = dataclasses.replace(
        structure, rank=values.whole(rank, f"rank= of {name!r}", 1, min(shape), DeclarationError)
    )
    return dataclasses.replace(structure, weights=_factors(name, structure, init, trainable))


def shared_weights(name: str, shape: tuple[int, ...], source: str, theirs: Structure, transposed: bool) -> Structure:
    mask, entries = theirs.mask, theirs.entries
    if (theirs.shape[::-1] if transposed else theirs.shape) != shape:
        hint = f" Use {source}{'' if transposed else '.T'}." * (theirs.shape[:: 1 if transposed else -1] == shape)
        raise DeclarationError(
            f"{name!r} needs weights of shape {shape}, target first, and {source!r} has {theirs.shape}"
            f"{' before it is transposed' * transposed}.{hint or ' Connect groups of those sizes.'}"
        )
    if transposed and mask is not None:
        mask = values.frozen_copy(mask.T)
    if transposed and entries is not None:
        entries = _row_major(entries[::-1])
    return Structure(shape, mask, entries, shared=theirs.shared or source, transposed=transposed != theirs.transposed)


def _is_sparse(array: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(array)


def _from_sparse_init(name: str, shape: tuple[int, ...], init: Any, mask: Any, rank: Any, tie: Any) -> tuple[Any, Any]:
    """Return the mask and the initial weights. Without a mask, the entries other than 0 are the connections."""
    if init.shape != shape or len(shape) != 2 or rank is not None or tie is not None:
        raise DeclarationError(
            f"The sparse init= of {name!r} has shape {init.shape}. It needs a matrix of shape {shape}, target first, "
            "and no rank= or tie=."
        )
    if mask is not None and not _is_sparse(mask):
        return mask, init.toarray()
    mask = init.tocsr(copy=True) != 0 if mask is None else mask
    return mask, _at_entries(init, _sparse_mask(name, shape, mask))


def _at_entries(matrix: Any, entries: tuple[np.ndarray, ...]) -> np.ndarray:
    matrix = matrix.tocsr(copy=True) if _is_sparse(matrix) else matrix
    return np.asarray(matrix[entries]).ravel() if len(entries[0]) else np.zeros(0)


def like_weights(structure: Structure, value: Any, what: str) -> Any:
    """Convert a whole matrix, sparse or dense, to the structure's `value_shape`. Anything else is left as it is."""
    if _is_sparse(value) and (value.shape != structure.shape or value.ndim != 2):
        raise DeclarationError(f"{what} is sparse, with shape {value.shape}. Use an array of shape {structure.shape}.")
    if structure.entries is not None and getattr(value, "shape", None) == structure.shape:
        return _at_entries(value, structure.entries)
    return value.toarray() if _is_sparse(value) else value


def _dense_mask(name: str, shape: tuple[int, ...], mask: Any) -> np.ndarray:
    array = values.real_array(mask, f"The mask of {name!r}", DeclarationError)
    if array.shape != shape or not ((array == 0) | (array == 1)).all():
        raise DeclarationError(
            f"The mask of {name!r} has shape {array.shape}. It needs shape {shape}, "
            "target first, and only the values 0 and 1."
        )
    return values.frozen_copy(array != 0)


def _sparse_mask(name: str, shape: tuple[int, ...], mask: Any) -> tuple[np.ndarray, ...]:
    listed = mask.tocoo(copy=True)
    listed.sum_duplicates()
    data = values.real_array(listed.data, f"The mask of {name!r}", DeclarationError)
    # SciPy adds up an entry that was given twice, so any count means a connection.
    if listed.shape != shape or not (np.isfinite(data) & (data >= 0) & (data == np.round(data))).all():
        raise DeclarationError(
            f"The sparse mask of {name!r} has shape {listed.shape}. It needs shape {shape}, target first, and only the "
            "values 0 and 1. For a matrix of weights, pass it as init=."
        )
    return _row_major(tuple(units[data != 0] for units in listed.coords))


def _row_major(entries: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    order = np.lexsort(entries[::-1])
    return tuple(values.frozen_copy(units[order].astype(np.int64)) for units in entries)


def _tied(name: str, structure: Structure, tie: Any) -> Structure:
    array, least = values.real_array(tie, f"tie= of {name!r}", DeclarationError), 0 if structure.sparse else -1
    if array.shape != structure.value_shape:
        raise DeclarationError(
            f"tie= of {name!r} has shape {array.shape}. It needs the weights' shape, {structure.value_shape}."
        )
    if (wrong := ~((array >= least) & (array < array.size) & (array == np.round(array)))).any():
        raise DeclarationError(
            f"tie= of {name!r} contains {array[wrong][0]:g}. Use integers from 0 to {array.size - 1:,}"
            + (", and omit absent connections from the sparse mask." if least == 0 else ", with −1 for no connection.")
        )
    if structure.symmetric:
        raise DeclarationError(
            f"{name!r} has both tie= and symmetric=. Give entries (i, j) and (j, i) the same number in tie=, and drop "
            "symmetric=."
        )
    index = np.where(True if structure.mask is None else structure.mask, array, -1).astype(np.int64)
    if not (index >= 0).any():
        raise DeclarationError(f"tie= of {name!r} leaves no connection. Give at least one entry a number of 0 or more.")
    mask = values.frozen_copy(index >= 0) if (index < 0).any() else None
    return dataclasses.replace(structure, mask=mask, tie=values.frozen_copy(index))


def _checked_sign(name: str, structure: Structure, sign: Any) -> np.ndarray:
    array = values.real_array(sign, f"sign= of {name!r}", DeclarationError)
    shapes = ((), structure.shape[1:], structure.value_shape)
    if array.shape not in shapes or not np.isin(array, (-1, 0, 1)).all():
        raise DeclarationError(
            f"sign= of {name!r} has shape {array.shape}. Use +1, −1 or 0 (unconstrained): a single value, one per "
            f"source {shapes[1]}, or one per connection {shapes[2]}."
        )
    return values.frozen_copy(array.astype(np.float64))


def _signs(name: str, structure: Structure) -> np.ndarray | None:
    """Return the signs in a form that broadcasts to the parameter's shape."""
    sign = structure.sign
    if sign is None or not sign.ndim:
        return sign
    if structure.entries is not None and sign.shape == structure.shape[1:]:
        sign = sign[structure.entries[1:]]
    if structure.tie is None:
        return sign
    used = structure.tie >= 0
    index, each = structure.tie[used], np.broadcast_to(sign, used.shape)[used]
    tied = np.zeros(index.max() + 1)
    tied[index] = each
    if (tied[index] != each).any():
        raise DeclarationError(
            f"{name!r} ties weights to which sign= gives different signs. Tie only weights of the same sign."
        )
    return tied


def _check_symmetry(name: str, structure: Structure) -> np.ndarray | None:
    """Check that the structure can be symmetric. For a sparse mask, return the index of each entry's transpose."""
    shape, mask, sign, mirror = structure.shape, structure.mask, structure.sign, None
    if len(shape) != 2 or shape[0] != shape[1]:
        raise DeclarationError(
            f"{name!r} has shape {shape}, and only a square matrix can be symmetric. "
            "Connect a group to itself, or drop symmetric=True."
        )
    if structure.entries is not None:
        targets, sources = structure.entries
        mirror = np.lexsort((targets, sources))
        if (sources[mirror] != targets).any() or (targets[mirror] != sources).any():
            raise DeclarationError(f"{name!r} is symmetric but its mask is not. Use mask + mask.T.")
    elif mask is not None and (mask != mask.T).any():
        raise DeclarationError(f"{name!r} is symmetric but its mask is not. Use mask & mask.T.")
    if sign is not None:
        if mirror is not None:
            signs = np.broadcast_to(np.asarray(_signs(name, structure)), mirror.shape)
        else:
            plain = mask is None and sign.ndim < 2  # avoids building the full matrix
            signs = np.unique(sign)[None] if plain else sign * (True if mask is None else mask)
        if (signs != (signs.T if mirror is None else signs[mirror])).any():
            raise DeclarationError(
                f"{name!r} is symmetric, but sign= gives some w[i, j] and w[j, i] different signs. "
                "Mask the connections between units of unlike sign, or drop symmetric=True."
            )
    return mirror


def _whole(
    name: str, structure: Structure, init: Any, trainable: Any, mirror: np.ndarray | None, prior: Any
) -> Parameter:
    default = parameters.default_init(structure.count / structure.shape[0])
    init, tie = default if init is None else init, structure.tie
    balance = _balance(structure, "whole", init, default)
    if balance and (structure.sparse or tie is not None):
        balance = Balance(
            "listed", entries=structure.entries if tie is None else None, mirror=mirror, matrix=structure.matrix
        )
    settings = {"symmetric": structure.symmetric, "mirror": mirror, "sign": _signs(name, structure), "balance": balance}
    shape, mask = (structure.value_shape, structure.mask) if tie is None else ((int(tie.max()) + 1,), None)
    return parameters.declare(name, shape, init, trainable, owner=name, mask=mask, prior=prior, **settings)


def _balance(structure: Structure, part: str, init: Any, default: parameters.Uniform) -> Balance | None:
    """Return the balancing for the default init, which is recognised by value because a record saves only its range."""
    if structure.sign is not None and structure.sign.any() and isinstance(init, parameters.Uniform) and init == default:
        return Balance(part, structure.mask, structure.symmetric)
    return None


def _factors(name: str, structure: Structure, init: Any, trainable: Any) -> tuple[Parameter, ...]:
    """Declare the factors of w = left · rightᵀ, or of w = left · diag(scale) · leftᵀ if it is symmetric."""
    shape, sign, symmetric, rank = structure.shape, structure.sign, structure.symmetric, structure.rank or 0
    if sign is not None and (symmetric or sign.ndim == 2):
        raise DeclarationError(
            f"{name!r} has rank=, and a low-rank matrix supports only one sign per source, without symmetry. Drop one "
            "of rank=, sign= and symmetric=, or give one sign per source."
        )
    if sign is not None:
        sign = np.broadcast_to(sign, shape[1:])[:, None]
    left = (f"{name}.left", (shape[0], rank), None if sign is None else np.array(1.0))
    right = (f"{name}.right", (shape[1], rank), sign)
    factors = (left, (f"{name}.scale", (rank,), None) if symmetric else right)
    defaults = tuple(map(parameters.default_init, (shape[1], 1) if symmetric else (rank, shape[1])))
    if init is None:
        init = defaults
    elif isinstance(init, parameters.Distribution):
        init = (init, init)
    if not isinstance(init, tuple) or len(init) != 2:
        raise DeclarationError(
            f"{name!r} is stored as the factors {factors[0][0]!r} {factors[0][1]} and {factors[1][0]!r} "
            f"{factors[1][1]}. Give init= a distribution, or a tuple with an init for each."
        )
    balances = [_balance(structure, *each) for each in zip(("left", "right"), init, defaults, strict=True)]
    return tuple(
        parameters.declare(factor, own_shape, first, trainable, owner=name, sign=signs, balance=balance)
        for (factor, own_shape, signs), first, balance in zip(factors, init, balances, strict=True)
    )
