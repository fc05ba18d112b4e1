"""Finds the symbols in a network's trials."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...runtime.data import sequences as coding
from ...runtime.data.trials import Trials
from ...runtime.execution.inputs import require_trials
from ...runtime.model import Model, require_model

Codebook = dict[Hashable, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Alphabet(Mapping[Hashable, np.ndarray]):
    """The symbols of some trials, as returned by `dm.analysis.alphabet`. Its constructor is private.

    It is a read-only mapping from each symbol's name to its input pattern.

    Attributes:
        sequences: The trials, as lists of the symbols' names.
        hold: The number of samples that each symbol lasts.
        dt: The time between samples.
        start: The initial activations that all the trials share, by state variable. Empty if the trials give none.
    """

    sequences: list[list[Hashable]]
    hold: int
    dt: float
    start: dict[str, np.ndarray]
    _patterns: Codebook = field(kw_only=True)
    _asked: dict[str, np.ndarray] = field(kw_only=True)  # by group, which units ever have a target

    def __getitem__(self, symbol: Hashable) -> np.ndarray:
        return self._patterns[symbol]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._patterns)

    def __len__(self) -> int:
        return len(self._patterns)

    def __repr__(self) -> str:
        names = values.listed(map(str, self))
        return f"<Alphabet {names}: {len(self.sequences)} sequences, {self.hold} sample(s) a symbol>"


def alphabet(model: Model, trials: Trials, *, symbols: Any = None, most: int = 32) -> Alphabet | None:
    """Find the symbols of which some trials are sequences, to pass to `state_machine` or `operators`.

    Args:
        model: The compiled model that reads the trials.
        trials: The `Trials` to examine.
        symbols: Names for the patterns, as in `dm.sequence_trials`. By default, a symbol is named after its pattern,
            such as "011".
        most: The maximum number of distinct symbols.

    Returns:
        An `Alphabet`, or None if the trials are not sequences of symbols. That is the case if they have more than
        `most` distinct inputs, inputs that never change, uneven steps, clamps, or starts that differ.

    Raises:
        DataError: If the trials or `symbols` do not match the model, or an input is not among `symbols`.
    """
    inputs, most = driving(require_model(model)), values.whole(most, "most")
    book = codebook(model, symbols)
    model._bind(trials.replace(by=None) if require_trials(trials).by else trials, scoring=False)
    read = np.arange(trials.samples - 1) < trials.lengths[:, None] - 1  # no step reads a trial's last sample
    if not inputs or not read.any() or trials.clamp or any(np.ptp(a, axis=0).any() for a in trials.start.values()):
        return None
    steps = np.broadcast_to(np.diff(trials.times), read.shape)[read]
    samples = np.hstack([trials.data[name][:, :-1][read] for name in inputs]) + 0.0  # −0 is 0
    rows, found = np.unique(samples, axis=0, return_inverse=True)
    streams = [stream for stream in np.split(found.ravel(), np.cumsum(read.sum(axis=1))) if len(stream)]
    changes = np.concatenate([np.flatnonzero(np.diff(stream)) + 1 for stream in streams])
    if not len(changes) or not np.allclose(steps, steps[0], 1e-6, 0):
        return None

    target_data = targets(model, trials)
    if book and (own := coding.holding(book, None)) > 1:
        holds = [own]
    elif model.discrete:
        holds = [1]
    else:
        # A pulse and the pause that follows it form one symbol, since the answer is due only after both.
        steady = int(np.gcd.reduce(changes))
        holds = [max(_between_answers(target_data, trials), steady), steady]
    for hold in holds:
        slots = [_slots(stream, hold) for stream in streams]
        shapes, which = np.unique(np.vstack(slots), axis=0, return_inverse=True)
        if 0 < len(shapes) <= most:
            break
    else:
        return None

    names = _names(rows, shapes, book)
    patterns = dict(zip(names, rows[shapes if np.ptp(shapes, axis=1).any() else shapes[:, 0]], strict=True))
    parts = np.split(which.ravel(), np.cumsum([len(part) for part in slots]))
    owners = model._description.data
    return Alphabet(
        [[names[k] for k in part] for part in parts if len(part)],
        hold,
        float(steps[0]),
        {name: a[0] for name, a in trials.start.items()},
        _patterns={name: patterns[name] for name in [*(book or ()), *patterns] if name in patterns},
        _asked={
            group: np.any(
                [np.isfinite(a).any(axis=(0, 1)) for name, a in target_data.items() if owners[name].name == group], 0
            )
            for group in {owners[name].name for name in target_data}
        },
    )


def driving(model: Model) -> dict[str, int]:
    """Return the sizes of the data that the dynamics or the layers read, by name, in the order of declaration."""
    return {name: group.size for name, group in model._description.data.items() if name in model._requirements.driving}


def targets(model: Model, trials: Trials) -> dict[str, np.ndarray]:
    """Return the trials' data that only the error reads."""
    inputs = driving(model)
    return {name: trials.data[name] for name in model._description.data if name in trials.data.keys() - inputs}


def codebook(model: Model, symbols: Any) -> Codebook | None:
    """Check `symbols` against the network's inputs, and return their patterns, each `(samples, units)`."""
    if symbols is None:
        return None
    book, inputs = coding.codebook(symbols, "symbols"), driving(model)
    if (units := next(iter(book.values())).shape[1]) != sum(inputs.values()):
        raise DataError(
            f"The symbols have {units} unit(s), and the network's inputs are {inputs}. Give each symbol one pattern "
            f"that covers all the inputs in order, as in {{'off': 0, 'on': 1}} for one unit."
        )
    return book


def matches(pattern: np.ndarray, book: Codebook | None) -> list[Hashable]:
    """List the symbols that have this pattern."""
    return [
        name for name, own in (book or {}).items() if own.size == pattern.size and np.allclose(own, pattern, 1e-6, 0)
    ]


def _between_answers(target_data: dict[str, np.ndarray], trials: Trials) -> int:
    """Return the number of samples between answers, if the targets come in stretches that end regularly, or else 1."""
    if not target_data:
        return 1
    due = np.any([np.isfinite(aim).any(axis=2) for aim in target_data.values()], axis=0)
    inside = np.arange(trials.samples) < trials.lengths[:, None]
    due &= inside
    ends = np.flatnonzero((due & ~np.pad(due[:, 1:], ((0, 0), (0, 1)))).any(axis=0))
    if len(ends) < 2 or not (due[:, :-1] & ~due[:, 1:] & inside[:, 1:]).any():
        return 1
    # An answer is due at a slot's last sample, or at the first of the next.
    return int(max(np.gcd.reduce(ends), np.gcd.reduce(ends + 1)))


def _slots(stream: np.ndarray, hold: int) -> np.ndarray:
    """Cut into `(slots, hold)`. The last slot may lack one sample, since trials of n slots often have n · hold."""
    whole = np.append(stream, stream[-1]) if hold > 1 else stream
    return whole[: len(whole) // hold * hold].reshape(-1, hold)


def _names(rows: np.ndarray, shapes: np.ndarray, book: Codebook | None) -> list[Hashable]:
    """Name each symbol. A row of `shapes` lists the indices into `rows` of one symbol's samples."""
    if book and coding.holding(book, None) > 1:
        return [_given(rows[shape], book) for shape in shapes]
    used = np.unique(shapes)
    own = dict(zip(used, [_given(row, book) for row in rows[used]] if book else _written(rows[used]), strict=True))
    parts = [[own[row] for row, _ in itertools.groupby(shape)] for shape in shapes]
    names = [part[0] if len(part) == 1 else "→".join(map(str, part)) for part in parts]
    if len(set(names)) < len(names) or max(map(len, parts)) > 3:
        return [f"symbol {at}" for at in range(len(names))]
    return names


def _given(pattern: np.ndarray, book: Codebook) -> Hashable:
    if not (found := matches(pattern, book)):
        raise DataError(
            f"The trials have the input {values.shown(pattern.tolist())}, which is none of the symbols "
            f"{values.shown(list(book))}. Give a symbol for it too."
        )
    return found[0]


def _written(rows: np.ndarray) -> list[Hashable]:
    bits = np.isin(rows, (0, 1)).all()
    if rows.shape[1] > 8:
        one_hot = bits and (rows.sum(axis=1) == 1).all()
        return [f"unit {row.argmax()}" if one_hot else f"symbol {at}" for at, row in enumerate(rows)]
    return [("" if bits else " ").join(f"{value:.3g}" for value in row) for row in rows]
