"""Copies the petab library's parse of a formula into the tree that SBML's formulas have. Nothing is evaluated."""

from __future__ import annotations

from typing import Any

from ...dsl import values
from ..sbml.formulas import Formula, Tree
from ..sbml.places import Place
from . import limits
from .tables import ID, NUMBER, Row, comma_hint

_CHAINS = {"+": "plus", "-": "plus", "*": "times", "/": "times"}
_OPERATORS = {"^": "power", "&&": "and", "||": "or", "==": "eq", "!=": "neq"}
_OPERATORS |= {"<": "lt", "<=": "leq", ">": "gt", ">=": "geq"}
_CIRCULAR = [
    arc + name + h for arc in ("", "arc") for name in ["sin", "cos", "tan", "cot", "sec", "csc"] for h in ("", "h")
]
_ARITIES: dict[str, tuple[int, ...]] = {"pow": (2,), "min": (2,), "max": (2,), "log": (1, 2)}
_ARITIES |= dict.fromkeys([*_CIRCULAR, "exp", "ln", "abs", "sqrt", "sign", "log2", "log10"], (1,))


def number(value: float) -> Tree:
    return Tree("number", value=value)


class Parser:
    """Parses each different text once."""

    def __init__(self) -> None:
        self._trees: dict[str, Tree] = {}
        self._tokens = 0

    def __call__(self, text: str, row: Row, column: str) -> Formula:
        if text not in self._trees:
            self._trees[text] = self._parse(text, row.place._replace(what=f"the {column} {values.shown(text)}"))
        return Formula(self._trees[text], row.place)

    def _parse(self, text: str, place: Place) -> Tree:
        text = text.replace("**", "^").replace("\N{MINUS SIGN}", "-")
        if NUMBER.fullmatch(text) or ID.fullmatch(text):
            return _leaf(text, place)
        from antlr4 import CommonTokenStream, InputStream
        from petab.v1.math.sympify import MathErrorListener, PetabMathExprLexer, PetabMathExprParser

        lexer = PetabMathExprLexer(InputStream(text))
        parser = PetabMathExprParser(stream := CommonTokenStream(lexer))
        for stage in (lexer, parser):
            stage.removeErrorListeners()
            stage.addErrorListener(MathErrorListener())
        try:
            count = stream.fetch(limits.FORMULA_TOKENS + 1)
            self._tokens += count
            if count > limits.FORMULA_TOKENS or self._tokens > limits.TOKENS:
                raise place.error(
                    f"A formula can have at most {limits.FORMULA_TOKENS:,} parts, and a problem {limits.TOKENS:,}."
                )
            parsed = parser.petabExpression().getChild(0)
        except RecursionError:
            raise _too_deep(place) from None
        except ValueError as fault:
            raise place.error(f"This is not a formula of PEtab. {str(fault)[:200]}.{comma_hint(text)}") from None
        waiting = [tree := _tree(parsed, place, 0)]
        for _ in range(3 * limits.FORMULA_TOKENS):  # each sign() doubles its argument
            if not waiting:
                return tree
            waiting += waiting.pop().args
        raise _too_deep(place)


def _too_deep(place: Place) -> Exception:
    return place.error(f"It is nested over {limits.FORMULA_DEPTH} deep. Split it with assignment rules in the model.")


def _leaf(text: str, place: Place) -> Tree:
    if NUMBER.fullmatch(text):
        return number(float(text))
    if text == "time" or text.lower() in ("true", "false"):
        return Tree(text.lower())
    return Tree("name", value=text)


def _operator(node: Any) -> str:
    """The sign between two operands, or ""."""
    between = node.getChildCount() == 3 and node.getChild(0).getChildCount()
    return node.getChild(1).getText() if between else ""


def _tree(node: Any, place: Place, depth: int) -> Tree:
    while node.getChildCount() == 1:
        node = node.getChild(0)
    if not node.getChildCount():
        return _leaf(node.getText(), place)
    if depth > limits.FORMULA_DEPTH:
        raise _too_deep(place)

    def inner(child: Any) -> Tree:
        return _tree(child, place, depth + 1)

    if (sign := _operator(node)) in _CHAINS:  # a long sum is a deep tree, so it is taken apart by a loop
        kind, terms = _CHAINS[sign], []
        while _CHAINS.get(sign := _operator(node)) == kind:
            term = inner(node.getChild(2))
            inverse = Tree("minus", (term,)) if sign == "-" else Tree("divide", (number(1), term))
            terms.append(inverse if sign in "-/" else term)
            node = node.getChild(0)
        return Tree(kind, (inner(node), *reversed(terms)))
    if sign:
        return Tree(_OPERATORS[sign], (inner(node.getChild(0)), inner(node.getChild(2))))
    first = node.getChild(0).getText()
    if first in ("(", "+", "-", "!"):
        operand = inner(node.getChild(1))
        return operand if first in "(+" else Tree("minus" if first == "-" else "not", (operand,))
    return _call(first, tuple(map(inner, node.getChild(2).children[::2])), place)


def _call(name: str, args: tuple[Tree, ...], place: Place) -> Tree:
    if name == "piecewise":
        if len(args) % 2 == 0:
            raise place.error("piecewise takes pairs of a value and its condition, and then the value otherwise.")
        return Tree(name, args)
    if name not in _ARITIES:
        raise place.error(f"PEtab has no function {values.shown(name)}.{values.suggestion(name, _ARITIES)}")
    if len(args) not in _ARITIES[name]:
        raise place.error(f"It gives {name} {len(args)} argument(s), and it takes {_ARITIES[name][0]}.")
    if name == "sign":
        above, below = (Tree(relation, (*args, number(0))) for relation in ("gt", "lt"))
        return Tree("piecewise", (number(1), above, number(-1), below, number(0)))
    if name in ("log2", "log10"):
        return Tree("log", (number(float(name[3:])), *args))
    if name == "log":  # MathML has the base first
        return Tree("log" if args[1:] else "ln", args[::-1])
    return Tree({"pow": "power", "sqrt": "root"}.get(name, name), args)
