"""Lets a start read other variables, at their own starting values."""

from __future__ import annotations

import functools
import graphlib

import sympy as sp

from ...dsl.exceptions import DeclarationError
from ..ir.arrays import Role
from ..ir.functions import Choose, Given
from .translation import Translator


def resolve_starts(translate: Translator, overridable: bool) -> None:
    """Replace the activations that the starts read. With `overridable`, a start that a trial gives counts instead."""
    builder, system = translate.builder, translate.system

    @functools.cache
    def initial(name: str) -> str:
        if not overridable:
            return system.starts[name]
        where = translate.range(translate.network.groups[name].a)
        given = builder.array(f"given_{name}", f"{name}.given", Role.DATA, *where)
        system.given_starts[name] = given.array
        value = Choose(sp.Eq(Given(sp.S.One, given), 0), system.arrays[system.starts[name]].ref, given)
        return builder.value(f"initial_{name}", f"{name}.initial", value, *where, hoist=False).array

    reads = {name: _variables_read(translate, name) for name in system.starts}
    try:
        order = list(graphlib.TopologicalSorter(reads).static_order())
    except graphlib.CycleError as cycle:
        loop = cycle.args[1]
        raise DeclarationError(
            f"The start of {loop[0]!r} depends on itself ({' → '.join(loop)}). Give one of these a start that reads "
            "only parameters and data."
        ) from None
    for name in filter(reads.get, order):
        changed = {system.activations[other]: initial(other) for other in reads[name]}
        system.starts[name] = builder.reading(system.starts[name], changed, "0")


def _variables_read(translate: Translator, name: str) -> list[str]:
    system = translate.system
    sources = system.sources([system.starts[name]])
    if not system.sources(sources.intersection(system.recalled)).isdisjoint(system.states):
        raise DeclarationError(
            f"The start of {name!r} reads a delayed state, which has no past yet. Read that state without the delay."
        )
    return [other for other in system.starts if system.activations[other] in sources]
