"""Turns formulas into the DSL's expressions, with the model's functions written out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import sympy as sp

from ...dsl import values
from ...dsl.exceptions import DeclarationError
from . import limits, mathml
from .formulas import Formula, Tree
from .model import Model


class Scope(NamedTuple):
    """What the model's ids stand for."""

    value: Callable[[str], sp.Expr]
    rate: Callable[[str], sp.Expr]
    local: Mapping[str, str] = {}


class _Argument(NamedTuple):
    value: Any
    name: str | None  # the id, if nothing else was passed, for rateOf


class Evaluator:
    def __init__(self, model: Model) -> None:
        self._model, self._steps = model, 0

    def __call__(self, formula: Formula, scope: Scope) -> Any:
        """Return an expression or a condition."""
        steps, calling = 0, list[str]()

        def name_of(tree: Tree, bound: Mapping[str, _Argument] | None) -> str | None:
            if tree.kind != "name":
                return None
            if bound is not None and tree.value in bound:
                return bound[tree.value].name
            if bound is not None:
                raise DeclarationError(
                    f"The function {calling[-1]!r} reads {values.shown(tree.value)}, which is not one of its arguments."
                )
            return self._known(scope.local.get(tree.value, tree.value))

        def evaluate(tree: Tree, bound: Mapping[str, _Argument] | None) -> Any:
            nonlocal steps
            steps, self._steps = steps + 1, self._steps + 1
            if steps > limits.FORMULA_STEPS or self._steps > limits.MODEL_STEPS:
                raise DeclarationError(
                    f"With its functions written out, a formula can have at most {limits.FORMULA_STEPS:,} parts, and "
                    f"a model {limits.MODEL_STEPS:,}."
                )
            if tree.kind == "number":
                return mathml.number(tree.value)
            if tree.kind == "name":
                name = name_of(tree, bound)
                return scope.value(str(name)) if bound is None else bound[tree.value].value
            if tree.kind == "rate_of":
                if len(tree.args) != 1 or (name := name_of(tree.args[0], bound)) is None:
                    raise DeclarationError("rateOf takes one id, and no other formula.")
                return scope.rate(name)
            args = [evaluate(arg, bound) for arg in tree.args]
            if tree.kind != "function":
                return mathml.apply(tree.kind, args)
            function = self._function(tree, calling)
            passed = (_Argument(value, name_of(arg, bound)) for value, arg in zip(args, tree.args, strict=True))
            inner = dict(zip(function.arguments, passed, strict=True))
            calling.append(tree.value)
            result = evaluate(function.body.tree, inner)
            calling.pop()
            return result

        with formula.place.blamed():
            return evaluate(formula.tree, None)

    def _known(self, name: str) -> str:
        if name not in self._model.entities and name not in self._model.reactions:
            raise DeclarationError(
                f"It reads {values.shown(name)}, which is not a species, compartment, parameter or reaction of the "
                f"model.{values.suggestion(name, self._model.entities)}"
            )
        return name

    def _function(self, call: Tree, calling: list[str]) -> Any:
        name, functions = call.value, self._model.functions
        if name not in functions:
            raise DeclarationError(
                f"It calls {values.shown(name)}, which the model does not define.{values.suggestion(name, functions)}"
            )
        if name in calling:
            raise DeclarationError(f"The function {name!r} calls itself, which SBML does not allow.")
        if len(call.args) != len(functions[name].arguments):
            raise DeclarationError(
                f"It passes {len(call.args)} argument(s) to {name!r}, which takes {len(functions[name].arguments)}."
            )
        return functions[name]
