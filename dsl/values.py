"""Checks of the plain values that users pass: names, counts, numbers and arrays."""

from __future__ import annotations

import difflib
import math
import numbers
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import limits
from .exceptions import DataError, DeclarationError, DynamoldError

Failure = type[DynamoldError]
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


def shown(value: object) -> str:
    """Return an abbreviated repr of `value` for an error message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    brief = reprlib.Repr()
    brief.maxstring = brief.maxother = 80
    return brief.repr(value)


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def suggestion(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def identifier(name: object, what: str) -> str:
    if not (isinstance(name, str) and name.isidentifier() and len(name) <= limits.ID_LENGTH):
        raise DeclarationError(
            f"The name of {what} is {shown(name)}. Use up to {limits.ID_LENGTH:,} letters, digits and "
            "underscores, starting with a letter."
        )
    return str(name)


def one_of(value: Any, options: Iterable[str], what: str, failure: Failure = DataError) -> str:
    options = list(options)
    if not isinstance(value, str) or value not in options:
        raise failure(f"{what} is {shown(value)}. Use one of {listed(options)}.")
    return value


def flag(value: object, what: str, failure: Failure = DataError) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise failure(f"{what} is {shown(value)}. Use True or False.")
    return bool(value)


def whole(value: Any, what: str, least: int = 1, most: int = 2**62, failure: Failure = DataError) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        wanted = f"of {least} or more" if most >= 2**62 else f"from {least} to {most:,}"
        raise failure(f"{what} is {shown(value)}. Use a whole number {wanted}.")
    return int(value)


def number(
    value: Any,
    what: str,
    *,
    above: float = -math.inf,
    least: float = -math.inf,
    below: float = math.inf,
    failure: Failure = DataError,
) -> float:
    """Return `value` as a float, after checking that it is finite and within the given range."""
    try:
        plain = float(value) if isinstance(value, (float, numbers.Real)) and not isinstance(value, bool) else math.nan
    except OverflowError:
        plain = math.nan
    if not (above < plain < below and plain >= least):
        ranges = {"above": above, "at least": least, "below": below}
        wanted = " and".join(f" {word} {bound:g}" for word, bound in ranges.items() if math.isfinite(bound))
        raise failure(f"{what} is {shown(value)}. Use a finite number{wanted}.")
    return plain


def real_array(value: object, what: str, failure: Failure = DataError) -> np.ndarray:
    """Return `value` as a float32 or float64 array. It may share memory with `value`, so never write to it."""
    if type(value) is np.ndarray and value.dtype in _FLOATS:
        return value
    try:
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(float), np.nan)
        array = np.asarray(value)
        if array.dtype.kind in "biufO" and value is not None:
            return array if array.dtype in _FLOATS else array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise failure(f"{what} is {shown(value)}. Use an array of real numbers whose rows are equally long.")


def frozen_copy(array: np.ndarray) -> np.ndarray:
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy
