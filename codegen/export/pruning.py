"""Removes from a kernel's functions whatever cannot run in one exported network."""

from __future__ import annotations

import ast
from collections.abc import Container, Mapping
from typing import Any

from .parsing import Function, Source, value_of


class Pruner(ast.NodeTransformer):
    """Drops the branches and loops that `known` rules out, and then the calls of functions that are left empty.

    The functions in `supplied` are written in C, and are left alone.
    """

    def __init__(self, source: Source, known: Mapping[str, float], supplied: Container[str]) -> None:
        self.source, self.known, self._supplied = source, known, supplied
        self._functions: dict[str, Function] = {}

    def function(self, name: str) -> Function | None:
        if name not in self.source.functions or name in self._supplied:
            return None
        if name not in self._functions:
            function = self._functions[name] = self.source.function(name)
            function.body = self._block(function.body)
        return self._functions[name]

    def visit_Pass(self, node: ast.Pass) -> Any:
        return []

    def visit_If(self, node: ast.If) -> Any:
        test = self.visit(node.test)
        if (holds := value_of(test, self.known)) is not None:
            return self._block(node.body if holds else node.orelse)
        body, otherwise = self._block(node.body), self._block(node.orelse)
        return ast.If(test, body, otherwise) if body or otherwise else []

    def visit_For(self, node: Any) -> Any:
        node.iter = self.visit(node.iter)
        node.body = [] if value_of(node.iter.args[-1], self.known) == 0 else self._block(node.body)
        return node if node.body else []

    def visit_While(self, node: ast.While) -> Any:
        return ast.While(self.visit(node.test), self._block(node.body), [])

    def visit_Expr(self, node: Any) -> Any:
        if not isinstance(call := node.value, ast.Call):
            return node
        function = self.function(name := ast.unparse(call.func))
        counts = call.args[-1:] if name in ("copy", "clear") else []
        if function:
            counts = [
                arg for parameter, arg in zip(function.parameters, call.args, strict=True) if parameter == "count"
            ]
        if (function and not function.body) or any(value_of(count, self.known) == 0 for count in counts):
            return []
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        function = self.function(ast.unparse(node.func))
        match function and function.body:
            case [ast.Return(value=ast.Constant(value=bool()) as always)]:
                return always
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        node.test = self.visit(node.test)
        if (holds := value_of(node.test, self.known)) is None:
            return self.generic_visit(node)
        return self.visit(node.body if holds else node.orelse)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        deciding, kept = isinstance(node.op, ast.Or), []
        for part in map(self.visit, node.values):
            if (value := value_of(part, self.known)) is None:
                kept.append(part)
            elif bool(value) == deciding:
                if not any(isinstance(each, ast.Call) for earlier in kept for each in ast.walk(earlier)):
                    return ast.Constant(deciding)
                kept.append(ast.Constant(deciding))
                break
        return ast.BoolOp(node.op, kept) if kept[1:] else kept[0] if kept else ast.Constant(not deciding)

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        kept: list[ast.stmt] = []
        comments: list[ast.stmt] = []  # these go if the statement below them does
        for statement in statements:
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
                comments.append(statement)
                continue
            new = self.visit(statement)
            kept += comments + (new if isinstance(new, list) else [new]) if new else []
            comments = []
            if kept and isinstance(kept[-1], ast.Return | ast.Continue | ast.Break):
                break
        return kept
