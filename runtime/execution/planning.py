"""Chooses the layout of the lanes, the number of threads, and the length of the tape."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...codegen.emit.structs import stored
from ...codegen.ir.system import ACTIVATIONS
from ...codegen.kernel import Kernel
from ..build.toolchain import Toolchain
from .inputs import BoundTrials

# Each lane gets its own copy of the weights: always up to TINY weights, and up to SMALL if lanes would be empty.
TINY, SMALL = 128, 1024
_LARGE_STATE = 50
_SECONDS_AN_OPERATION = 1e-10  # on a whole vector; only its order of magnitude matters
_WORTH_SHARING = 1e-4  # the least seconds of work between two barriers that justify sharing a batch
_WORTH_A_THREAD = 3e-4
_READ_AHEAD = 256  # samples that are loaded at a time when there is no tape


@dataclass(frozen=True)
class Plan:
    layout: str  # as in lanes.h
    lanes_each: int
    together: int  # members that share a vector
    threads: int
    segment: int
    budget: int  # for each thread
    seconds: float  # a rough estimate of the time of one pass over the trials, for all members

    def threads_for(self, passes: int = 1) -> int:
        return self.threads if self.seconds * passes > _WORTH_A_THREAD else 1


class Planner:
    def __init__(self, kernel: Kernel, evaluations: int, itemsize: int, toolchain: Toolchain) -> None:
        lanes = toolchain.vector_bytes // itemsize
        system, structs = kernel.system, kernel.structs
        self._weights, self._lanes, self._itemsize = sum(map(stored, structs.weights)), lanes, itemsize
        self._state, self._taped = system.arrays[ACTIVATIONS].size, structs.kept_size * evaluations
        # Another width may mean another build. With a log that takes long, so it pays only for a large state.
        self._has_half = toolchain.has_half_vectors and (not kernel.logged or self._state >= _LARGE_STATE)
        self._remembered = 10 * sum(system.arrays[delay.present].size for delay in system.delays)
        if kernel.logged:  # the log grows as needed, so estimate one step per sample and a few jumps
            self._taped += 4 * structs.kept_size
        self._operations = evaluations * kernel.operations

    def layout(self, batch: int, members: int, online: bool) -> str:
        """Choose the layout. The number of members affects the choice only between layouts that give the same bits."""
        weights, lanes = self._weights, self._lanes
        if batch == 1:
            # Online, copying the weights into every lane at each step would cost more than the step.
            narrow = weights <= TINY and self._state < 8 and not (online and members == 1)
            return "ACROSS_SEEDS" if narrow or (weights <= SMALL and members >= max(lanes // 2, 2)) else "ACROSS_UNITS"
        if weights <= TINY or (weights <= SMALL and batch <= lanes // 2):
            return "ACROSS_SEEDS"
        return "ACROSS_UNITS" if weights > SMALL and batch <= lanes // 4 else "ACROSS_TRIALS"

    def plan(
        self,
        bound: BoundTrials,
        *,
        threads: int,
        budget: int,
        passes: int,
        members: int,
        batch: int,
        window: int,
        built: bool,
    ) -> Plan:
        """`passes` is the cost of a sample, in evaluations of the dynamics. A `budget` of 0 means there is no tape.

        If the kernel is already `built` across seeds, half-width vectors are not worth another build.
        """
        layout, samples = self.layout(batch, members, window > 0), bound.struct.samples
        lanes = 1 if layout == "ACROSS_UNITS" else self._lanes
        if layout == "ACROSS_SEEDS" and self._has_half and not built and batch * members <= lanes // 2:
            layout, lanes = "ACROSS_HALF", lanes // 2
        lanes_each = lanes if layout == "ACROSS_TRIALS" else min(batch, lanes)
        together = lanes // lanes_each
        groups, blocks = math.ceil(members / together), math.ceil(batch / lanes_each)
        a_sample = (self._operations * passes + 300) * _SECONDS_AN_OPERATION
        if groups == 1:  # the threads share each batch
            threads = min(threads, blocks) if a_sample * (window or samples) * blocks > _WORTH_SHARING else 1
        else:
            threads = min(threads, groups)
        segment = _READ_AHEAD
        if budget:
            gathered = sum(stream.units for stream in bound.streams if stream.sample_step) + 5
            fitting = budget // threads // ((self._taped + gathered) * lanes * self._itemsize)
            # With segments shorter than this square root, the checkpoints would take more memory than the tape.
            checkpoint = self._state + bound.struct.history * self._remembered
            segment = max(fitting, math.isqrt(samples * checkpoint // (self._taped + gathered)), 1)
        seconds = a_sample * samples * math.ceil(bound.trials.count / lanes_each) * groups
        return Plan(layout, lanes_each, together, threads, min(segment, samples), budget // threads, seconds)
