"""Composes the terms' partials by the chain rule, in index notation. Nothing is differentiated here."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from ...dsl.description import Description
from ...dsl.expressions import nodes
from ...dsl.symbols import Frozen, Node, OverTime
from ..autodiff.chain_rule import active_arrays
from ..autodiff.partials import partials
from ..ir.arrays import Array, Axis, Index, Loops, Ref, Role, refs
from ..ir.functions import Choose, Formula, Given, Times, exact
from ..ir.program import Term
from ..lowering.algebra import degrees
from ..lowering.network import lower

DELTA = "δ"  # the name of the array that stands for the Kronecker delta
ROWS, AXES = ("row", "row2", "row3"), ("first", "second", "third")  # the indices of ∂result[rows]/∂source[axes]

# A partial with more symbols than this gets a name before the chain rule carries it further.
LONG = 8
SHORT = 3  # a value that nobody named is written out if it has no more symbols than this

# For each axis of a source, the index that a Kronecker delta equates it with, or the axis's own index if there is none.
Ties = tuple[Index, ...]


class Summed(Node):
    """Summed(body, index, size): a sum over `index`, a Symbol whose name appears in the indices of the body."""


class Kink(Formula):
    """Kink(z, a, b): the slope of a maximum or minimum, which is a for z > 0, b for z < 0, and their mean at 0."""

    def written(self) -> sp.Expr:
        z, a, b = self.args
        return Choose(sp.Gt(z, 0, evaluate=False), a, Choose(sp.Lt(z, 0, evaluate=False), b, (a + b) / 2))


class Integrated(Node):
    """Integrated(body): the integral over a trial, or for a discrete network the sum over its steps."""


@dataclass(frozen=True)
class Equation:
    left: Ref
    right: sp.Expr


@dataclass(frozen=True)
class Quotient:
    """The meaning of an array that stores a partial derivative: its entry at `indices` is ∂of/∂by."""

    indices: tuple[Index, ...]
    of: Ref
    by: Ref

    def at(self, ref: Ref) -> tuple[Ref, Ref]:
        actual = dict(zip(self.indices, ref.indices, strict=True))
        return self.of.renamed(actual), self.by.renamed(actual)


@dataclass
class Sweep:
    """The partials of one result with respect to each source, and to the intermediate arrays that were given a name."""

    by_source: dict[str, Equation] = field(default_factory=dict)
    steps: list[Equation] = field(default_factory=list)


class Composer:
    """Builds a network's equations and partials as complete formulas, with explicit sums and Kronecker deltas."""

    def __init__(self, network: Description) -> None:
        self.system = system = lower(network, priors=True)
        # Show dm.over_time as a function of its argument, and hide the running sums that compute it.
        for mean, sample in system.means.items():
            term = system.definitions[mean][0]
            system.definitions[mean] = [Term(term.result, Ref(sample, term.result.indices), term.loops, term.mask)]
        trained = (name for name, array in system.arrays.items() if array.trainable)
        sources = [
            *trained,
            *system.states,
            *(d.past for d in system.delays),
            *(e.fired for e in system.events.values()),
            *system.routes,
        ]
        self._active = active_arrays(system, system.program(system.definitions), sources)
        self._position = {name: position for position, name in enumerate(system.definitions)}
        self.arrays = dict(system.arrays)
        self.quotients = {
            name: Quotient(self.whole(name).indices, Ref(array.derivative[0]), self.whole(array.derivative[1]))
            for name, array in system.arrays.items()
            if array.derivative
        }
        self.discrete, self.added = network.discrete, set[str]()
        self.rates = {d: system.activations[name] for name, d in system.velocities.items()}  # and what each is that of
        self.starts = {start: system.activations[name] for name, start in system.starts.items()}
        self._stops = set(self.rates)
        self._logarithms = {
            name: terms[0]
            for name, terms in system.definitions.items()
            if isinstance(terms[0].expr, sp.log) and len(terms) == 1 and not terms[0].summed
        }

    def add(self, label: str, axes: Iterable[Axis] = (), terms: Iterable[Term] = ()) -> Ref:
        """Add an array that is only for display. If it is the sum of some terms, it can be swept."""
        array = self.system.add(label, label, Role.SUPPLIED, axes)
        self.arrays[array.name] = array
        self.added.add(array.name)
        if own := [Term(array.ref, term.expr, term.loops, term.mask) for term in terms]:
            self.system.definitions[array.name], self._position[array.name] = own, len(self._position)
        return self.whole(array.name)

    def is_short(self, array: str) -> bool:
        """Whether nobody named the array, and its formula is about as easy to read as a name."""
        if not self.arrays[array].is_unnamed:
            return False
        read = leaves(self.system.definitions[array][0].expr.replace(Given, lambda value, *_: value))
        return len(read) <= SHORT and not any(self.arrays[ref.array].is_unnamed for ref in read)

    def whole(self, array: str) -> Ref:
        return Ref(array, AXES[: len(self.arrays[array].shape)])

    def needed(self, results: Iterable[str | None]) -> list[str]:
        """Return the definitions that these arrays depend on, in order, including the scalar of each dm.grad."""
        names = self.system.needed(results)
        while scalars := {self.quotients[name].of.array for name in names if name in self.quotients} - set(names):
            names = self.system.needed([*names, *scalars])
        return names

    def definition(self, name: str) -> Equation:
        left, parts = self.whole(name), []
        for term in self.system.definitions[name]:
            pairs = list(zip(term.result.indices, left.indices, strict=True))
            fixed = [delta(own, index) for index, own in pairs if isinstance(index, int)]
            known = {index: own for index, own in pairs if not isinstance(index, int)}
            parts.append(sp.Mul(*fixed, _summed(self._plain(term, term.expr), known, term.loops)))
        return Equation(left, OverTime(*parts) if name in self.system.means else sp.Add(*parts))

    def sweep(self, result: str) -> Sweep:
        """Apply the chain rule backwards from `result`. It stops at velocities, so that ∂E/∂A holds D fixed.

        A result that was added for display is differentiated through them.
        """
        row: Ties = ROWS[: len(self.arrays[result].shape)]
        of, sweep = Ref(result, row), Sweep()
        stops = set() if result in self.added else self._stops - {result}
        waiting: dict[str, dict[Ties, list[sp.Expr]]] = {result: {row: [sp.S.One]}}
        while waiting:
            array = max(waiting, key=lambda name: self._position.get(name, -1))
            slopes = {ties: slope for ties, parts in waiting.pop(array).items() if (slope := _gathered(parts)) != 0}
            if not slopes:
                continue
            if array not in self.system.definitions or array in stops:
                sweep.by_source[array] = self.named(of, self.whole(array), _untied(slopes))
                continue
            if array in self.system.means:  # every sample's error reads the mean
                slopes = {ties: slope if slope.is_number else OverTime(slope) for ties, slope in slopes.items()}
            if is_long(slopes.values()) and not self.is_short(array):
                ties, slope = next(iter(slopes.items()))
                if len(slopes) > 1:
                    ties, slope = self.whole(array).indices, _untied(slopes)
                sweep.steps.append(self.named(of, Ref(array, ties), slope))
                slopes = {ties: sweep.steps[-1].left}
            for term in self.system.definitions[array]:
                for (ref, partial), (ties, slope) in itertools.product(
                    partials(self.system, term, self._active).items(), slopes.items()
                ):
                    parts = sp.Add.make_args(self._plain(term, partial, frozen=False))
                    partial = _gathered([self._by_its_name(term, part) for part in parts])
                    ties, slope = _carried(term, ref, partial, ties, slope)
                    waiting.setdefault(ref.array, {}).setdefault(ties, []).append(slope)
        return sweep

    def _by_its_name(self, term: Term, slope: sp.Expr) -> sp.Expr:
        """Where a product is a factor of its own slope, as x/y is of −x/y², write its name."""
        array = self.arrays[term.result.array]
        alone = len(self.system.definitions[array.name]) == 1 and not term.summed
        if not (alone and term.expr.is_Mul) or array.is_unnamed or array.name in self._stops:
            return slope
        own, theirs = (expr.as_coeff_Mul() for expr in (self._plain(term, term.expr, frozen=False), slope))
        factors, powers = degrees(own[1]), degrees(theirs[1])
        if not factors or not all(powers.get(base, 0) / power >= 1 for base, power in factors.items()):
            return slope
        rest = (base ** (power - factors.get(base, 0)) for base, power in powers.items())
        return sp.Mul(exact(theirs[0] / own[0]), term.result, *rest)

    def named(self, of: Ref, by: Ref, slope: sp.Expr) -> Equation:
        name, above, below = f"∂{len(self.arrays)}", self.arrays[of.array], self.arrays[by.array]
        axes = zip(of.indices + by.indices, above.axes + below.axes, strict=True)
        free: dict[Index, Axis] = {index: axis for index, axis in axes if not isinstance(index, int)}
        self.arrays[name] = Array(name, f"∂{above.label}/∂{below.label}", Role.VALUE, tuple(free.values()))
        self.quotients[name] = Quotient(tuple(free), of, by)
        return Equation(Ref(name, free), slope)

    def _plain(self, term: Term, expr: sp.Expr, frozen: bool = True) -> sp.Expr:
        """Return a term's value or partial with its mask as a factor, and without the kernel's guards against NaN."""

        def plain(node: Any) -> Any:
            match node:
                case sp.Float() if abs(node) < 1e15 and float(node).is_integer():
                    return sp.Integer(int(node))
                case Given() if node.args[1].array in self.system.clamps.values():
                    return node.args[1]
                case Given():
                    return plain(node.args[0])
                case Frozen() if not frozen:
                    return plain(node.args[0])
                case sp.exp() if isinstance(log := -node.args[0], Ref) and log.array in self._logarithms:
                    own = self._logarithms[log.array]  # a density divides by its spread in this way
                    return 1 / renamed(plain(own.expr.args[0]), dict(zip(own.result.indices, log.indices, strict=True)))
                case Choose(args=(sp.Gt(args=(x, y)), a, Choose(args=(other, b, tie)))) if (
                    other in (sp.Lt(x, y, evaluate=False), sp.Gt(y, x, evaluate=False)) and tie == (a + b) / 2
                ):
                    return Kink(plain(x - y), plain(a), plain(b))
                case sp.Mul() | Times():
                    return sp.Mul(*(part for factor in node.args for part in split_number(plain(factor))))
            return node.func(*map(plain, node.args)) if node.args else node

        return sp.Mul(plain(expr), term.mask or 1)


def delta(one: Index, other: Index) -> sp.Expr:
    if one == other or (isinstance(one, int) and isinstance(other, int)):
        return sp.Integer(one == other)
    return Ref(DELTA, (one, other))


def leaves(expr: sp.Basic) -> list[Ref]:
    """Return the array entries that `expr` reads, once for each occurrence."""
    return [node for node in sp.preorder_traversal(expr) if isinstance(node, Ref)]


def split_number(factor: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Factor out the number that SymPy has distributed over a sum. Return that number and the remaining sum."""
    if not factor.is_Add:
        return sp.S.One, factor
    numbers, rests = zip(*(term.as_coeff_Mul() for term in factor.args), strict=True)
    sign = sp.Integer(-1 if all(number < 0 for number in numbers) else 1)
    if len({abs(number) for number in numbers}) > 1:
        return sign, sign * factor
    return sign * abs(numbers[0]), sp.Add(*(sign * sp.sign(n) * rest for n, rest in zip(numbers, rests, strict=True)))


def renamed(expr: sp.Expr, indices: Mapping[Any, Index]) -> sp.Expr:
    entries = {ref: ref.renamed(indices) for ref in refs(expr)}
    return expr.xreplace({old: delta(*new.indices) if new.array == DELTA else new for old, new in entries.items()})


def _carried(term: Term, ref: Ref, partial: sp.Expr, ties: Ties, slope: sp.Expr) -> tuple[Ties, sp.Expr]:
    """Turn a derivative with respect to a term's result into one with respect to an entry that the term reads."""
    known: dict[Index, Index] = {}
    own: dict[Index, Index] = {}
    for index, tie in zip(term.result.indices, ties, strict=True):
        if tie in AXES:
            own[tie] = index
        elif isinstance(index, int):
            partial *= delta(tie, index)
        else:
            known[index] = tie
    for index, axis in zip(ref.indices, AXES, strict=False):
        if not isinstance(index, int):
            known.setdefault(index, axis)
    return ref.renamed(known).indices, _summed(renamed(slope, own) * partial, known, term.loops)


def _summed(expr: sp.Expr, known: Mapping[Any, Index], loops: Loops) -> sp.Expr:
    """Rename the known indices of `expr`, and sum it over the remaining loops."""
    # Each sum's index differs from those of the sums inside it.
    inner = [int(node.args[1].name[1:]) for node in nodes(expr) if isinstance(node, Summed)]
    unknown = [index for index in reversed(list(loops)) if index not in known]
    bound = {index: f"s{number}" for number, index in enumerate(unknown, max(inner, default=0) + 1)}
    expr = renamed(expr, {**known, **bound})
    for index, name in bound.items():
        inside = [factor for factor in sp.Mul.make_args(expr) if any(name in ref.indices for ref in refs(factor))]
        outside = [factor for factor in sp.Mul.make_args(expr) if factor not in inside]
        size, splits = sp.Integer(loops[index].size), [split_number(factor) for factor in inside]
        total = Summed(sp.Mul(*(rest for _, rest in splits)), sp.Symbol(name), size) if inside else size
        expr = sp.Mul(*outside, *(number for number, _ in splits), total)
    return expr


def _gathered(parts: Sequence[sp.Expr]) -> sp.Expr:
    """Return the sum of the parts, with their common factors taken out."""
    factors = [sp.Mul.make_args(part) for part in parts if part != 0] or [(sp.S.Zero,)]
    shared = [factor for factor in factors[0] if not factor.is_Number and all(factor in own for own in factors)]
    return sp.Mul(*shared, sp.Add(*(sp.Mul(*(f for f in own if f not in shared)) for own in factors)))


def _untied(slopes: Mapping[Ties, sp.Expr]) -> sp.Expr:
    def deltas(ties: Ties) -> list[sp.Expr]:
        return [
            delta(axis, tie) if isinstance(tie, int) else delta(tie, axis)
            for tie, axis in zip(ties, AXES, strict=False)
        ]

    return _gathered([sp.Mul(slope, *deltas(ties)) for ties, slope in slopes.items()])


def is_long(slopes: Iterable[sp.Expr]) -> bool:
    weights = {Ref: 1, Summed: 2, Choose: LONG}
    return sum(weights.get(type(node), 0) for slope in slopes for node in sp.preorder_traversal(slope)) > LONG
