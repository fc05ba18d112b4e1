"""Lets formulas share the values that rules and kinetic laws define.

The DSL counts a `dm.named` at every use toward its limits on an expression. A value that is large, deeply nested or
used very often therefore becomes a layer, which is one symbol wherever it is read.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import sympy as sp

from ...dsl.declaration import Declaration
from ...dsl.expressions import named, nodes, survey
from .model import Model

_SMALL, _LARGE, _REPEATED, _DEEP = 50, 1_000, 3_000, 25  # in nodes, and in levels
_LONGEST_SUM = 8_000


class Sharing:
    def __init__(self, model: Model, network: Declaration, uses: Mapping[str, int]) -> None:
        self._model, self._network, self._uses = model, network, uses
        self._formulas: dict[sp.Basic, sp.Expr] = {}  # by the activation of each layer
        self._reads: dict[sp.Basic, set[sp.Basic]] = {}

    def __call__(self, name: str, value: sp.Expr, suffix: str = "") -> sp.Expr:
        """Return what stands for the value of this id in other formulas."""
        size, depth, *_ = survey(value, "The formula")
        if size > _LARGE or depth > _DEEP or (size > _SMALL and size * self._uses[name] > _REPEATED):
            return self._layer(self._model.fresh(name + suffix) if suffix else name, value)
        return named(name + suffix, value) if value.args else value

    def total(self, name: str, terms: Iterable[sp.Expr]) -> sp.Expr:
        """Add any number of terms."""
        parts: list[sp.Expr] = []
        room = _LONGEST_SUM
        for term in terms:
            if (room := room - (size := survey(term, "The formula").size)) < 0:
                parts, room = [self._layer(self._model.fresh(f"{name}_flow"), sp.Add(*parts))], _LONGEST_SUM - size
            parts.append(term)
        return sp.Add(*parts)

    def reads(self, expr: sp.Basic) -> set[sp.Basic]:
        """The symbols that an expression depends on, also through layers."""
        symbols = (node for node in nodes(expr) if isinstance(node, sp.Symbol))
        return {read for symbol in symbols for read in self._reads.get(symbol, (symbol,))}

    def substituted(self, expr: sp.Expr, new: Mapping[sp.Basic, sp.Expr]) -> sp.Expr:
        """Replace symbols, also inside layers."""
        layers = (node for node in nodes(expr) if not self._reads.get(node, set()).isdisjoint(new))
        return expr.xreplace({**new, **{layer: self.substituted(self._formulas[layer], new) for layer in layers}})

    def _layer(self, name: str, value: sp.Expr) -> sp.Expr:
        layer = self._network.layer(name, 1, bias=False)
        # A connection's term is how a layer gets a formula. This one reads neither its weight nor its source.
        self._network.connect(self._model.fresh(f"{name}_formula"), layer, layer, trainable=False, init=1).term = value
        self._formulas[layer.a], self._reads[layer.a] = value, self.reads(value)
        return layer.a
