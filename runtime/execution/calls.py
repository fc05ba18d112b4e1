"""A prepared request to the driver, which can be performed many times."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dsl.exceptions import DataError
from .. import resources
from . import interface
from .interface import Verdict, fill
from .libraries import Libraries

_MEMORY, _REMEDY = "The kernel's working memory", "Use fewer units, substeps or threads, or a lower memory=."
_ABORTED = int(Verdict.ABORTED)


class Call:
    """Jobs on threads. The threads share a single job, or else take different ones."""

    def __init__(self, libraries: Libraries, jobs: Sequence[Any], threads: int) -> None:
        addresses = [ctypes.addressof(job) for job in jobs]
        memory, threads = libraries.memory_needed(addresses[0]), min(threads, len(jobs)) if jobs[1:] else threads
        resources.require(memory * threads, _MEMORY, _REMEDY)
        self.libraries, self.jobs = libraries, jobs
        pointers = (ctypes.c_void_p * len(jobs))(*addresses)
        self.struct = fill(interface.Call(), jobs=pointers, job_count=len(jobs), threads=threads, memory=memory)
        self.address = ctypes.addressof(self.struct)

    def perform(self, buffers: Any = None) -> bool:
        """Run the jobs, and return whether an objective's or a layer's run was finite."""
        verdict = self.libraries.perform_for_python(self.address, buffers)
        if self.libraries.lender:
            self.libraries.lender.raise_failure()
        if verdict == _ABORTED:
            raise DataError(f"{_MEMORY} does not fit. {_REMEDY}")
        return not verdict


class Evaluator(Call):
    """A call of one task, with a row of each array for each set of parameters. Write the inputs, and `perform` it."""

    states: np.ndarray  # the packed parameters
    seeds: np.ndarray
    scores: np.ndarray  # the loss, and how many units miss the goal
    gradients: np.ndarray  # of the trained values in float64, and then a spare entry

    def __call__(self, packed: np.ndarray) -> Evaluator:
        self.states[:] = packed[..., : self.states.shape[1]]
        self.perform()
        return self
