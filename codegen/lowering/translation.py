"""Translates the DSL's expressions into index notation, and defines arrays for their intermediate results."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import sympy as sp

from ...dsl.connections import Connection
from ...dsl.description import Description
from ...dsl.exceptions import DeclarationError
from ...dsl.expressions import nodes
from ...dsl.groups import Group, Layer
from ...dsl.measurements.distributions import distribution_of
from ...dsl.symbols import (
    AtEnd,
    AtTrigger,
    DataSymbol,
    Delay,
    Gradient,
    Named,
    NegLogDensity,
    OverTime,
    ParameterSymbol,
    Quantity,
    Time,
    Total,
    Unit,
)
from ..ir.arrays import INDICES, Axis, Loops, Ref, Role, loops_over, refs
from ..ir.functions import Given, twin
from ..ir.program import Term
from ..ir.spelling import word
from ..ir.system import Entries, unused
from .builder import Builder
from .delays import delayed
from .derivatives import gradient
from .loss import Averages
from .stable_forms import stable_form

# Up to this many weights, plain loops are faster than a tiled product.
FEW_WEIGHTS = 36

Range = tuple[Loops, Ref | None]  # loops, and the mask that limits them


def units(group: Group) -> Axis:
    return Axis(group.name, group.size)


def ends(connection: Connection) -> tuple[Group, ...]:
    return connection.target, *connection.sources


class Translator:
    """Translates expressions. `i` indexes a group's units or a connection's targets, and `j` and `k` its sources.

    With `mark_sources`, a value that a connection reads from a one-unit source gets its own array, because it has no
    index to distinguish it from the target.
    """

    def __init__(self, network: Description, builder: Builder, mark_sources: bool) -> None:
        self.network, self.builder, self.system = network, builder, builder.system
        self.averages = Averages(builder)
        self.known: dict[Hashable, Any] = {}
        self._mark_sources = mark_sources
        self._open: list[str] = []
        self._scored: dict[str, str] = {}  # within a density, the data that each of its named parts belongs to
        self._senders = {source.name for each in network.connections.values() for source in each.sources}
        self._incoming: dict[str, list[Connection]] = {}
        for connection in network.connections.values():
            if connection.sources[0].name not in network.events:  # a spike adds to the activation itself
                self._incoming.setdefault(connection.target.name, []).append(connection)

    def __call__(self, expr: Any) -> Any:
        return self._once(expr, lambda: self._translate(stable_form(expr)))

    def on_units(self, expr: sp.Expr, group: Group) -> Ref:
        """An array that holds `expr` for each unit of `group`."""
        is_event = group.name in self.network.events  # it has units, but no activation or output
        (loops, mask), value = (loops_over(units(group)), None) if is_event else self.range(group.a), self(expr)
        if isinstance(value, Ref) and value.indices == tuple(loops):
            return value

        def make() -> Ref:
            if not is_event and stable_form(expr) == stable_form(group.out):
                sent = group.name in self._senders
                return self.builder.quantity(f"out_{group.name}", f"{group.name}.out", value, loops, mask, sent)
            return self.builder.value(self.builder.spelled(value), None, value, loops, mask)

        return self._once((expr, group.name), make)

    def range(self, expr: sp.Basic) -> Range:
        """The loops and mask of `expr`. The DSL lets groups of equal size combine, so this picks whose axis to use."""
        extent = self.network.extent(expr)
        if not isinstance(extent, Connection):
            return loops_over(units(extent)) if extent else {}, None
        loops, mask = self.connections(extent)
        used = self._indices(expr, extent)
        return {i: axis for i, axis in loops.items() if i in used}, mask if len(used) == len(extent.shape) else None

    def connections(self, connection: Connection) -> Range:
        name, loops = connection.name, loops_over(*map(units, ends(connection)))
        structure = self.network.structures[name]
        if structure.masked and name not in self.system.masks:
            if structure.shared:
                self.system.masks[name] = self._as_shared(connection, lambda other: self.connections(other)[1])
            else:
                ref = self.system.masks[name] = self.builder.array(f"mask_{name}", f"{name}.mask", Role.MASK, loops)
                positions = dict(zip(INDICES, structure.coordinates, strict=False))
                tables = {f"{ref.array}_{index}": positions[index] for index in loops}
                shape = self.system.arrays[ref.array].shape
                self.system.entries[ref.array] = Entries(Axis(name, structure.count), shape, tables, structure.sparse)
        return loops, self.system.masks.get(name)

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self.known:
            self.known[key] = make()
        return self.known[key]

    def _translate(self, expr: Any) -> Any:
        match expr:
            case Quantity():
                return self._quantity(self.network.groups[expr.owner], expr.aspect)
            case ParameterSymbol() if self.network.structures[expr.name].shared:
                return self._as_shared(self.network.connections[expr.name], lambda other: self(other.w))
            case ParameterSymbol():
                return self._low_rank_weights(self.network.connections[expr.name])
            case Total():
                return self._total(expr.args[0])
            case Named() if isinstance(self.network.extent(expr), Connection):
                return self(expr.args[1])  # storing a value for each connection would cost more than it saves
            case Named():
                name, value = expr.args[0].name, expr.args[1]
                label = f"{self._scored[name]}.{name}" if name in self._scored else name
                result = self.builder.value(f"let_{label}", label, self(value), *self.range(value))
                self.system.arrays[result.array].is_unnamed = label != name and isinstance(value, sp.log)
                return result
            case OverTime():
                sample, where = self(expr.args[0]), self.range(expr)
                name = unused(self.builder.spelled(sample, "mean"), "_", self.system.arrays)
                value = self.builder.value(self.builder.spelled(sample, "sample"), None, sample, *where, hoist=False)
                mean = self.averages.mean(name, name, value, *where)
                self.system.means[mean.array] = value.array
                return mean
            case NegLogDensity():
                return self._density(expr)
            case AtTrigger():
                raise DeclarationError(
                    f"{expr} is not in the reset of an event with delay= or priority=, so there is no trigger to take "
                    "its value from. Remove dm.at_trigger."
                )
            case Delay():
                return self._delayed(expr)
            case AtEnd() if expr.args[2] and (name := expr.args[1].name) in self.network.lags:
                connection, structure = self.network.connections[name], self.network.structures[name]
                present, lags = self._at_end(expr.args[0], connection, int(expr.args[2])), self.network.lags[name]
                lags = lags[structure.coordinates] if structure.masked and not structure.sparse else lags.ravel()
                if structure.masked and structure.transposed:  # the list is in the order of the weights' owner
                    lags = lags[np.argsort(structure.coordinates[1], kind="stable")]
                return delayed(self.builder, present, sp.S.Zero, *self.connections(connection), lags)
            case AtEnd():
                return self._at_end(expr.args[0], self.network.connections[expr.args[1].name], int(expr.args[2]))
            case Unit():
                group: Any = self.network.extent(expr.args[0])
                return self.on_units(expr.args[0], group).renamed({"i": int(expr.args[1])})
            case Gradient():
                scalar = self(expr.args[0])
                if not isinstance(scalar, Ref) or scalar.indices or scalar.array not in self.system.definitions:
                    scalar = self.builder.value(self.builder.spelled(scalar, "potential"), None, scalar, {})
                return gradient(self.builder, scalar, self(expr.args[1]))
        assert not isinstance(expr, DataSymbol | Time), "these are known from the start"
        return twin(type(expr))(*map(self, expr.args)) if expr.args else expr

    def _total(self, body: sp.Expr) -> Ref:
        value, (loops, mask) = self(body), self.range(body)
        if isinstance(body, NegLogDensity):
            name = self.builder.spelled(self(body.observed), "surprise")
        else:
            name = self.builder.spelled(value, "sum" if loops else "")
        return self.builder.total(name, None, value, loops, mask)

    def _density(self, expr: NegLogDensity) -> sp.Expr:
        """Every density calls its parts by the same names, so each also gets the name of its data: `cases.score`."""
        formula, outer = distribution_of(expr)._formula(expr.observed), self._scored
        ours, theirs = ({n.args[0].name for n in nodes(each) if isinstance(n, Named)} for each in (formula, expr))
        if isinstance(observed := self(expr.observed), Ref):
            self._scored = dict.fromkeys(ours - theirs, word(self.system, observed))
        result, self._scored = self(formula), outer
        return result

    def _delayed(self, expr: Delay) -> sp.Expr:
        quantity, lag = expr.args
        extent = self.network.extent(quantity)
        at_end = isinstance(quantity, AtEnd) and isinstance(self(quantity), Ref)
        if isinstance(extent, Connection) and not at_end:
            raise DeclarationError(
                f"dm.delay takes a quantity of units, but {quantity} is a quantity of connections. Delay each end "
                "separately and only once, as in dm.delay(c.pre.out, lag)."
            )
        present, (loops, mask) = self.builder.quantities.within(self(quantity)), self.range(quantity)
        if not (at_end or (isinstance(present, Ref) and present.indices == tuple(loops))):
            present = self.builder.value(self.builder.spelled(present), None, present, loops, mask, hoist=False)
        return delayed(self.builder, present, self(lag), *self.range(expr))

    def _as_shared(self, connection: Connection, theirs: Callable[[Connection], Any]) -> Ref:
        """An entry of the connection whose weights this one shares, expressed in this connection's indices."""
        structure = self.network.structures[connection.name]
        ref = theirs(self.network.connections[str(structure.shared)])
        return ref.renamed({"i": "j", "j": "i"}) if structure.transposed else ref

    def _at_end(self, expr: sp.Expr, connection: Connection, end: int) -> Ref:
        value = self.on_units(expr, ends(connection)[end])
        if self._mark_sources and end > 0 and not value.indices and value.array not in self.system.data.values():
            value = self.builder.value(self.builder.spelled(value, "copy"), None, value, {})
            self.system.arrays[value.array].other_units = True
        return value.renamed({"i": INDICES[end]})

    def _indices(self, expr: sp.Basic, connection: Connection) -> set[str]:
        """The indices of the connection's ends on which `expr` depends."""

        def find() -> set[str]:
            if isinstance(expr, AtEnd) and expr.args[2] and connection.name in self.network.lags:
                return set(INDICES[: len(connection.shape)])
            if isinstance(expr, AtEnd):
                return {INDICES[expr.args[2]]}
            if self.network.extent(expr) is not connection:
                return set()
            if isinstance(expr, sp.Symbol | Gradient):
                return set(INDICES[: len(connection.shape)])
            return set().union(*(self._indices(arg, connection) for arg in expr.args))

        return self._once((expr, connection.name, "indices"), find)

    def _quantity(self, group: Group, aspect: str) -> Any:
        loops = loops_over(units(group))
        if aspect == "clamped":
            return Given(sp.S.One, Ref(self.system.clamps[group.name], loops))
        if aspect == "net" and isinstance(group, Layer):
            return self(group.a)
        if group.name in self._open:
            loop = " → ".join(reversed([*self._open[self._open.index(group.name) :], group.name]))
            raise DeclarationError(
                f"The net input of {group.name!r} depends on itself at the same instant ({loop}). "
                "A loop needs state: make one of its groups net.units instead of net.layer."
            )
        self._open.append(group.name)
        result = self.builder.array(f"{aspect}_{group.name}", f"{group.name}.{aspect}", Role.VALUE, loops)
        self.system.net_inputs[group.name] = result.array
        bias = self.known.get(ParameterSymbol(f"{group.name}.bias"))
        terms = [] if bias is None else [Term(result, bias, loops)]
        terms += [self._term(connection, result) for connection in self._incoming.get(group.name, ())]
        self._open.pop()
        return self.builder.define(result, terms)

    def _term(self, connection: Connection, result: Ref) -> Term:
        """The term that a connection adds to `result`. It keeps the fast form weight × source where it can."""
        loops, mask = self.connections(connection)
        expr, weight = self(connection.term), self(connection.w)
        thin = self.network.structures[connection.name].factored and mask is None
        by_end: dict[tuple[str, ...], list[sp.Expr]] = {("i",): [], ("j",): [], (): []}
        for factor in sp.Mul.make_args(expr):
            by_end.setdefault(tuple(sorted({i for ref in refs(factor) for i in ref.letters})), []).append(factor)
        separable = len(connection.shape) == 2 and len(by_end) == 4 and by_end.get(("i", "j")) == [weight]
        if not separable or not (thin or connection.shape[0] * connection.shape[1] > FEW_WEIGHTS):
            return Term(result, expr, loops, mask)

        source, gain = sp.Mul(*by_end["j",], *by_end[()]), sp.Mul(*by_end["i",])
        if not (isinstance(source, Ref) and source.indices == ("j",)) or source.array in self.system.recalled:
            source = source.xreplace({ref: ref.renamed({"j": "i"}) for ref in refs(source)})
            source = self._part(connection, "source", source, {"i": loops["j"]}).renamed({"i": "j"})
        if thin:
            weight, source, loops = self._through_factors(connection, source)
        if gain == 1:
            return Term(result, weight * source, loops, mask)
        drive = self._part(connection, "drive", weight * source, loops, mask)
        return Term(result, gain * drive, {"i": loops["i"]})

    def _part(self, connection: Connection, part: str, expr: sp.Expr, loops: Loops, mask: Ref | None = None) -> Ref:
        """Define an array over `i`, summed over any other loop. Every part but the drive belongs to the sources."""
        kept, name = {index: axis for index, axis in loops.items() if index == "i"}, connection.name
        result = self.builder.array(f"{part}_{name}", f"{name}.{part}", Role.VALUE, kept, other_units=part != "drive")
        return self.builder.define(result, [Term(result, expr, loops, mask)])

    def _modes(self, connection: Connection) -> Axis:
        return Axis(f"{connection.name}.modes", self.network.structures[connection.name].rank or 0)

    def _factor(self, connection: Connection, which: int, *indices: str) -> Ref:
        factor = self.network.structures[connection.name].weights[which]
        used = (index for index, size in zip(indices, factor.shape, strict=True) if size > 1)
        return Ref(self.system.parameters[factor.name], used)

    def _through_factors(self, connection: Connection, source: Ref) -> tuple[Ref, Ref, Loops]:
        """Project the source onto the low-rank modes, so that a step costs rank × units."""
        (targets, sources), rank = map(units, ends(connection)), self._modes(connection)
        symmetric = self.network.structures[connection.name].symmetric
        right = self._factor(connection, 0 if symmetric else 1, "j", "i")
        modes = self._part(connection, "modes", right * source, loops_over(rank, sources))
        if symmetric:
            modes = self._part(connection, "scaled", self._factor(connection, 1, "i") * modes, loops_over(rank))
        return self._factor(connection, 0, "i", "j"), modes.renamed({"i": "j"}), loops_over(targets, rank)

    def _low_rank_weights(self, connection: Connection) -> Ref:
        name, left = connection.name, self._factor(connection, 0, "i", "k")
        if self.network.structures[name].symmetric:
            expr = left * self._factor(connection, 1, "k") * self._factor(connection, 0, "j", "k")
        else:
            expr = left * self._factor(connection, 1, "j", "k")
        axes = tuple(map(units, ends(connection)))
        result = self.builder.array(f"weight_{name}", name, Role.VALUE, loops_over(*axes))
        return self.builder.define(result, [Term(result, expr, loops_over(*axes, self._modes(connection)))], hoist=True)
