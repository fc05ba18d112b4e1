"""Drops the code that a kernel's constants rule out. The C compiler would too, but Cython is slow to read it."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Mapping

from ..export.parsing import value_of

_FUNCTION = re.compile(r"cdef (?!public|struct|enum|extern)[^(\n]*?(\w+)\(")
_GUARD = re.compile(r" +(?:(?:el)?if (?P<test>.+)|for \w+ in range\((?P<count>[A-Z_]+)\)):(?:  #.*)?")


def trimmed(text: str) -> str:
    """`text` is Cython with its includes written out."""
    blocks = re.split(r"\n(?=[a-z#])", text)
    enums = "\n".join(block for block in blocks if block.startswith("cdef enum"))
    known = {name: int(value) for name, value in re.findall(r"\b([A-Z_]+) = (\d+)(?=,|$|  #)", enums, re.MULTILINE)}
    names = [match and match[1] for match in map(_FUNCTION.match, blocks)]
    blocks = ["\n".join(_live_lines(block, known)) if block.startswith("cdef") else block for block in blocks]
    unused = {name: block for name, block in zip(names, blocks, strict=True) if name}
    waiting = [block for name, block in zip(names, blocks, strict=True) if not (name or block.startswith("#"))]
    while waiting:
        code = re.sub(r'(?s:""".*?""")|#.*', "", waiting.pop())
        waiting += [unused.pop(word) for word in set(re.findall(r"(?<![.\w])\w+", code)) if word in unused]
    return "\n".join(block for name, block in zip(names, blocks, strict=True) if name not in unused)


def _live_lines(block: str, known: Mapping[str, int]) -> Iterator[str]:
    lines, dead = block.split("\n"), None
    for at, line in enumerate(lines):
        indent = line[: len(line) - len(line.lstrip())]
        if dead is not None and (len(indent) > len(dead) or not line):
            continue
        guard, dead = _GUARD.fullmatch(line), None
        holds = guard and _holds(guard["test"] or guard["count"], known)
        if guard and holds is False:
            dead = indent
            yield f"{indent}{'elif' if line.lstrip().startswith('elif') else 'if'} False: pass"
        elif holds and line.startswith("    if "):
            body = list(itertools.takewhile(lambda own: own.startswith(8 * " "), lines[at + 1 :]))
            if body[-1].startswith("        return"):
                yield from (own[4:] for own in body)
                return
            yield line
        else:
            yield line


def _holds(test: str, known: Mapping[str, int]) -> bool | None:
    """The value of a condition, if the constants with which it begins decide that."""

    def value(node: ast.expr) -> bool | None:
        if not isinstance(node, ast.BoolOp):
            return None if (found := value_of(node, known)) is None else bool(found)
        passing = isinstance(node.op, ast.And)
        return next((own for own in map(value, node.values) if own is not passing), passing)

    return value(ast.parse(re.sub(r"<[\w *]+>|(?<=[( ])&(?=[\w(])", "", test), mode="eval").body)
