"""Drives a network with symbols."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...runtime.data import sequences as coding
from ...runtime.data.rows import with_one_row
from ...runtime.data.trials import Trials
from ...runtime.execution.runs import Run
from ...runtime.model import Model, require_model
from ..representations.states import joined
from .alphabets import Alphabet, codebook, driving

RANDOM_SEQUENCES, RANDOM_LENGTH = 200, 50


class Driver:
    """Feeds symbols to a network, without noise. A state is the concatenated activations of all state variables."""

    def __init__(self, model: Model, params: Any, symbols: Any, hold: int | None, dt: float | None, start: Any) -> None:
        self.model, self._inputs = require_model(model), driving(model)
        system, packing = model._system, model._packing
        read = system.parameters_read([*system.velocities.values(), *system.outputs.values()])
        self._params = packing.unpack(packing.pack(with_one_row(packing.parameters, params, read, "Reading symbols")))
        if not self._inputs or not model.variables:
            raise DataError(f"The network {model.name!r} needs inputs and units with state to be driven by symbols.")
        if symbols is None:
            raise DataError(
                "symbols is None, which alphabet() returns for trials that are not symbolic. Pass a dict from "
                "symbols to input patterns."
            )
        self._known = symbols if isinstance(symbols, Alphabet) else None
        self.asked = self._known._asked if self._known else {}
        if self._known:
            hold = self._known.hold if hold is None else hold
            dt = self._known.dt if dt is None else dt
            start = self._known.start if start is None else start
        book = codebook(model, symbols)
        assert book is not None
        self.symbols: tuple[Hashable, ...] = tuple(book)
        self._patterns = np.array(list(book.values()))
        if not model.discrete and (dt is None or (hold is None and self._patterns.shape[1] == 1)):
            raise DataError(
                f"The network {model.name!r} runs in continuous time. Say how long a symbol lasts, "
                "with hold= (in samples) and dt=."
            )
        self.hold, self._dt = coding.holding(book, hold), 1.0 if dt is None else dt
        if not isinstance(start, Mapping | None):
            raise DataError(f"start is {values.shown(start)}. Use a dict from state variables to activations.")
        self._start = {name: values.real_array(a, "start").reshape(1, -1) for name, a in (start or {}).items()}

    def streams(self, sequences: Any, seed: int = 0) -> list[np.ndarray]:
        """Convert sequences to symbol indices. Without any, use the alphabet's, or else uniformly random ones."""
        rng = np.random.default_rng(values.whole(seed, "seed", 0, 2**63 - 1))
        if sequences is None and self._known is None:
            return list(rng.integers(len(self.symbols), size=(RANDOM_SEQUENCES, RANDOM_LENGTH)))
        given = self._known.sequences if self._known and sequences is None else coding.listed(sequences, "sequences")
        streams = [coding.numbered(items, self.symbols, f"Sequence {at}") for at, items in enumerate(given)]
        if not all(map(len, streams)):
            raise DataError("One of the sequences is empty. Give each one symbol or more.")
        return streams

    def read(self, streams: list[np.ndarray], output: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the state after each symbol and the output of the group `output`, with the streams concatenated."""
        run = self._run(streams, self._start)
        trials = np.repeat(np.arange(len(streams)), [len(stream) for stream in streams])
        ends = (np.concatenate([np.arange(len(stream)) for stream in streams]) + 1) * self.hold
        states = joined(self.model, {name: run.a[name][trials, ends] for name in self.model.variables})
        if output is None:
            return states, states[:, :0]
        # A layer that reads the inputs directly already sees the next symbol at this sample, so read it one earlier.
        system = self.model._system
        sources = system.sources([system.outputs[output]])
        at_once = any(system.data[name] in sources for name in self._inputs)
        return states, run.out[output][trials, ends - at_once]

    def apply(self, symbol: int, states: np.ndarray) -> np.ndarray:
        """Return the state to which one symbol takes each of `states`."""
        final = self._run([np.array([symbol])], _split(states, self.model.variables), last=True).final
        return joined(self.model, final)

    def _run(self, streams: list[np.ndarray], start: dict[str, np.ndarray], last: bool = False) -> Run:
        data = _split(coding.held([self._patterns[stream] for stream in streams], self.hold), self._inputs)
        lengths = [len(stream) * self.hold + 1 for stream in streams]
        trials = Trials(dt=self._dt, data=data, start=start, lengths=lengths)
        return self.model.simulate(self._params, trials, noise=False, last=last)


def _split(array: np.ndarray, sizes: dict[str, int]) -> dict[str, np.ndarray]:
    return dict(zip(sizes, np.split(array, np.cumsum(list(sizes.values()))[:-1], axis=-1), strict=True))
