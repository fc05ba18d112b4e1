"""A prepared request to the driver, which can be performed many times."""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...dsl.exceptions import DataError
from .. import resources
from . import interface
from .interface import Member, Verdict, fill
from .libraries import Libraries

_Item = TypeVar("_Item")
_MEMORY, _REMEDY = "The kernel's working memory", "Use fewer units, substeps or threads, or a lower memory=."
_ABORTED, _MEMBER = int(Verdict.ABORTED), np.dtype(Member)


class Result(NamedTuple):
    """What a call found, with a row for each member."""

    scores: list[list[float]]  # the loss, and how many units miss the goal
    gradients: np.ndarray  # of the trained values, in float64
    finite: bool  # whether the first member's are

    @property
    def loss(self) -> float:
        return self.scores[0][0]

    @property
    def unmet(self) -> float:
        return self.scores[0][1]

    @property
    def gradient(self) -> np.ndarray:
        return self.gradients[0]


def taken(idle: list[_Item]) -> _Item | None:
    """Take an item out of a pool that threads share."""
    try:
        return idle.pop()
    except IndexError:
        return None


class Call:
    """A job, and the arrays that it points at, with a row for each member. Write the inputs, and `perform` it.

    Each thread takes `share` members at a time. If that is all of them, the threads share their trials instead.
    """

    def __init__(self, libraries: Libraries, job: Any, states: np.ndarray, share: int, threads: int) -> None:
        self.libraries, self.job, self.states = libraries, job, states  # a state begins with the packed parameters
        shares = math.ceil(len(states) / share)
        threads, rows = min(threads, shares) if shares > 1 else threads, shares * job.together
        self.members, self.scores = np.zeros(len(states), _MEMBER), np.zeros((rows, 2))  # the loss, and `unmet`
        self.seeds = self.members["seed"]
        self.gradients = np.zeros((rows, job.trained + 1))  # the last entry is spare
        arrays = {name: getattr(self, name) for name in ("members", "states", "scores", "gradients")}
        fill(job, member_count=len(states), state_size=states.shape[1], **arrays)
        resources.require(libraries.memory_needed(ctypes.addressof(job)) * threads, _MEMORY, _REMEDY)
        self.struct = interface.Call(ctypes.addressof(job), threads, share)
        self.address = ctypes.addressof(self.struct)

    def __call__(self, packed: np.ndarray) -> Call:
        self.states[:] = packed[..., : self.states.shape[1]]
        self.perform()
        return self

    def perform(self, buffers: Any = None) -> bool:
        """Run the job, and return whether its results are finite."""
        verdict = self.libraries.perform_for_python(self.address, buffers)
        if self.libraries.lender:
            self.libraries.lender.raise_failure()
        if verdict == _ABORTED:
            raise DataError(f"{_MEMORY} does not fit. {_REMEDY}")
        return not verdict
