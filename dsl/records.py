"""Converts a declaration to plain data, called a record, and back.

A record contains only dicts, lists, strings, numbers and NumPy arrays. Reading one replays the DSL's own calls, with
expression nodes from a fixed table. It is therefore checked like a user's declaration, and cannot run code.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import sympy as sp
from sympy.core.symbol import Str
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import BooleanAtom

from . import limits, values
from .connections import Connection
from .declaration import Declaration
from .events import Event
from .exceptions import DeclarationError
from .expressions import BRANCHES, CONDITIONS, SYMBOLS, check_exponent, check_node, nodes
from .groups import Group, Inputs, Units, Variable
from .measurements.density import Distribution
from .measurements.distributions import distribution
from .measurements.observations import Observation
from .measurements.outputs import Output
from .parameters import Init, Parameter
from .symbols import (
    INFINITY,
    NOT_A_NUMBER,
    AtEnd,
    AtTrigger,
    Choose,
    DataSymbol,
    Delay,
    Frozen,
    Gradient,
    Named,
    NegLogDensity,
    OverTime,
    Quantity,
    Total,
    Unit,
    t,
)

Record = dict[str, Any]
_Declaration = TypeVar("_Declaration", bound=Declaration)

# These keys are part of the file format: if a class is renamed, keep its old name here.
_BRANCHES = {kind.__name__: kind for kind in BRANCHES}
_LEAVES = {kind.__name__: kind for kind in (*SYMBOLS, Str)}
_CONSTANTS = {
    type(constant).__name__: constant
    for constant in (
        sp.true,
        sp.false,
        sp.pi,
        sp.E,
        sp.EulerGamma,
        sp.GoldenRatio,
        sp.Catalan,
        sp.TribonacciConstant,
        INFINITY,
        NOT_A_NUMBER,
    )
}
# The argument types of each node; unlisted nodes take expressions. SymPy alone would accept a symbol as a condition.
_CONDITION = (*CONDITIONS, BooleanAtom)
_SIGNATURES: dict[type, tuple[Any, ...]] = {
    Total: (sp.Expr,),
    Frozen: (sp.Expr,),
    AtTrigger: (sp.Expr,),
    OverTime: (sp.Expr,),
    Delay: (sp.Expr, sp.Expr),
    Gradient: (sp.Expr, Quantity | DataSymbol),
    Named: (Str, sp.Expr),
    Unit: (sp.Expr, sp.Integer),
    AtEnd: (sp.Expr, Str, sp.Integer),
    ExprCondPair: (sp.Expr, _CONDITION),
    Choose: (_CONDITION, sp.Expr, sp.Expr),
    sp.Pow: (sp.Expr, sp.Expr),
    sp.log: (sp.Expr,),
    sp.Heaviside: (sp.Expr, sp.Expr),
}
_REPEATED: dict[type, Any] = {sp.Piecewise: ExprCondPair} | dict.fromkeys((sp.And, sp.Or, sp.Not, sp.ITE), _CONDITION)
# These were simplified when they were declared. To do it again, SymPy would compare and factor whole subtrees, at a
# cost that grows exponentially with their nesting.
_SLOW_TO_SIMPLIFY = (sp.Abs, sp.sign, sp.Min, sp.Max, sp.Piecewise, sp.Lt, sp.Le, sp.Gt, sp.Ge, sp.Eq, sp.Ne)
# These are never evaluated: even on plain numbers, SymPy could start an enormous factorial, gcd or exact power.
_AS_SAVED = {"loggamma", "Mod", "floor", "expm1", "log1p"}
_CONSTANT_NESTING, _WIDEST_CHOICE, _EXACT_BITS = 12, 100, 1_000_000
_WHAT = "An expression"


def to_record(network: Declaration) -> Record:
    """Return the network's record. Equal subexpressions share one list, which is repeated only in a saved file."""
    tree: Callable[[Any], Any] = functools.lru_cache(None, typed=True)(lambda expr: _tree(expr, tree))
    return {
        "name": network.name,
        "discrete": network.discrete,
        "parts": [_part(network, part, tree) for part in network._order],
        "equations": {
            variable.name: {role: tree(getattr(variable, role)) for role in ("dynamics", "start", "noise")}
            | _used(impulse=tree(variable.impulse) if variable.impulse != 0 else None)
            for variable in network._order
            if isinstance(variable, Variable)  # an event declares its own variables again
        },
        "terms": {name: tree(connection.term) for name, connection in network._connections.items()},
        "error": tree(network.error),
        "goal": tree(network.goal),
        "integrate": network.integrate,
    } | _used(
        events_in_order=(network._events_in_order and _resets_interact(network)) or None,
        unobserved=not network._observing or None,
        flat_in_logs=network._flat_in_logs or None,
    )


def from_record(record: Record, kind: type[_Declaration]) -> _Declaration:
    network, read = kind(record["name"], discrete=record["discrete"]), _Reader()
    for part in record["parts"]:
        _declare(network, read, **part)
    for name, equations in record["equations"].items():
        for role in ("dynamics", "start", "noise", *["impulse"] * ("impulse" in equations)):
            setattr(network._groups[name], role, read(equations[role]))
    for name, term in record["terms"].items():
        network._connections[name].term = read(term)
    network.error = read(record["error"])
    network.goal = read(record["goal"])
    network.integrate, network._observing = record["integrate"], not record.get("unobserved")
    network._flat_in_logs = record.get("flat_in_logs") is True
    network._events_in_order = record.get("events_in_order") is True or not _resets_interact(network)
    return network


def _resets_interact(network: Declaration) -> bool:
    """Whether a reset may read what an earlier event resets, directly or through a net input."""
    changed: set[str] = set()
    for event in network._events.values():
        for read in (node for node in nodes(sp.Tuple(*event.reset.values())) if isinstance(node, Quantity)):
            direct = read.aspect == "a" and isinstance(network._groups[read.owner], Variable)
            if read.owner in changed or (changed and not direct):
                return True
        changed.update(event.reset)
    return False


def _part(network: Declaration, part: Any, tree: Callable[[Any], Any]) -> Record:
    if isinstance(part, Parameter):
        bounds = part.bounds and list(part.bounds)
        settings = {"init": _init(part.init), "trainable": part.trainable, "bounds": bounds}
        settings |= _used(by=part.by, scale=None if part.scale == "linear" else part.scale)
        settings |= _used(prior=_distribution(part.prior, tree))
        return {"kind": "parameter", "name": part.name, "owner": part.owner, **settings}
    if isinstance(part, Connection):
        prior = next((_distribution(weights.prior, tree) for weights in part._structure.weights), None)
        delay = tree(part._lag) if isinstance(part._lag, sp.Expr) else part._lag
        return _connection(part) | _used(delay=delay, prior=prior)
    if isinstance(part, Event):
        reset = {name: tree(value) for name, value in part.reset.items()}
        return {
            "kind": "event",
            "name": part.name,
            "when": tree(part.when),
            "reset": reset,
            "surrogate": part.surrogate,
        } | _used(
            schedule=part._schedule and _schedule(part._schedule._asdict(), tree),
            refractory=part._timer and tree(part._refractory),
        )
    if isinstance(part, Observation):
        own = _distribution(part._distribution, tree)
        return {"kind": "observation", "name": part.name} | ({"mean": own[1]} if part._std else {"distribution": own})
    if isinstance(part, Output):
        return {"kind": "output", "name": part.name, "expr": tree(part.expr)}
    if not isinstance(part, Group):
        return {"kind": "data", "name": part.name, "owner": network._data[part.name].name}
    if isinstance(part, Variable) and not isinstance(part, Units):
        return {"kind": "state", "name": part.name, "owner": part._host} | ({} if part._host else {"size": part.size})
    record = {"name": part.name, "size": part.size, "output": tree(part.out)}
    if isinstance(part, Inputs):
        return {"kind": "inputs", **record, **_used(interpolate=part._interpolate)}
    bias = network._parameters.get(f"{part.name}.bias")
    record["bias"] = bias and _init(bias.init)
    if isinstance(part, Units):
        return {"kind": "units", **record, "decay": tree(part.decay)}
    return {"kind": "layer", **record}


def _distribution(given: Distribution | None, tree: Callable[[Any], Any]) -> Any:
    return given and [type(given).__name__, *map(tree, given._arguments)]


def _schedule(fields: Record, convert: Callable[[Any], Any]) -> Record:
    """The fields of an event's schedule, with its expressions converted to trees or from them."""
    return {name: convert(value) if name in ("delay", "priority") else value for name, value in fields.items()}


def _connection(connection: Connection) -> Record:
    structure = connection._structure
    record = {"kind": "connection", "name": connection.name, "ends": [end.name for end in connection._ends]}
    if structure.shared:
        return record | {"weights": structure.shared, "transposed": structure.transposed}
    return record | {
        "mask": structure.mask,
        "symmetric": structure.symmetric,
        "sign": structure.sign,
        "rank": structure.rank,
        "trainable": structure.weights[0].trainable,
        "inits": [_init(weights.init) for weights in structure.weights],
        **_used(tie=structure.tie, entries=structure.entries and list(structure.entries)),
    }


def _used(**fields: Any) -> Record:
    """Drop the fields that are None, so that a network without newer features gives the same record as in format 1."""
    return {name: value for name, value in fields.items() if value is not None}


def _connect(network: Declaration, name: str, ends: list[str], entries: Any = None, **settings: Any) -> None:
    target, *sources = (network._events.get(end) or network._groups[end] for end in ends)
    if "weights" in settings:
        other = network._connections[settings["weights"]]
        settings["weights"] = other.T if values.flag(settings.pop("transposed"), "transposed") else other
    else:
        inits = tuple(map(_first_value, settings.pop("inits")))
        settings["init"] = inits[0] if settings["rank"] is None else inits
    if entries is not None:
        import scipy.sparse

        shape = tuple(end.size for end in (target, *sources))
        settings["mask"] = scipy.sparse.coo_array((np.ones(len(entries[0]), bool), tuple(entries)), shape)
    network.connect(name, sources[0] if len(sources) == 1 else sources, target, **settings)  # type: ignore[arg-type]


def _declare(
    network: Declaration, read: _Reader, /, kind: str, name: str, owner: str | None = None, **settings: Any
) -> None:
    host: Any = network if owner is None else network._groups.get(owner) or network._connections[owner]
    for role in settings.keys() & {"prior", "distribution"}:
        family, *arguments = settings[role]
        settings[role] = distribution(family, *map(read, arguments))
    if kind == "connection":
        if isinstance(settings.get("delay"), list):
            settings["delay"] = read(settings["delay"])
        _connect(network, name, **settings)
    elif kind == "event":
        reset: Any = {network._groups[variable]: read(value) for variable, value in settings["reset"].items()}
        schedule = _schedule(settings.get("schedule", {}), read)
        firing = {"refractory": read(settings.get("refractory")), "surrogate": settings["surrogate"]}
        network.event(name, read(settings["when"]), reset, **firing, **schedule)
    elif kind == "observation" and "mean" in settings:
        network.observe(name, read(settings["mean"]))
    elif kind == "observation":
        network.observe(name, settings["distribution"])
    elif kind == "output":
        network.output(name, read(settings["expr"]))
    elif kind in ("parameter", "data", "state", "inputs", "units", "layer"):
        for role in settings.keys() & {"output", "decay"}:
            settings[role] = lambda _, tree=settings[role]: read(tree)
        for role in settings.keys() & {"init", "bias"}:
            settings[role] = _first_value(settings[role])
        getattr(host, kind)(name, **settings)
    else:
        raise DeclarationError(f"A saved network has a part of the unknown kind {kind!r}.")


def _init(init: Init) -> Any:
    if isinstance(init, Distribution):
        return [type(init).__name__, *map(float, vars(init).values())]
    return init


def _first_value(saved: Any) -> Any:
    return distribution(*saved) if isinstance(saved, list) else saved


def _tree(expr: Any, tree: Callable[[Any], Any]) -> Any:
    if expr is None:
        return None
    if expr.is_Float:
        return ["Float", float(expr).hex()]
    if expr.is_Rational:
        return ["Rational", str(expr.p), str(expr.q)]
    if type(expr) in _LEAVES.values():
        return [type(expr).__name__, expr.name]
    return [type(expr).__name__, *map(tree, expr.args)]


class _Reader:
    """Turns the trees of one record into expressions. Each distinct node is built and checked once."""

    def __init__(self) -> None:
        self._read: dict[int, tuple[sp.Basic, int]] = {}  # by the id of a list, since a record may share them
        self._built: dict[tuple[Any, ...], sp.Basic] = {}  # by content, since a file repeats them

    def __call__(self, tree: Any) -> Any:
        return None if tree is None else self._node(tree, 0)[0]

    def _node(self, tree: list[Any], level: int) -> tuple[sp.Basic, int]:
        """Return the expression and the number of nodes in its tree."""
        if id(tree) in self._read:
            return self._read[id(tree)]
        kind, *parts = tree
        size = 1
        if kind in _BRANCHES:
            for at, part in enumerate(parts):
                if level >= limits.NESTING or size >= limits.EXPRESSION_NODES:
                    raise DeclarationError(f"{_WHAT} exceeds the limits on size and nesting.")
                parts[at], own = self._node(part, level + 1)
                size += own
        elif not all(isinstance(part, str) for part in parts) or (kind == "Time" and parts != [t.name]):
            raise DeclarationError(f"{_WHAT} has a damaged {kind!r}.")
        if (key := (kind, *parts)) not in self._built:
            node = _branch(kind, parts) if kind in _BRANCHES else _leaf(kind, parts)
            # SymPy folds numbers as it builds, so check each node before its parent can make it enormous.
            for part in (node, *node.args):
                check_node(part, _WHAT)
            _check_constant(node)
            self._built[key] = node
        self._read[id(tree)] = (self._built[key], size)
        return self._read[id(tree)]


def _leaf(kind: str, parts: list[str]) -> sp.Basic:
    if kind == "Float":
        return sp.Float(float.fromhex(*parts))
    if kind == "Rational":
        return sp.Rational(int(parts[0]), int(parts[1]))
    return _CONSTANTS[kind] if kind in _CONSTANTS else _LEAVES[kind](*parts)


def _branch(kind: str, args: list[sp.Basic]) -> sp.Basic:
    build: Any = _BRANCHES[kind]
    wanted = _SIGNATURES.get(build) or (_REPEATED.get(build, sp.Expr),) * len(args)
    if build is NegLogDensity:
        wanted = (Str, sp.Expr, *wanted[2:])
    sound = 0 < len(args) == len(wanted) and all(map(isinstance, args, wanted))
    if sound and build is Named:
        values.identifier(args[0].name, "a dm.named quantity")
    if sound and build is NegLogDensity:
        distribution(args[0].name, *args[2:])
    if sound and build is Gradient:
        sound = isinstance(args[1], DataSymbol) or args[1].aspect == "a"
    if not sound:
        hint = " A condition is a comparison, such as g.clamped > 0." * (_CONDITION in wanted)
        raise DeclarationError(f"{_WHAT} has the wrong parts in its {kind}.{hint}")
    if build is sp.Pow:
        check_exponent(args[1], _WHAT)
    _check_cost(build, args)
    if kind in _AS_SAVED or (build in _SLOW_TO_SIMPLIFY and not all(arg.is_number for arg in args)):
        return build(*args, evaluate=False)
    return build(*args)


def _check_constant(node: sp.Basic) -> None:
    """Reject constants that are too deep or too large, because SymPy evaluates them at any precision to find a sign."""
    if not (isinstance(node, sp.Expr) and node.args and node.is_number):
        return
    layer, depth = [node], 0
    while layer := [arg for part in layer for arg in part.args]:
        depth += 1
    if depth > _CONSTANT_NESTING:
        raise DeclarationError(f"{_WHAT} has a constant nested over {_CONSTANT_NESTING} deep. Write it as a float.")
    if (value := node.evalf()).is_Number and abs(value) <= sys.float_info.max:
        return
    raise DeclarationError(f"{_WHAT} has a constant that is not a real number within float64's range. Replace it.")


def _check_cost(build: Any, args: list[Any]) -> None:
    """Reject a node that would take SymPy far longer to build than its size suggests."""
    if build in (sp.Min, sp.Max) and sum(len(arg.args) if type(arg) is build else 1 for arg in args) > _WIDEST_CHOICE:
        raise DeclarationError(
            f"{_WHAT} has a {build.__name__} of over {_WIDEST_CHOICE} parts. Split it with dm.named."
        )
    if build in (sp.sin, sp.cos, sp.tan) and args[0].is_number and abs(args[0].evalf()) > 2**53:
        raise DeclarationError(f"{_WHAT} has the {build.__name__} of a huge constant. Reduce it by a multiple of 2π.")
    powers = []  # (base, exponent) pairs that SymPy would evaluate exactly
    if build in (sp.exp, sp.Pow):
        for product in (part for part in nodes(args[-1]) if part.is_Mul and part.args[0].is_Rational):
            rest = [factor for factor in product.args if not factor.is_number]
            logs = [factor for factor in product.args if isinstance(factor, sp.log) and rest in ([], [factor])]
            powers += [(log.args[0], product.args[0]) for log in logs]
    if build in (sp.Mul, sp.Pow):
        factors = [factor for arg in (args if build is sp.Mul else args[:1]) for factor in sp.Mul.make_args(arg)]
        roots = [factor for factor in factors if factor.is_Pow and factor.base.is_Rational and factor.exp.is_Rational]
        degree = math.lcm(*(root.exp.q for root in roots)) * (getattr(args[1], "q", 1) if build is sp.Pow else 1)
        powers += [(root.base, sp.Integer(degree)) for root in roots]
    for base, exponent in powers:
        numbers = (part for factor in sp.Mul.make_args(base) if factor.is_number for part in factor.atoms(sp.Rational))
        if sum((number.p * number.q).bit_length() for number in numbers) * max(abs(exponent.p), 1) > _EXACT_BITS:
            raise DeclarationError(f"{_WHAT} has an exact power or root that is too large. Write it with floats.")
