"""Reads the small part of Cython that kernels use: enums, structs, and functions whose bodies are nearly Python."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_TYPE = r"(?:const )?(?:volatile )?\w+\**"
_DECLARATION = re.compile(rf"({_TYPE}) (\w+)((?:\[.+?\])*)")
_FUNCTION = re.compile(rf"cdef (?:inline )?({_TYPE}) (\w+)\((.*?)\) noexcept nogil:(.*)", re.DOTALL)
_LOCALS = re.compile(rf"^( *)cdef ({_TYPE})((?:\[.+?\])*) (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Type:
    base: str  # with `const`, if it has one
    pointers: int = 0
    sizes: tuple[str, ...] = ()  # of an array

    @classmethod
    def of(cls, text: str, sizes: str = "") -> Type:
        return cls(text.rstrip("*"), text.count("*"), tuple(re.findall(r"\[(.+?)\]", sizes)))

    @property
    def name(self) -> str:
        return self.base.split()[-1]

    @property
    def element(self) -> Type:
        return Type(self.base, self.pointers - (not self.sizes), self.sizes[1:])


@dataclass
class Function:
    result: Type
    parameters: dict[str, Type]
    summary: str
    body: list[ast.stmt]  # a comment is a string, `<T>x` is `cast("T") ** x`, and `&x` is `address ** x`
    locals: dict[str, Type] = field(default_factory=dict)


class Source:
    """A kernel's text with its includes written out. A function is parsed only when it is asked for."""

    def __init__(self, text: str) -> None:
        self.constants: dict[str, int] = {}
        self.structs: dict[str, dict[str, Type]] = {}
        self.functions: dict[str, re.Match[str]] = {}
        for block in re.split(r"\n(?=[a-z#])", re.sub(r"(?<=\S)  # .*", "", text)):
            lines = [line.strip() for line in block.splitlines()[1:] if line.strip()[:1] not in "#"]
            if block.startswith("cdef enum"):
                for place, entry in enumerate(", ".join(lines).split(", ")):
                    name, _, value = entry.partition(" = ")
                    self.constants[name] = self.size(value) if value else place
            elif block.startswith("cdef struct"):
                self.structs[re.split(r"\W", block)[2]] = _declared(lines)
            elif match := _FUNCTION.match(block):
                self.functions[match[2]] = match

    def size(self, text: str) -> int:
        """The value of an expression of constants."""
        found = value_of(ast.parse(text, mode="eval").body, {"LANES": 1} | self.constants)
        assert found is not None, text
        return int(found)

    def function(self, name: str) -> Function:
        result, _, parameters, text = self.functions[name].groups()
        function = Function(Type.of(result), _declared(map(str.strip, parameters.split(","))), "", [])

        def declare(line: re.Match[str]) -> str:
            """Note a line's locals, and leave only their first values."""
            indent, kind, sizes, rest = line.groups()
            entries: Any = ast.parse(f"[{_as_python(rest).replace(' = ', ' := ')}]", mode="eval").body
            function.locals |= {getattr(entry, "target", entry).id: Type.of(kind, sizes) for entry in entries.elts}
            firsts = (entry for entry in entries.elts if isinstance(entry, ast.NamedExpr))
            return indent + ("; ".join(f"{entry.target.id} = {ast.unparse(entry.value)}" for entry in firsts) or "pass")

        if summary := re.match(r'\s*"""(.*?)"""', text, re.DOTALL):
            function.summary, text = re.sub(r"\n +", "\n", summary[1]).strip(), text[summary.end() :]
        lines = []
        for line in _LOCALS.sub(declare, textwrap.dedent(text)).splitlines():
            code, mark, comment = line.partition("# ")
            lines.append(code + repr(comment) if mark else _as_python(line))
        function.body = ast.parse("\n".join(lines).strip()).body
        return function


def _declared(lines: Any) -> dict[str, Type]:
    return {match[2]: Type.of(match[1], match[3]) for line in lines if (match := _DECLARATION.fullmatch(line))}


def _as_python(code: str) -> str:
    """`**` binds as tightly as C's casts and `&` do, and kernels never use it."""
    return re.sub(r"&(?=[\w(])", "address ** ", re.sub(rf"<({_TYPE})>", r'cast("\1") ** ', code))


def value_of(node: ast.expr, known: Mapping[str, float]) -> float | None:
    """The value of an expression if it follows from `known`, which holds the values of names and other expressions."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name() | ast.Attribute() | ast.Subscript():
            return known.get(ast.unparse(node))
        case ast.UnaryOp(op=ast.Not() | ast.USub()) if (value := value_of(node.operand, known)) is not None:
            return -value if isinstance(node.op, ast.USub) else not value
        case ast.IfExp() if (value := value_of(node.body, known)) == value_of(node.orelse, known):
            return value
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            a, b = value_of(left, known), value_of(right, known)
            if a is None or b is None:
                return 0 if isinstance(op, ast.Mult) and any(x == 0 and isinstance(x, int) for x in (a, b)) else None
            results = {ast.Add: a + b, ast.Sub: a - b, ast.Mult: a * b}
            return (results | {ast.Eq: a == b, ast.NotEq: a != b, ast.Gt: a > b, ast.Lt: a < b}).get(type(op))
    return None
