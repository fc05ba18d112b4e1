"""Names for the values that the user did not name. Each says what it holds, as in `k_times_volume` or `exp_of_v`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import sympy as sp

from .arrays import Ref, Side, refs
from .functions import Times
from .system import System

_LONGEST = 40  # letters, above which a name gives only the kind of value and where it belongs
_SIDES = {Side.VALUE: "", Side.ADJOINT: "bar_", Side.TANGENT: "dot_"}
_POWERS = {-1: "inverse_of", 2: "square_of", 3: "cube_of"}
_KINDS = {
    **{"add": "sum", "mul": "product", "times": "product", "pow": "power", "exponential": "exp", "choose": "choice"},
    **{"given": "term", "absolute": "abs", "larger": "max", "smaller": "min", "rectified": "relu", "whole": "term"},
}


def word(system: System, ref: Ref) -> str:
    """The entry's array as one word: `h` for h.a, and `out_h` for h.out."""
    array = system.arrays[ref.array]
    owner, _, part = array.label.partition("#")[0].partition(".")
    own = owner if part in ("", "a") else f"{part}_{owner}"
    return _SIDES[ref.side] + (own if own.isidentifier() and own[0] != "_" else array.name)


def spelled(
    system: System, expr: sp.Basic, kind: str = "", within: Ref | None = None, reads: Iterable[Ref] = ()
) -> str:
    """A name for `expr`, or for a `kind` of value that is made from it, such as its sum.

    It reads the formula aloud if that is short. Otherwise it says which array's formula it is `within`, or what it
    `reads`. It always has a joining word, so it is never a keyword.
    """
    aloud = _aloud(system, expr, 2)
    if aloud and (kind or expr.args) and len(name := f"{kind}_of_{aloud}" if kind else aloud) <= _LONGEST:
        return name
    kind = kind or _kind(expr)
    if within is not None and not system.arrays[within.array].is_unnamed:
        return f"{kind}_in_{word(system, within)}"
    # An adjoint or a tangent says most about the value.
    ranks = {word(system, ref): ref.side is Side.VALUE for ref in reads or refs(expr)}
    words = sorted(ranks, key=lambda own: (ranks[own], len(own), own))[:2] or ["numbers"]
    return f"{kind}_from_{'_and_'.join(words) if len(''.join(words)) < _LONGEST // 2 else words[0][:_LONGEST]}"


def _kind(expr: sp.Basic) -> str:
    if not isinstance(expr, sp.Expr):
        return "test"
    name = re.sub("(?<=.)(?=[A-Z])", "_", type(expr).__name__).lower()
    return "inverse" if expr.is_Pow and expr.args[1].is_negative else _KINDS.get(name, name)


def _aloud(system: System, expr: Any, depth: int) -> str | None:
    """The formula in words, or None if it is too deep, or has numbers that the words would hide."""
    if isinstance(expr, sp.Symbol):
        return word(system, expr) if isinstance(expr, Ref) else expr.name
    if expr.is_Number:
        whole = 0 <= expr < 1e6 and float(expr).is_integer()
        return {0: "zero", 1: "one"}.get(int(expr), str(int(expr))) if whole else None
    if not depth or not 0 < len(expr.args) <= 3:
        return None
    args = list(expr.args)
    if expr.is_Add:
        args.sort(key=lambda arg: (arg.could_extract_minus_sign(), arg.is_Number))
        parts = [("minus", -arg) if arg.could_extract_minus_sign() else ("plus", arg) for arg in args]
    elif expr.is_Mul and args[0].is_Number:
        parts = [("minus" if args[0] == -1 else "multiple_of", sp.Mul(*args[1:]))]
        depth += 1
    elif expr.is_Mul or isinstance(expr, Times):
        below = [arg for arg in args if arg.is_Pow and arg.exp == -1]
        parts = [("times", arg) for arg in args if arg not in below] + [("over", arg.base) for arg in below]
    elif expr.is_Pow and expr.exp in _POWERS:
        parts = [(_POWERS[expr.exp], expr.base)]
    elif isinstance(expr, sp.Rel):
        relation = {"<": "below", ">": "above", "=": "equals", "!": "differs_from"}[expr.rel_op[0]]
        parts = [("where", args[0]), (relation + "_or_at" * (expr.rel_op in ("<=", ">=")), args[1])]
    elif len(args) == 1:
        parts = [(f"{_kind(expr)}_of", args[0])]
    else:
        return None
    words = [_aloud(system, arg, depth - 1) for _, arg in parts]
    if not all(words):
        return None
    text = "_".join(f"{joint}_{own}" for (joint, _), own in zip(parts, words, strict=True))
    return re.sub("^over_", "one_over_", re.sub(r"^(plus|times)_(?!\d)", "", text))
