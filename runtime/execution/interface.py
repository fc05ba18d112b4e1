"""The driver's structs and enums for ctypes. They are parsed from the driver's source, so the two always agree."""

from __future__ import annotations

import ctypes
import enum
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from ...codegen.emit.rendering import INCLUDE

DRIVER = Path(__file__).parent / "driver"
_TEXT = "\n".join(path.read_text(encoding="utf-8") for path in (INCLUDE / "interface.pxi", DRIVER / "job.pxi"))


def _declared(name: str) -> list[list[str]]:
    body = re.split(rf"^cdef \w+ {name}:.*\n", _TEXT, flags=re.MULTILINE)[1].split("\ncdef ")[0]
    return [words for line in body.splitlines() if (words := line.partition("#")[0].split())]


def _enum(name: str) -> Any:
    return enum.IntEnum(name, [words[0] for words in _declared(name)], start=0)  # type: ignore[misc]


def _struct(name: str) -> Any:
    """The members of a Job's parts can be set on the Job itself."""
    kinds = {"int64_t": ctypes.c_int64, "double": ctypes.c_double}
    parts = {words[1]: _struct(words[0]) for words in _declared(name)[1:]} if name == "Job" else {}
    fields = [(words[-1], parts.get(words[-1]) or kinds.get(words[-2], ctypes.c_void_p)) for words in _declared(name)]
    return type(name, (ctypes.Structure,), {"_anonymous_": list(parts), "_fields_": fields, "__slots__": ("_arrays",)})


Task, Weighting, Rule, Status = map(_enum, ("Task", "Weighting", "Rule", "Status"))
Ending, Failure, Verdict = map(_enum, ("Ending", "Failure", "Verdict"))
Stream, Output, Sums, RowSlot, Direction = map(_struct, ("Stream", "Output", "Sums", "RowSlot", "Direction"))
Score, Outcome, Firing, Member, Job = map(_struct, ("Score", "Outcome", "Firing", "Member", "Job"))
Copy, Call, Bound = *map(_struct, ("Copy", "Call")), dict(Job._fields_)["bound"]


def array_of(struct: Any, items: list[Any]) -> Any:
    array = (struct * len(items))(*items)
    array.items = items  # they keep alive what they point at
    return array


def changed(struct: Any, **members: Any) -> Any:
    """A copy of a struct, with these members."""
    copy = type(struct).from_buffer_copy(struct)
    copy._arrays = struct._arrays | members
    return point(copy, members)


def fill(struct: Any, **members: Any) -> Any:
    """Set members of a struct, which keeps alive the arrays that it points at."""
    struct._arrays = getattr(struct, "_arrays", {}) | members
    return point(struct, members)


def point(struct: Any, members: dict[str, Any]) -> Any:
    """The same, for arrays that the caller keeps alive."""
    for name, value in members.items():
        if isinstance(value, np.ndarray):
            assert value.flags.c_contiguous, name
            value = value.ctypes.data
        elif isinstance(value, ctypes.Array):
            value = ctypes.addressof(value)
        setattr(struct, name, value)
    return struct


def output(array: np.ndarray | None, offset: int, units: int) -> Any:
    """An Output that copies `units` of the kernel's vectors into an array of shape `(trials, samples or 1, ...)`."""
    if array is None:
        return Output(None, offset, units)
    sample_step = math.prod(array.shape[2:])
    return fill(
        Output(None, offset, units, array.shape[1] * sample_step, sample_step * (array.shape[1] > 1)), values=array
    )


def outputs(name: str, found: list[Any]) -> dict[str, Any]:
    """The members of a Job for one list of outputs."""
    return {f"{name}s": array_of(Output, found), f"{name}_count": len(found)}
