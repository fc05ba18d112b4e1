"""Chooses the printed symbols of arrays and indices, so that no two share a symbol."""

from __future__ import annotations

import collections
import itertools
import re
import unicodedata
from collections.abc import Container, Iterator, Mapping

from ..ir.arrays import Array, Role
from ..ir.system import ELAPSED, INTERVAL, SWITCH_TIME, TIME
from .composition import Composer

GREEK = {
    (str.title if letter.isupper() else str.lower)(unicodedata.name(letter).split()[-1].replace("MD", "MBD")): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_NUMBERED = re.compile(r"([^\W\d_]+)_?([0-9]+)")
_COMMANDS = {letter: rf"\{word}" for word, letter in GREEK.items()}
_FUNCTION_NAMES = {"exp", "log", "sqrt", "sin", "cos", "tan", "tanh"}  # log with a subscript would read as a logarithm
_ESCAPES = {
    **{mark: rf"\{mark}" for mark in "_&%$#{}"},
    **{"\\": r"\backslash", "^": r"\wedge", "~": r"\sim", "<": "<", ">": ">", "|": "|"},
}


class Names:
    def __init__(self, composer: Composer) -> None:
        system, self._composer = composer.system, composer
        self._ours = {TIME: "t", ELAPSED: "elapsed", INTERVAL: "interval", system.error: "E"}
        self._ours |= {array: f"clamped_{name}" for name, array in system.clamps.items()}
        self._ours |= {system.data[name]: f"last_{name}" for name in system.ahead}
        self._groups = {array: name for name, array in system.activations.items()}
        if "E" in self._groups.values():
            self._ours[system.error] = "error"
        self.places = {name: place for place, name in enumerate(composer.arrays)}
        self.of: dict[str, str] = {}
        self.changed: list[Array] = []  # the user's arrays whose own name was taken

        internal = {SWITCH_TIME, system.loss, system.speed, *system.sums, *system.sums.values(), *composer.quotients}
        shown = (array for array in composer.arrays.values() if array.role is not Role.CLOCK or array.name == INTERVAL)
        wanted = {array.name: self._wanted(array) for array in shown if array.name not in internal}
        self._spelled = set(wanted.values())
        self._taken = {"π", "Σ"}
        for name in sorted(wanted, key=self._rank):
            self._take(composer.arrays[name], wanted[name])
        for name, quotient in composer.quotients.items():
            self._take(composer.arrays[name], f"∂{self.of[quotient.of.array]}/∂{self.of[quotient.by.array]}")
        self._parts = {part for name in self.of.values() for part in name.split("_")}

    def _rank(self, name: str) -> int:
        """Who keeps a name that two arrays want: time, then a group, then the notation, and then a parameter."""
        if name in (TIME, ELAPSED, INTERVAL) or name in self._groups:
            return int(name in self._groups)
        return 2 if name in self._ours or "." in self._composer.arrays[name].label else 3

    def _wanted(self, array: Array) -> str:
        owner, _, part = array.label.partition("#")[0].partition(".")
        return self._ours.get(array.name) or self._groups.get(array.name) or (f"{part}_{owner}" if part else owner)

    def _take(self, array: Array, name: str) -> None:
        head, joint, tail = name.partition("_")
        greek = GREEK.get(head, head) + joint + tail if tail or not joint else name
        kind = {Role.PARAMETER: "param", Role.DATA: "data", Role.STATE: "state"}.get(array.role)
        choices = itertools.chain(
            [name] if greek in self._spelled else [greek] if array.name in self._composer.added else [greek, name],
            [f"{name}_{kind}"] if kind else [],
            (f"{greek}_{number}" for number in itertools.count(2)),
        )
        # An indexed δ would be mistaken for the Kronecker delta.
        chosen = next(c for c in choices if c not in self._taken and not (c == "δ" and array.shape))
        self._taken.add(chosen)
        self.of[array.name] = chosen
        if kind and chosen not in (greek, name):
            self.changed.append(array)

    def letters(self, used: Container[str] = ()) -> Iterator[str]:
        """Yield the index letters that are not part of any name, and not in `used`."""
        numbered = (f"i{number}" for number in itertools.count(1))
        return (c for c in itertools.chain("ijklmnpqrs", numbered) if c not in self._parts and c not in used)

    def latex(self, chosen: Mapping[str, str]) -> dict[str, tuple[str, str]]:
        """Each array's body and subscript in LaTeX. `chosen` has the user's own symbols for some arrays."""
        system, arrays = self._composer.system, self._composer.arrays
        names = {array: name for array, name in self.of.items() if array not in self._composer.quotients}
        # k1 is set as k₁, unless that could be taken for a unit of k, or for k_1.
        numbered = {array: match.groups() for array, name in names.items() if (match := _NUMBERED.fullmatch(name))}
        stems = {array: (GREEK.get(head, head), digits) for array, (head, digits) in numbered.items()}
        indexed = {name for array, name in names.items() if arrays[array].shape}
        counts = collections.Counter(stems.values())
        found = {array: _split(name, arrays[array].is_unnamed) for array, name in names.items()}
        for array, (head, digits) in stems.items():
            if len(head) == 1 and head not in indexed and counts[head, digits] == 1:
                found[array] = _word(head), digits
        found |= {array: _subscripted(symbol) for array, symbol in chosen.items()}
        # What belongs to a group or a parameter is marked with that one's symbol.
        owners = system.parameters | system.data | system.activations
        for array, name in names.items():
            head, _, tail = name.partition("_")
            if array in chosen or not (owner := owners.get(tail)):
                continue
            if head == "predicted" and array in system.readouts.values():
                body, below = found[owner]
                found[array] = (r"\hat{%s}" if len(body) == 1 else r"\widehat{%s}") % body, below
            elif owner in chosen or len(names[owner]) == 1:
                found[array] = _word(head), "{}_{{{}}}".format(*found[owner]).removesuffix("_{}")
        return found


def is_formula(latex: str) -> bool:
    """Whether the text can stand in a row of equations without ending that row or the group around it."""
    bare = re.sub(r"\\[{}$%&#]", "x", latex.replace("\\\\", "&")).strip()
    depths = list(itertools.accumulate((mark == "{") - (mark == "}") for mark in bare))
    return latex.isprintable() and not re.search(r"^$|[$%&#]|\\$", bare) and min(depths) >= 0 == depths[-1]


def _subscripted(symbol: str) -> tuple[str, str]:
    """Split the user's LaTeX, so that a dot goes over its body, and an index joins its subscript."""
    if match := re.fullmatch(r"(\\?\w+?(?:\{[^{}]*\})?)_(?:([^\W_]|\\[a-zA-Z]+)|\{((?:[^{}]|\{[^{}]*\})*)\})", symbol):
        return match[1], match[2] or match[3]
    return f"{{{symbol}}}" if re.search(r"[_^' +-]|\\(left|right)", symbol) else symbol, ""


def _split(name: str, in_words: bool) -> tuple[str, str]:
    head, _, tail = name.partition("_")
    if not head or head in _FUNCTION_NAMES or not tail[:1].isalpha():
        head, tail = name, ""
    return _word(head), _upright(tail).replace(r"\_", r"\," if in_words else r"\_")


def _word(word: str) -> str:
    return word if len(word) == 1 and word.isascii() and word != "_" else _upright(word)


def _upright(word: str) -> str:
    parts = []
    for run in re.findall(rf"[A-Za-z0-9_]+|[{''.join(_COMMANDS)}]|[^A-Za-z0-9_{''.join(_COMMANDS)}]+", word):
        font = "mathrm" if run.isascii() else "text"
        parts.append(_COMMANDS.get(run) or "\\" + font + "{" + run.replace("_", r"\_") + "}")
    return "".join(parts)


def latex_prose(text: str) -> str:
    """Convert a sentence to LaTeX, with its special characters as math symbols between the runs of text."""
    symbols = _ESCAPES | _COMMANDS | {"∂": r"\partial", "ᵀ": r"{}^{\top}", "×": r"\times", "−": "-"}
    parts = []
    for is_symbol, marks in itertools.groupby(text, symbols.__contains__):
        run = "".join(marks)
        parts.append("".join(f"{{{symbols[mark]}}}" for mark in run) if is_symbol else rf"\text{{{run}}}")
    return "".join(parts)
