"""The bodies of a kernel's functions, in Cython."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import sympy as sp

from ..ir.arrays import Index, Lookup, Ref, Role, Side
from ..ir.program import Evaluation, Program, Term
from ..ir.system import System
from .loops import WIDTH, Lines, LoopWriter, indented, wrapped
from .printer import KernelPrinter
from .products import Product, as_product
from .spikes import Sorted, Visit, gate_of

# The struct that holds each side of an array.
_CONSTANT = {Side.VALUE: "p", Side.ADJOINT: "g", Side.TANGENT: "p_dot"}
_PER_SAMPLE = {Side.VALUE: "v", Side.ADJOINT: "bar", Side.TANGENT: "dot"}
_HOLDERS = {
    **dict.fromkeys((Role.PARAMETER, Role.CONSTANT, Role.TOTAL), _CONSTANT),
    Role.DATA: {Side.VALUE: "now", Side.ADJOINT: "g"},
    Role.CLOCK: {Side.VALUE: "now.clock"},
    Role.PARTIAL: {Side.VALUE: "partials"},
}
_EVALUATE = {
    Side.VALUE: "{}(w, {})",
    Side.ADJOINT: "{}_adjoint(w, v, {})",
    Side.TANGENT: "{}_tangent(w, v, {})",
}


@dataclass
class Needs:
    """What the functions need from the kernel's structs."""

    local: set[tuple[str, Side]]  # arrays that are local variables, and so need no member
    exported: bool = False  # the export has plain loops in place of tiled products, and its tables are constants
    members: set[str] = field(default_factory=set)
    panels: dict[str, Product] = field(default_factory=dict)  # weights, rearranged for a product
    tangent_panels: set[str] = field(default_factory=set)  # those whose tangents are rearranged too
    outers: dict[str, Product] = field(default_factory=dict)  # gradients that are summed as outer products
    gradients: dict[str, None] = field(default_factory=dict)  # gradients that plain loops sum in each lane
    slopes: dict[str, Product] = field(default_factory=dict)  # sparse panels that have a gradient
    tables: dict[str, None] = field(default_factory=dict)
    fanouts: dict[str, np.ndarray] = field(default_factory=dict)  # the tables that lead from a spike to its targets
    sorted: dict[str, Sorted] = field(default_factory=dict)

    @property
    def queues(self) -> dict[str, Product]:
        return {name: product for name, product in self.outers.items() if not product.entries}

    def flushes(self) -> Lines:
        """The calls that complete the gradients of matrices."""
        dense = [
            f"flush_outer({_queue(name)}, {p.shape[0]}, {p.shape[1]}, p.used_lanes)" for name, p in self.queues.items()
        ]
        return dense + [
            f"unpack_sparse(g.sum_{p.weights.name}, g.{name}, p.plan_{name})" for name, p in self.slopes.items()
        ]


def _queue(name: str) -> str:
    return f"g.sum_{name}, g.queue_{name}, &g.queued_{name}"


class CythonWriter(LoopWriter):
    def __init__(self, system: System, needs: Needs, dtype: str) -> None:
        super().__init__(system)
        self._needs, self._code = needs, KernelPrinter(self.entry, dtype)
        self._locals: dict[str, str] = {}
        self._recalled = system.recalled
        self._visit: Visit | None = None

    def body(self, *parts: Program | str) -> str:
        """Write the body of a function. Parts that are strings are copied as literal lines."""
        for part in parts:
            if isinstance(part, str):
                self.lines.append(part)
            else:
                self.write(part)
        declared: dict[str, list[str]] = {}
        for name, kind in self._locals.items():
            # Cython declares an array as `cdef vec[2] name`.
            plain, bracket, sizes = name.partition("[")
            declared.setdefault(kind + bracket + sizes, []).append(plain)
        rows = (row for kind in sorted(declared) for row in wrapped(", ".join(declared[kind]), *[f"cdef {kind} "] * 2))
        return "\n".join([*(row.rstrip(",") for row in rows), *self.lines])

    def entry(self, ref: Ref) -> str:
        array = self.system.arrays[ref.array]
        if array.overwrites:
            return self.entry(Ref(array.overwrites, ref.indices, ref.side, ref.stage))
        if array.shares and ref.side is Side.VALUE:
            return self.entry(Ref(array.shares, ref.indices))
        if ref.array in self.system.routes:
            return f"now.arrivals[n].{'amount' if ref.side is Side.VALUE else 'derivative'}"
        if self._visit and not self._needs.exported and (copy := self._visit.sorted(ref)):
            self._needs.sorted[copy.name] = copy
            return f"p.{copy.name}[{copy.index}]"
        ref = ref.renamed(self._visit.renamed) if self._visit else ref
        if array.parts is not None:
            return f"flat({self._pointer(ref)})[{array.name} + {ref.indices[0]}]"
        if ref.array in self._recalled:
            first = self._recalled[ref.array]
            return f"{self._window(ref)}[p.recalled_positions[{f'{first} + ' * (first > 0)}{self._flat_index(ref)}]]"
        if ref.array in (clamps := list(self.system.clamps.values())):
            return f"now.clamps[{clamps.index(ref.array)}][{self._flat_index(ref)}]"
        if ref.side is Side.VALUE and ref.array in self.system.given_starts.values():
            starts = [self.system.given_starts.get(name) for name in self.system.starts]
            return f"now.starts[{starts.index(ref.array)}][{self._flat_index(ref)}]"
        if self.accumulates(ref):
            self._needs.gradients[ref.array] = None
        indices = (self._flat_index(ref),) if self._holder(ref) == "now" else ref.indices  # a stream is flat
        return self._member(ref) + "".join(f"[{self._index(index)}]" for index in indices)

    def comment(self, text: str) -> Lines:
        return wrapped(text, "# ", "#     ")

    def loop(self, index: str, size: int, body: Lines) -> Lines:
        self._locals[index] = "long"
        return [f"for {index} in range({size}):", *indented(body)]

    def assign(self, target: str, operator: str, expr: sp.Basic) -> Lines:
        text = self._code(expr)
        if operator == "=" and isinstance(expr, sp.Expr) and not self._has_lanes(expr):
            text = f"wide({text})"
        if len(target) + len(text) <= WIDTH:
            return [f"{target} {operator} {text}"]
        return [f"{target} {operator} (", *wrapped(text, "    ", "    "), ")"]

    def local(self, name: str, value: sp.Basic) -> Lines:
        self._locals[name] = "vec" if isinstance(value, sp.Expr) else "mask"
        return self.assign(name, "=", value)

    def clear(self, array: Ref) -> Lines:
        return [f"clear({self._address(array)}, {self.system.arrays[array.array].size})"]

    def hold(self, changes: Ref) -> Lines:
        return [f"hold(w, {self._address(changes)})"]

    def evaluate(self, evaluation: Evaluation) -> Lines:
        return [
            _EVALUATE[evaluation.side].format("solve_stage" if evaluation.implicit else "evaluate", evaluation.stage)
        ]

    def accumulates(self, array: Ref) -> bool:
        return self._holder(array) == "g" or array.array in self._recalled or array.array in self.system.routes

    def library_call(self, term: Term, group: list[Term]) -> Lines | None:
        if self._needs.exported or (product := as_product(self.system, term)) is None:
            return None
        # With surrogates the adjoint visits every connection anyway, and a tiled product does that faster.
        tiled = product.kind == "outer" and self.system.surrogates
        if (gate := gate_of(self.system, term)) and (gate.array in self.system.routes or not tiled):
            return None
        if product.kind == "outer":
            # Shared weights may have a dense product too, whose queue must be kept.
            if not (product.entries and product.weights.name in self._needs.outers):
                self._needs.outers[product.weights.name] = product
        elif self._holder(term.result) == "g":
            self._needs.gradients[term.result.array] = None
        if not product.entries:
            assigns = not self._begun(term.result, any)
            self._mark([term.result])
            return [self._dense_call(product, assigns)]
        others = (as_product(self.system, other) for other in group if other is not term)
        siblings = [other for other in others if other and other.matrix == product.matrix]
        paired = term.origin and len(siblings) == 1 and (siblings[0].kind == "outer") != (product.kind == "outer")
        return self._sparse_call(product, siblings[0] if paired else None)

    def _loops(self, terms: list[Term], around: Callable[[Lines], Lines] | None = None) -> None:
        for gate, run in itertools.groupby(terms, lambda term: gate_of(self.system, term)):
            own = list(run)
            if gate is None:
                super()._loops(own)
                continue
            self._visit = visit = Visit(self.system, gate, own[0])
            self._needs.fanouts |= visit.tables
            self._locals |= dict.fromkeys("ijkcn", "long")
            super()._loops(own, functools.partial(visit.around, address=self._address))
            self._visit = None

    def _dense_call(self, product: Product, assigns: bool) -> str:
        name, (rows, columns) = product.weights.name, product.shape
        by_row, by_column = self._address(product.by_row), self._address(product.by_column)
        if product.kind == "outer":
            return f"add_outer({_queue(name)}, {by_row}, {by_column}, {rows}, {columns}, p.used_lanes)"
        if product.kind == "columns":
            by_row, by_column, rows, columns = by_column, by_row, columns, rows
        verb = "set" if assigns else "add"
        return f"{verb}_product({by_row}, {self._weights(product)}, {by_column}, {rows}, {columns}, p.used_lanes)"

    def _sparse_call(self, product: Product, sibling: Product | None) -> Lines:
        """Write a sparse product. The two adjoints of one product are siblings, and share one pass over the list."""
        if product.kind == "outer" and sibling:
            return []
        way = dataclasses.replace(product, kind="rows") if product.kind == "outer" else product
        panel, order = self._panel(way), slice(None, None, 1 if way.kind == "rows" else -1)
        result, source = map(self._address, (way.by_row, way.by_column)[order])
        if product.kind != "outer" and not sibling:
            return [f"add_sparse_product({result}, {self._weights(way)}, {source}, p.plan_{panel})"]
        self._needs.slopes[panel] = way
        if not sibling:
            return [f"add_sparse_outer(g.{panel}, {result}, {source}, p.plan_{panel})"]
        own = self._address((sibling.by_row, sibling.by_column)[order][0])
        return [f"add_sparse_both({result}, p.{panel}, g.{panel}, {own}, {source}, p.plan_{panel})"]

    def _panel(self, product: Product) -> str:
        name = f"{product.kind}_{product.matrix}"
        self._needs.panels[name] = product
        return name

    def _weights(self, product: Product) -> str:
        if not product.of_tangent:
            return f"p.{self._panel(product)}"
        self._needs.tangent_panels.add(self._panel(product))
        return f"p_dot.{self._panel(product)}"

    def _has_lanes(self, expr: sp.Expr) -> bool:
        arrays = (self.system.arrays[s.array] if isinstance(s, Ref) else None for s in expr.free_symbols)
        return any(array is None or array.role is not Role.PARAMETER or array.by for array in arrays)

    def _index(self, index: Index) -> str:
        if not isinstance(index, Lookup):
            return str(index)
        self._needs.tables[index.table] = None
        return f"p.{index.table}[{index.index}]"

    def _flat_index(self, ref: Ref) -> str:
        shape = self.system.arrays[ref.array].shape
        steps = (math.prod(shape[axis + 1 :]) for axis in range(len(ref.indices)))
        return " + ".join(f"{n} * " * (n > 1) + self._index(i) for n, i in zip(steps, ref.indices, strict=True)) or "0"

    def _window(self, ref: Ref) -> str:
        """The taps' array that holds a delayed value. Connections that read the same unit and lag share an entry."""
        if ref.side is not Side.VALUE:
            return "flat(now.taps.derivatives)"
        return "now.taps.slopes" if any(ref.array == delay.slope for delay in self.system.delays) else "now.taps.values"

    def _holder(self, ref: Ref) -> str:
        return _HOLDERS.get(self.system.arrays[ref.array].role, _PER_SAMPLE)[ref.side]

    def _pointer(self, ref: Ref) -> str:
        return f"{self._holder(ref)} + {ref.stage}" if ref.stage else self._holder(ref)

    def _member(self, ref: Ref) -> str:
        holder = self._holder(ref)
        if (ref.array, ref.side) in self._needs.local:
            name = ref.array if ref.side is Side.VALUE else f"{holder}_{ref.array}"
            self._locals[name + "".join(f"[{size}]" for size in self.system.arrays[ref.array].shape)] = "vec"
            return name
        self._needs.members.add(ref.array)
        return f"{holder}{f'[{ref.stage}]' if ref.stage else ''}.{ref.array}"

    def _address(self, ref: Ref) -> str:
        array = self.system.arrays[ref.array]
        if array.shares and ref.side is Side.VALUE:
            return self._address(Ref(array.shares))
        if ref.array in self._recalled:
            return self._window(ref)
        if array.parts is not None:
            return f"flat({self._pointer(ref)}) + {array.name}"
        return self._member(ref) if len(array.axes) == 1 else f"&{self._member(ref)}{'[0]' * len(array.axes)}"
