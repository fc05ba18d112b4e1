"""The extent of an expression is what it ranges over: nothing (a scalar), a group's units or a set of connections."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from .connections import Connection
from .exceptions import DeclarationError
from .groups import Group, Inputs, Receiver, Variable
from .parameters import Parameter
from .symbols import AtEnd, DataSymbol, Gradient, NegLogDensity, ParameterSymbol, Quantity, Total, Unit

Extent = Group | Connection | None
_HAS = {"a": Group, "net": Receiver, "d": Variable, "clamped": Variable}


@dataclass(eq=False)
class Extents:
    """Finds the extents of one network's expressions, and rejects expressions whose parts have incompatible extents.

    Each distinct node is visited once, however many equations share it. `what` names the expression in error messages.
    """

    network: str
    groups: Mapping[str, Group]
    connections: Mapping[str, Connection]
    parameters: Mapping[str, Parameter]
    data: Mapping[str, Group]
    _known: dict[sp.Basic, Extent] = field(default_factory=dict)

    def forget(self) -> None:
        """Clear the cache, as is necessary after a declaration has been undone."""
        self._known.clear()

    def require(self, expr: sp.Basic, wanted: Extent, what: str) -> None:
        found = self.of(expr, what)
        if isinstance(found, Group) and found.size == 1:
            return
        if wanted is None and found is not None:
            raise DeclarationError(
                f"{what} must be one number, but it ranges over {_told(found)}. Wrap that part in dm.sum."
            )
        if self._join(wanted, found, what) is not wanted:
            raise DeclarationError(
                f"{what} must have a value for each of {_told(wanted)}, but it ranges over "
                f"{_told(found)}. Use a connection, or wrap that part in dm.sum."
            )

    def of(self, expr: sp.Basic, what: str) -> Extent:
        if expr not in self._known:
            self._known[expr] = self._find(expr, what)
        return self._known[expr]

    def _find(self, expr: Any, what: str) -> Extent:
        if isinstance(expr, Quantity | ParameterSymbol | DataSymbol):
            return self._owner(expr, what)
        if isinstance(expr, Total):
            self.of(expr.args[0], what)
            return None
        if isinstance(expr, NegLogDensity) and expr.kind == "Categorical":  # one index chooses among all the units
            self.of(expr.args[2], what)
            return self.of(expr.observed, what)
        if isinstance(expr, Gradient):
            self.require(expr.args[0], None, f"{what}: the scalar of dm.grad")
            return self.of(expr.args[1], what)
        if isinstance(expr, AtEnd):
            connection = self.connections.get(expr.args[1].name)
            if connection is None or not 0 <= expr.args[2] < len(connection.shape):
                raise self._foreign(expr, what)
            self.require(expr.args[0], connection._ends[expr.args[2]], what)
            return connection
        if isinstance(expr, Unit):
            group = self.of(expr.args[0], what)
            if not isinstance(group, Group) or not 0 <= expr.args[1] < group.size:
                raise DeclarationError(
                    f"{what} asks dm.unit for unit {expr.args[1]} of {_told(group)}. "
                    "Pass a quantity of a group, and count from 0."
                )
            return None
        extent: Extent = None
        for arg in expr.args:
            extent = self._join(extent, self.of(arg, what), what)
        return extent

    def _join(self, one: Extent, other: Extent, what: str) -> Extent:
        """Combine two extents. Groups of equal size combine unit by unit, and a group of one unit broadcasts."""
        if one is None or other is None or one is other:
            return one or other
        if isinstance(other, Group) and (other.size == 1 or other.size == getattr(one, "size", None)):
            return one
        if isinstance(one, Group) and one.size == 1:
            return other
        if isinstance(one, Group) == isinstance(other, Group):
            remedy = "Give each its own dm.sum, or use a connection."
        else:
            remedy = "Within a connection, say which end is meant: c.pre.of(...) or c.post.of(...)."
        raise DeclarationError(f"{what} mixes {_told(one)} with {_told(other)}. {remedy}")

    def _owner(self, symbol: sp.Symbol, what: str) -> Extent:
        if isinstance(symbol, Quantity):
            group = self.groups.get(symbol.owner)
            if group and isinstance(group, _HAS.get(symbol.aspect, ())) and not isinstance(group, Inputs):
                return group._extent
        elif isinstance(symbol, DataSymbol):
            if symbol.name in self.data:
                return self.data[symbol.name]
        elif symbol.name in self.connections:
            return self.connections[symbol.name]
        elif symbol.name in self.parameters and not symbol.name.endswith((".left", ".right", ".scale")):
            owner = self.parameters[symbol.name].owner
            return None if owner is None else self.groups.get(owner) or self.connections[owner]
        raise self._foreign(symbol, what)

    def _foreign(self, expr: sp.Basic, what: str) -> DeclarationError:
        return DeclarationError(
            f"{what} contains {expr}, which the network {self.network!r} has not declared. "
            "Build it from this network's own groups and parameters."
        )


def _told(extent: Extent) -> str:
    if isinstance(extent, Group):
        return f"the {extent.size} unit{'s' * (extent.size > 1)} of {extent.name!r}"
    return "a scalar" if extent is None else f"the connections of {extent.name!r} {extent.shape}"
