"""Prints a kernel's Cython as C99 with one lane, in which a `vec` is a number and a `mask` is a truth value."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from ..emit.loops import Lines, indented, wrapped
from .parsing import Function, Type, value_of
from .pruning import Pruner

CHOICE, OR, AND, BITS, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(9)
Printed = tuple[str, int]  # the text, and its precedence

_OPERATORS: dict[Any, tuple[str, int]] = {
    **{ast.Add: ("+", SUM), ast.Sub: ("-", SUM), ast.BitAnd: ("&", BITS), ast.BitOr: ("|", BITS)},
    **{ast.Mult: ("*", PRODUCT), ast.Div: ("/", PRODUCT), ast.FloorDiv: ("/", PRODUCT), ast.Mod: ("%", PRODUCT)},
    **{ast.And: ("&&", AND), ast.Or: ("||", OR)},
}
_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_MASKS = {"less": "<", "less_equal": "<=", "equal": "==", "unequal": "!="}
_TESTS = {"is_number": "!isnan({})", "not_finite": "!isfinite({})", "no_lanes": "0"}
_LIBRARY = {name: name for name in ("exp", "log", "sin", "cos", "tan", "atan", "tanh", "erf", "sqrt", "pow")}
_LIBRARY |= {name: name for name in ("sinh", "cosh", "asin", "acos", "atan2", "erfc", "expm1", "log1p", "floor")}
_LIBRARY |= {"abs": "fabs", "magnitude_of": "fabs", "pow_positive": "pow"}
_RENAMED = {
    "vat_least": "larger",
    "vat_most": "smaller",
    "vmax": "larger",
    "vmin": "smaller",
}  # some compilers make macros of max and min
_NAMES = {"REAL_NAN": "(real)NAN", "REAL_INFINITY": "(real)INFINITY", "NULL": "NULL"}
_TYPES = {"vec": "real", "weight": "real", "magnitude": "real", "mask": "int", "bint": "int"}
_TYPES |= {"int32_t": "long", "int64_t": "long long"}
_MASK, _NUMBER = Type("mask"), Type("real")


class CPrinter:
    """Prints the functions that some roots call, and notes the constants, members and helpers that they use.

    The members of Parameters in `weights` are read from the constant struct `network`. Names in `taken` are avoided.
    """

    def __init__(self, pruner: Pruner, dtype: str, weights: Container[str], taken: Container[str]) -> None:
        self._pruner, self._source, self._weights, self._taken = pruner, pruner.source, weights, taken
        self._dtype, self._suffix = np.dtype(dtype), "f" * (dtype == "float32")
        self.functions: dict[str, str] = {}  # each after those that it calls
        self.used: set[str] = set()  # constants, types, helpers, and members as "Struct.member"
        self._scope: dict[str, Type] = {}

    def add(self, name: str) -> None:
        if name in self.functions or not (function := self._pruner.function(name)):
            return
        outer, self._scope = self._scope, function.parameters | function.locals
        body = self._block(function.body)
        self._scope = outer
        parameters = ", ".join(self.declared(*pair) for pair in function.parameters.items()) or "void"
        head = wrapped(f"static {self.declared(self._own(name), function.result)}({parameters}) {{", "", "    ")
        summary = [f"// {line}".rstrip() for line in function.summary.splitlines()]
        self.functions[name] = "\n".join([*summary, *head, *indented(self._locals(function, body) + body), "}"])

    def declared(self, name: str, kind: Type) -> str:
        sizes = "".join(f"[{max(self._source.size(size), 1)}]" for size in kind.sizes)  # C has no empty arrays
        self.used.add(kind.name)
        return f"{kind.base.replace(kind.name, _TYPES.get(kind.name, kind.name))} {'*' * kind.pointers}{name}{sizes}"

    def literal(self, value: Any) -> str:
        """The shortest literal that parses back to the same bits."""
        return f"{self._dtype.type(value)!s}{self._suffix}".replace(f"inf{self._suffix}", "(real)INFINITY")

    def _own(self, name: str) -> str:
        return f"{name}_" if name in self._taken else name

    def _locals(self, function: Function, body: Lines) -> Lines:
        """Declare the locals in use. Whatever is never read is cast to void, or a compiler would warn of it."""
        code = "\n".join(line for line in body if not line.lstrip().startswith("//"))
        words = set(re.findall(r"(?<![.\w])(?<!->)\w+", code))
        read = set(re.findall(r"(?<![.\w])(?<!->)\w+\b(?! = )", code))
        by_type: dict[str, list[str]] = {}
        for name, kind in function.locals.items():
            if name in words:
                base, _, declarator = self.declared(name, kind).rpartition(" ")
                by_type.setdefault(base, []).append(declarator)
        lines = [line for base, own in by_type.items() for line in wrapped(f"{base} {', '.join(own)};", "", "    ")]
        unread = [
            name for name in (*function.parameters, *(n for n in function.locals if n in words)) if name not in read
        ]
        return lines + [" ".join(f"(void){name};" for name in unread)] * bool(unread)

    def _block(self, statements: Iterable[ast.stmt]) -> Lines:
        return [line for statement in statements for line in self._statement(statement)]

    def _braced(self, head: str, statements: list[ast.stmt]) -> Lines:
        return [*wrapped(f"{head} {{", "", "        "), *indented(self._block(statements)), "}"]

    def _statement(self, node: Any) -> Lines:
        match node:
            case ast.Expr(value=ast.Constant(value=comment)):
                return [f"// {comment!s}"]
            case ast.If():
                lines = self._braced(f"if ({self._text(node.test)})", node.body)
                chained = len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If)
                rest = self._block(node.orelse) if chained else self._braced("", node.orelse)
                return [*lines[:-1], f"}} else {rest[0].lstrip()}", *rest[1:]] if node.orelse else lines
            case ast.While():
                return self._braced(f"while ({self._text(node.test)})", node.body)
            case ast.For(target=ast.Name(id=index), iter=ast.Call(args=args)):
                limits = [self._text(limit, SUM) for limit in args]
                first, end = ["0", *limits][-2:] if len(limits) < 3 else limits[:2]
                test = f"< {end}; {index}++" if len(limits) < 3 else f"> {end}; {index}--"
                return self._braced(f"for ({index} = {first}; {index} {test})", node.body)
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                return self._simultaneous(targets, values)
            case ast.Assign():
                text = " = ".join(map(self._text, (*node.targets, node.value)))
            case ast.AugAssign():
                text = f"{self._text(node.target)} {_OPERATORS[type(node.op)][0]}= {self._text(node.value)}"
            case ast.Return() if node.value:
                text = f"return {self._text(node.value)}"
            case ast.Expr():
                text = self._text(node.value)
            case ast.Return() | ast.Break() | ast.Continue():
                text = type(node).__name__.lower()
            case _:
                raise NotImplementedError(ast.unparse(node))
        return wrapped(f"{text};", "", "    ")

    def _simultaneous(self, targets: list[ast.expr], values: list[ast.expr]) -> Lines:
        """`a, b = x, y` computes both values first. That needs temporaries if a value reads an earlier target."""
        written = [re.escape(ast.unparse(target).partition("[")[0]) for target in targets]
        if not any(re.search(rf"\b{old}\b", ast.unparse(x)) for n, x in enumerate(values) for old in written[:n]):
            return self._block(ast.Assign([target], value) for target, value in zip(targets, values, strict=True))
        lines = []
        for n, (target, value) in enumerate(zip(targets, values, strict=True)):
            lines += wrapped(f"{self.declared(f'new{n}', self._type(target))} = {self._text(value)};", "", "    ")
        return ["{", *indented(lines + [f"{self._text(target)} = new{n};" for n, target in enumerate(targets)]), "}"]

    def _text(self, node: ast.expr, at_least: int = CHOICE) -> str:
        text, precedence = self._expression(node)
        return text if precedence >= at_least else f"({text})"

    def _real(self, node: ast.expr, at_least: int = CHOICE) -> str:
        """An argument that the vector functions would convert to a real."""
        value = value_of(node, {})
        return self._text(node, at_least) if value is None else self.literal(value)

    def _expression(self, node: Any) -> Printed:
        match node:
            case ast.Constant(value=int() | float() as number):
                return repr(number + 0), ATOM
            case ast.Name(id=name):
                self.used.add(name)
                return _NAMES.get(name, name), ATOM
            case ast.Attribute() | ast.Subscript() if (value := value_of(node, self._pruner.known)) is not None:
                return repr(value).replace("inf", "(double)INFINITY"), ATOM
            case ast.Attribute(value=owner, attr=member):
                kind = self._type(owner)
                if kind.name in ("Parameters", "Implicit") and member in self._weights:
                    self.used.add(f"network.{member}")
                    return f"network.{member}", ATOM
                self.used.add(f"{kind.name}.{member}")
                return self._text(owner, ATOM) + ("->" if kind.pointers or kind.sizes else ".") + member, ATOM
            case ast.Subscript():
                return f"{self._text(node.value, ATOM)}[{self._text(node.slice)}]", ATOM
            case ast.Call():
                return self._call(ast.unparse(node.func), node.args)
            case ast.UnaryOp():
                return ("-" if isinstance(node.op, ast.USub) else "!") + self._text(node.operand, ATOM), UNARY
            case ast.IfExp():
                return "{} ? {} : {}".format(*(self._text(x, OR) for x in (node.test, node.body, node.orelse))), CHOICE
            case ast.BoolOp():
                sign, precedence = _OPERATORS[type(node.op)]
                return f" {sign} ".join(self._text(part, BITS) for part in node.values), precedence
            case ast.Compare():
                sides = [self._text(side, SUM) for side in (node.left, *node.comparators)]
                tests = [
                    f"{a} {_RELATIONS[type(op)]} {b}" for a, op, b in zip(sides, node.ops, sides[1:], strict=False)
                ]
                return " && ".join(tests), AND if tests[1:] else COMPARISON
            case ast.BinOp(op=ast.Pow()):
                return self._prefixed(node)
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()) if self._type(node) == _MASK:
                sign, precedence = _OPERATORS[ast.And if isinstance(node.op, ast.BitAnd) else ast.Or]
                parts = [self._expression(side) for side in (node.left, node.right)]
                return f" {sign} ".join(x if p == precedence or p > AND else f"({x})" for x, p in parts), precedence
        sign, precedence = _OPERATORS[type(node.op)]
        least = UNARY if precedence == BITS else precedence
        return f"{self._text(node.left, least)} {sign} {self._text(node.right, least + 1)}", precedence

    def _prefixed(self, node: Any) -> Printed:
        if isinstance(node.left, ast.Name):
            return f"&{self._text(node.right, ATOM)}", UNARY
        kind, value = self._type(node), value_of(node.right, self._pruner.known)
        if kind == _NUMBER and value is not None:
            return self.literal(value), UNARY
        return f"({self.declared('', kind).strip()}){self._text(node.right, UNARY)}", UNARY

    def _call(self, name: str, args: list[ast.expr]) -> Printed:
        if name in self._source.functions or name in ("sizeof", "memset", "copy", "clear", "next_spike"):
            self.add(name)
            self.used.add(name)
            return f"{self._own(name)}({', '.join(map(self._text, args))})", ATOM
        if name in ("wide", "any_lane", "as_number"):
            return self._expression(args[0]) if value_of(args[0], {}) is None else (self._real(args[0]), UNARY)
        if name in ("min", "max"):
            a, b = (self._text(arg, SUM) for arg in args)
            return f"{a} {'<' if name == 'min' else '>'} {b} ? {a} : {b}", CHOICE
        if name == "choose":
            return f"{self._text(args[0], OR)} ? {self._real(args[1], OR)} : {self._real(args[2], OR)}", CHOICE
        if name == "divide":
            return f"{self._real(args[0], PRODUCT)} / {self._real(args[1], UNARY)}", PRODUCT
        if name in _MASKS:
            return f" {_MASKS[name]} ".join(self._real(arg, SUM) for arg in args), COMPARISON
        if name in _TESTS:
            return _TESTS[name].format(*map(self._real, args)), UNARY
        plain = name.removeprefix("v")
        name = "fabs" if name == "abs" else _LIBRARY[plain] + self._suffix if plain in _LIBRARY else plain
        self.used.add(name := _RENAMED.get(f"v{name}", name))
        return f"{name}({', '.join(map(self._real, args))})", ATOM

    def _type(self, node: Any) -> Type:
        """As much of an expression's type as tells structs, pointers and masks apart."""
        match node:
            case ast.Name(id=name):
                return self._scope.get(name, _NUMBER)
            case ast.Attribute():
                return self._source.structs[self._type(node.value).name][node.attr]
            case ast.Subscript():
                return self._type(node.value).element
            case ast.BinOp(op=ast.Pow(), left=ast.Call(args=[ast.Constant(value=str() as kind)])):
                return Type.of(kind)
            case ast.BinOp(left=inner) | ast.UnaryOp(operand=inner) | ast.IfExp(body=inner):
                return self._type(inner)
            case ast.Call(func=ast.Name(id=name)):
                function = self._pruner.function(name)
                return function.result if function else _MASK if name in _MASKS or name in _TESTS else _NUMBER
        return _NUMBER
