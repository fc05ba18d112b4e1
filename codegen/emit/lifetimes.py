"""Finds the arrays that can be local variables of the kernel's functions, and so can stay in registers."""

from __future__ import annotations

from collections.abc import Iterable

from ..ir.arrays import Role, Side
from ..ir.program import Program
from ..ir.system import System

_LARGEST, _MOST = 8, 512  # limits in vectors, per array and in total, so that they fit on a thread's stack


def local_arrays(system: System, programs: Iterable[Program]) -> set[tuple[str, Side]]:
    """The small arrays that no function passes to another function or to the driver."""
    handed = {part for array in system.arrays.values() for part in array.parts or ()}
    shown = {*system.quantities.values(), *system.outputs.values(), system.error, system.speed, system.unmet}
    written: dict[tuple[str, Side], None] = {}
    shared = {(name, side) for name in shown for side in (Side.VALUE, Side.TANGENT)}
    for program in programs:
        own = dict.fromkeys((term.result.array, term.result.side) for term in program.terms)
        written |= own
        shared |= {(ref.array, ref.side) for term in program.terms for ref in term.reads} - own.keys()
        shared |= {(ref.array, ref.side) for ref in program.inputs if ref.side is Side.ADJOINT}
        shared |= {(ref.array, ref.side) for ref in program.outputs}
    found, room = set(), _MOST
    for name, side in written:
        array = system.arrays[name]
        plain = array.role is Role.VALUE and array.parts is None and name not in handed
        if plain and (name, side) not in shared and 0 < array.size <= min(_LARGEST, room):
            found.add((name, side))
            room -= array.size
    return found
