"""Typesets the composed formulas in textbook notation, as Unicode text and as LaTeX."""

from __future__ import annotations

import abc
import itertools
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import sympy as sp

from ...dsl.symbols import Frozen, Node, NotFinite, OverTime
from ..emit.printer import FUNCTION_NAMES
from ..ir.arrays import Ref, Role
from ..ir.functions import (
    Absolute,
    Choose,
    Exprel,
    ExprelSlope,
    Power,
    ReciprocalExprel,
    ReciprocalExprelSlope,
    written_out,
)
from .breaking import breadth, broken
from .composition import DELTA, Composer, Equation, Integrated, Kink, Summed, split_number
from .naming import Names

# Precedence levels. An OPEN piece, such as Σ or a fraction with a slash, needs brackets unless it ends a product.
SUM, OPEN, PRODUCT, POWER, ATOM = range(5)
Piece = tuple[str, int]
Scope = dict[Any, str]  # the letter of each index

_WHOLE_POWER = re.compile(r"(.*)\^\{(\d+)\}")
_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Step(Node):
    """1 above 0, 0 below it, and ½ at 0."""


class Notation(abc.ABC):
    """Decides the order of terms and where brackets go. A subclass supplies the symbols of its output format."""

    marks: ClassVar[dict[str, str]]

    def __init__(self, composer: Composer, names: Names) -> None:
        self.composer, self.names = composer, names

    def sides(self, equation: Equation) -> tuple[str, str]:
        scope = dict(zip(equation.left.indices, self.names.letters(), strict=False))
        return self.entry(equation.left, scope)[0], self.piece(_familiar(equation.right), scope)[0]

    def entry(self, ref: Ref, scope: Scope) -> Piece:
        if quotient := self.composer.quotients.get(ref.array):
            return self.partial(*(self.bound(side, scope, ATOM) for side in quotient.at(ref)))
        letters = [scope.get(index, str(index)) for index in ref.indices]
        if ref.array in self.composer.starts:
            return self.symbol(self.composer.starts[ref.array], letters) + "(0)", ATOM
        if ref.array in self.composer.rates:
            return self.rate(ref.array, letters)
        return self.delta(letters) if ref.array == DELTA else self.symbol(ref.array, letters), ATOM

    def bound(self, expr: sp.Basic, scope: Scope, binding: int) -> str:
        return self.held(self.piece(expr, scope), binding)

    def held(self, piece: Piece, binding: int) -> str:
        return piece[0] if piece[1] >= binding else self.bracketed(piece[0])

    def piece(self, expr: Any, scope: Scope) -> Piece:
        match expr:
            case Ref():
                return self.entry(expr, scope)
            case sp.Add() if split_number(expr)[0] in (1, -1):
                return self.terms(expr.args, scope), SUM
            case sp.Add() | sp.Mul() | sp.Number() | sp.Pow() | Power():
                negative, rest = self.product(expr, scope)
                return (self.marks["-"] + self.held(rest, OPEN), SUM) if negative else rest
            case sp.NumberSymbol():
                return (self.marks["pi"] if expr is sp.pi else self.number(expr)), ATOM
            case NotFinite():
                return self.marks.get(str(expr.value), "NaN"), ATOM
            case Integrated() if self.composer.discrete:
                return self.summation(["t"], self.bound(expr.args[0], scope, OPEN)), OPEN
            case Integrated():
                return self.marks["integral"] % self.bound(expr.args[0], scope, OPEN), OPEN
            case ExprelSlope() | ReciprocalExprelSlope():
                name = self.function("exprel" if isinstance(expr, ExprelSlope) else "(1/exprel)", int(expr.args[1]))
                return name + self.bracketed(self.argument(expr.args[0], scope)), ATOM
            case Summed():
                letters = []
                while isinstance(expr, Summed):
                    letters.append(next(self.names.letters(scope.values())))
                    expr, scope = expr.args[0], scope | {expr.args[1].name: letters[-1]}
                return self.summation(letters, self.bound(expr, scope, OPEN)), OPEN
            case Choose():
                cases = []
                while isinstance(expr, Choose):
                    cases.append((self.piece(expr.args[1], scope)[0], self.piece(expr.args[0], scope)[0]))
                    expr = expr.args[2]
                return self.cases(cases, self.piece(expr, scope)[0])
            case sp.Rel():
                return self.marks[expr.rel_op].join(self.piece(arg, scope)[0] for arg in expr.args), PRODUCT
            case sp.And() | sp.Or():
                return self.marks[type(expr).__name__].join(self.bound(a, scope, PRODUCT) for a in expr.args), SUM
            case sp.Not():
                return self.marks["Not"] + self.bound(expr.args[0], scope, ATOM), PRODUCT
            case sp.ITE():
                return self.piece(expr.to_nnf(simplify=False), scope)
            case Absolute():
                return self.absolute(self.piece(expr.args[0], scope)[0]), ATOM
        name = {Frozen: "frozen", OverTime: "over_time", Step: "step"}.get(type(expr)) or FUNCTION_NAMES[type(expr)]
        return self.function(name) + self.bracketed(", ".join(self.argument(a, scope) for a in expr.args)), ATOM

    def argument(self, expr: sp.Expr, scope: Scope) -> str:
        """A function's argument, in which −(v + 65)/18 looks so again after SymPy has multiplied it out."""
        shifted = expr.as_coeff_Add()[1]
        slope = shifted.as_coeff_Mul()[0]
        if expr.is_Add and slope.is_Rational and slope.q > 1 and abs(slope.p) == 1:
            return self.piece(sp.Mul(slope, expr / slope, evaluate=False), scope)[0]
        return self.piece(expr, scope)[0]

    def terms(self, terms: Sequence[sp.Expr], scope: Scope) -> str:
        signed = [self.product(term, scope) for term in sorted(terms, key=self._term_rank)]
        (negative, (first, _)), *rest = sorted(signed, key=lambda term: term[0])
        later = (f" {self.marks['-'] if minus else '+'} {self.held(piece, OPEN)}" for minus, piece in rest)
        return self.marks["-"] * negative + first + "".join(later)

    def product(self, expr: sp.Expr, scope: Scope) -> tuple[bool, Piece]:
        """Return whether the product is negative, and the product without its sign."""
        number, above, below = sp.S.One, [], []
        for factor in sorted(
            sp.Mul.make_args(expr), key=lambda factor: (self._factor_rank(factor), self._place(factor))
        ):
            if factor.is_Number:
                number *= factor
            elif factor.is_Add:
                content, rest = split_number(factor)
                number *= content
                above.append((self.terms(rest.args, scope), SUM))
            elif not isinstance(factor, sp.Pow | Power):
                above.append(self.piece(factor, scope))
            elif factor.args[1].is_Number and factor.args[1] < 0:
                below.append(self.power(factor.args[0], -factor.args[1], scope))
            else:
                above.append(self.power(factor.args[0], factor.args[1], scope))
        top, bottom = (abs(number.p), number.q) if number.is_Rational else (abs(number), 1)
        if (digits := self.number(top)) != "1":
            above.insert(0, (digits, PRODUCT if " " in digits else ATOM))
        if bottom != 1:
            below.insert(0, (self.number(bottom), ATOM))
        return bool(number < 0), self.fraction(above, below) if below else self.joined(above)

    def joined(self, factors: Sequence[Piece]) -> Piece:
        if len(factors) <= 1:
            return factors[0] if factors else ("1", ATOM)
        texts = [*(self.held(factor, PRODUCT) for factor in factors[:-1]), self.held(factors[-1], OPEN)]
        joints = [self.times(*pair) for pair in itertools.pairwise(texts)]
        return texts[0] + "".join(map(operator.add, joints, texts[1:])), OPEN if factors[-1][1] == OPEN else PRODUCT

    def power(self, base: sp.Expr, exponent: sp.Expr, scope: Scope) -> Piece:
        if exponent == 1:
            return self.piece(base, scope)
        if exponent.is_Number and float(exponent) == 0.5:
            return self.root(self.piece(base, scope)), POWER
        return self.raised(self.bound(base, scope, ATOM), self.piece(exponent, scope)), POWER

    def number(self, value: Any) -> str:
        return str(value) if isinstance(value, int) and value < 10**12 else f"{float(sp.N(value)):.12g}"

    def _place(self, factor: Any) -> int:
        """Factors of one kind come in the order of their declaration."""
        base = factor.args[0] if isinstance(factor, sp.Pow | Power) else factor
        return self.names.places.get(base.array, 0) if isinstance(base, Ref) else len(self.names.places)

    def _factor_rank(self, factor: Any) -> int:
        if isinstance(factor, Ref):
            if factor.array == DELTA or self.composer.arrays[factor.array].role is Role.MASK:
                return 0 if factor.array == DELTA else 1
            if factor.array in self.composer.added:
                return 1
            if factor.array in self.composer.quotients:
                return 3
            return 2 if self.composer.arrays[factor.array].role is Role.PARAMETER else 4
        if isinstance(factor, sp.Pow | Power):
            return max(4, self._factor_rank(factor.args[0]))
        return {sp.Add: 6, Summed: 7, Choose: 8}.get(type(factor), 5)

    def _term_rank(self, term: sp.Expr) -> tuple[bool, bool, bool]:
        """Return a sort key that puts summations first, and lone parameters and numbers last."""
        factors = sp.Mul.make_args(term)
        return term.is_Number, self._factor_rank(term) == 2, not any(isinstance(f, Summed) for f in factors)

    @abc.abstractmethod
    def symbol(self, array: str, letters: list[str]) -> str: ...
    @abc.abstractmethod
    def rate(self, array: str, letters: list[str]) -> Piece: ...
    @abc.abstractmethod
    def times(self, one: str, other: str) -> str: ...
    @abc.abstractmethod
    def delta(self, letters: list[str]) -> str: ...
    @abc.abstractmethod
    def partial(self, of: str, by: str) -> Piece: ...
    @abc.abstractmethod
    def bracketed(self, text: str) -> str: ...
    @abc.abstractmethod
    def absolute(self, text: str) -> str: ...
    @abc.abstractmethod
    def function(self, name: str, primes: int = 0) -> str: ...
    @abc.abstractmethod
    def summation(self, letters: list[str], body: str) -> str: ...
    @abc.abstractmethod
    def cases(self, cases: list[tuple[str, str]], otherwise: str) -> Piece: ...
    @abc.abstractmethod
    def fraction(self, above: list[Piece], below: list[Piece]) -> Piece: ...
    @abc.abstractmethod
    def root(self, piece: Piece) -> str: ...
    @abc.abstractmethod
    def raised(self, base: str, exponent: Piece) -> str: ...


def _familiar(expr: sp.Expr) -> sp.Expr:
    expr = expr.replace(Kink, lambda z, a, b: a * Step(z) + b * Step(-z))
    return written_out(expr).replace(ReciprocalExprel, lambda z: 1 / Exprel(z))


def _subscript(letters: list[str]) -> str:
    return ("" if all(letter.isalpha() for letter in letters) else ",").join(letters)


class Text(Notation):
    marks: ClassVar[dict[str, str]] = {
        **{"-": "−", "pi": "π", "And": " and ", "Or": " or ", "Not": "not "},
        **{"<": " < ", "<=": " ≤ ", ">": " > ", ">=": " ≥ ", "==": " = ", "!=": " ≠ "},
        **{"inf": "∞", "integral": "∫ %s dt"},
    }

    def symbol(self, array: str, letters: list[str]) -> str:
        return self.names.of[array] + (f"[{','.join(letters)}]" if letters else "")

    def rate(self, array: str, letters: list[str]) -> Piece:
        state = self.symbol(self.composer.rates[array], letters)
        return (f"Δ{state}", ATOM) if self.composer.discrete else (f"d{state}/dt", OPEN)

    def times(self, one: str, other: str) -> str:
        return "·"

    def delta(self, letters: list[str]) -> str:
        return f"δ_{_subscript(letters)}"

    def partial(self, of: str, by: str) -> Piece:
        return f"∂{of}/∂{by}", OPEN

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def absolute(self, text: str) -> str:
        return f"|{text}|"

    def function(self, name: str, primes: int = 0) -> str:
        return name + "′" * primes

    def summation(self, letters: list[str], body: str) -> str:
        return f"Σ_{_subscript(letters)} {body}"

    def cases(self, cases: list[tuple[str, str]], otherwise: str) -> Piece:
        return "{" + "".join(f"{value} if {holds}; " for value, holds in cases) + otherwise + " otherwise}", ATOM

    def joined(self, factors: Sequence[Piece]) -> Piece:
        if len(factors) > 1 and factors[-1][1] == OPEN and re.fullmatch(r"∂.*|d\S+/dt", factors[-1][0]):
            factors = [*factors[:-1], (self.bracketed(factors[-1][0]), ATOM)]
        return super().joined(factors)

    def fraction(self, above: list[Piece], below: list[Piece]) -> Piece:
        if above and above[-1][0].startswith("Σ_"):
            share = self.fraction(above[:-1], below)
            return self.joined([("½", ATOM) if share[0] == "1/2" else share, above[-1]])
        return f"{self.held(self.joined(above), PRODUCT)}/{self.held(self.joined(below), POWER)}", OPEN

    def root(self, piece: Piece) -> str:
        return f"√({piece[0]})"

    def raised(self, base: str, exponent: Piece) -> str:
        whole = exponent[0].isascii() and exponent[0].isdigit()
        return base + exponent[0].translate(_RAISED) if whole else f"{base}^{self.held(exponent, ATOM)}"


class Latex(Notation):
    marks: ClassVar[dict[str, str]] = {
        **{"-": "-", "pi": r"\pi", "And": r" \land ", "Or": r" \lor ", "Not": r"\lnot "},
        **{"<": " < ", "<=": r" \le ", ">": " > ", ">=": r" \ge ", "==": " = ", "!=": r" \ne "},
        **{"inf": r"\infty", "integral": r"\int %s \,\mathrm{d}t"},
    }

    def __init__(self, composer: Composer, names: Names, chosen: Mapping[str, str], width: float) -> None:
        """What cannot be broken across lines, such as a fraction, is kept within `width` letters."""
        super().__init__(composer, names)
        self._symbols, self._chosen, self._width = names.latex(chosen), chosen, width

    def symbol(self, array: str, letters: list[str], form: str = "%s") -> str:
        body, owner = self._symbols[array]
        below = ",".join(filter(None, (owner, _subscript(letters))))
        return f"{form % body}_{{{below}}}" if below else form % body

    def rate(self, array: str, letters: list[str]) -> Piece:
        if array in self._chosen:
            return self.symbol(array, letters), ATOM
        return self.symbol(
            self.composer.rates[array], letters, r"\Delta %s" if self.composer.discrete else r"\dot{%s}"
        ), ATOM

    def times(self, one: str, other: str) -> str:
        """Two words in a row would read as one name."""
        return r" \cdot " if re.fullmatch(r"\\mathrm\{[^{}]*\}", one) and other.startswith(r"\mathrm") else r" \, "

    def delta(self, letters: list[str]) -> str:
        return rf"\delta_{{{_subscript(letters)}}}"

    def partial(self, of: str, by: str) -> Piece:
        return rf"\frac{{\partial {of}}}{{\partial {by}}}", PRODUCT

    def bracketed(self, text: str) -> str:
        return rf"\left({text}\right)"

    def absolute(self, text: str) -> str:
        return rf"\left|{text}\right|"

    def function(self, name: str, primes: int = 0) -> str:
        return r"\mathrm{" + name.replace("_", r"\_") + "}" + "'" * primes + r"\!"

    def summation(self, letters: list[str], body: str) -> str:
        return rf"\sum_{{{_subscript(letters)}}} {body}"

    def cases(self, cases: list[tuple[str, str]], otherwise: str) -> Piece:
        pairs = [*((value, rf"\text{{if }} {holds}") for value, holds in cases), (otherwise, r"\text{otherwise}")]
        rows = [" & ".join(pair) for pair in pairs]
        room = self._width - 5 - max(breadth(holds) for _, holds in pairs)
        if room > self._width / 2:
            rows = [r" \\ ".join(broken(value, room)) + f" & {holds}" for value, holds in pairs]
        elif any(breadth(value) > room for value, _ in pairs):  # each condition goes below its value
            parts = (part for value, holds in pairs for part in (value, rf"\quad\quad {holds}"))
            rows = [row for part in parts for row in broken(part, self._width - 3)]
        return r"\begin{cases} " + r" \\ ".join(rows) + r" \end{cases}", OPEN

    def fraction(self, above: list[Piece], below: list[Piece]) -> Piece:
        # Sums, cases and partials keep their full height beside the fraction.
        if breadth(self.joined(below)[0]) > self._width:  # its widest factor moves out
            widest = max(below, key=lambda piece: breadth(piece[0]))
            if rest := [piece for piece in below if piece is not widest]:
                return self.joined([self.fraction(above, rest), self.fraction([], [widest])])
            found = _WHOLE_POWER.fullmatch(widest[0]) if widest[1] == POWER else None
            base, power = found.groups() if found else (self.held(widest, ATOM), "1")
            return self.joined([*above, (f"{base}^{{-{power}}}", POWER)])
        tall = [piece for piece in above if re.search(r"\\(sum|begin|frac)", piece[0])]
        flat = [piece for piece in above if piece not in tall]
        while flat and breadth(self.joined(flat)[0]) > self._width:
            tall.insert(0, flat.pop())
        return self.joined([(rf"\frac{{{self.joined(flat)[0]}}}{{{self.joined(below)[0]}}}", PRODUCT), *tall])

    def root(self, piece: Piece) -> str:
        if breadth(piece[0]) > self._width:
            return self.raised(self.bracketed(piece[0]), ("1/2", ATOM))
        return rf"\sqrt{{{piece[0]}}}"

    def raised(self, base: str, exponent: Piece) -> str:
        return f"{base}^{{{exponent[0]}}}"

    def number(self, value: Any) -> str:
        text = super().number(value)
        if re.search(r"\.\d*[1-9]\d{7}", text):  # a quotient such as 9/28, which nobody typed
            text = f"{float(text):.6g}"
        digits, _, exponent = text.partition("e")
        return rf"{digits} \times 10^{{{int(exponent)}}}" if exponent else digits
