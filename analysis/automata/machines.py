"""Finite state machines, extracted from networks that are driven by symbols."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from ...dsl import values
from ...dsl.exceptions import DataError
from ...dsl.expressions import nodes
from ...dsl.groups import Inputs
from ...dsl.symbols import Quantity, logistic
from ...runtime.data import sequences as coding
from ...runtime.model import Model
from ..representations import geometry
from ..representations.states import variable_scales
from .minimising import minimise
from .symbols import RANDOM_LENGTH, RANDOM_SEQUENCES, Driver

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_ANSWERS, MOST_CLUSTERS = 256, 1024
_CLUSTERS = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64)
_WORTH_MORE_STATES = 0.005  # the gain in agreement that justifies a larger machine


@dataclass(frozen=True, eq=False, repr=False)
class StateMachine:
    """A Moore machine that imitates a network, as returned by `state_machine`. Its constructor is private.

    It answers each symbol with the output of the state that the symbol leads to. `len(machine)` is the number of
    states, and `print(machine)` shows the transition table.

    Attributes:
        symbols: The input symbols.
        states: The names of the states, "S0", "S1" and so on. The first is the start.
        agreement: The fraction of symbols that the machine answers as the network does, on random sequences that were
            not used to extract it.
    """

    symbols: tuple[Hashable, ...]
    states: tuple[str, ...]
    agreement: float
    _table: np.ndarray = field(kw_only=True)
    _outputs: tuple[Hashable, ...] = field(kw_only=True)
    _network: _Observer = field(kw_only=True)

    @property
    def start(self) -> str:
        """The name of the initial state."""
        return self.states[0]

    @property
    def outputs(self) -> dict[str, Hashable]:
        """The answer of each state, by name. It is None for a start state that is never entered again."""
        return dict(zip(self.states, self._outputs, strict=True))

    @property
    def transitions(self) -> dict[str, dict[Hashable, str]]:
        """The next state, as `transitions[state][symbol]`. Pairs that the network never met are absent."""
        return {
            state: {symbol: self.states[to] for symbol, to in zip(self.symbols, row, strict=True) if to >= 0}
            for state, row in zip(self.states, self._table, strict=True)
        }

    def trace(self, sequence: Any) -> list[str]:
        """Follow the machine's states along a sequence.

        Args:
            sequence: The symbols to read, from the start state.

        Returns:
            The name of the state after each symbol.

        Raises:
            DataError: If an item is not one of the symbols, or the machine lacks a transition that the sequence needs.
        """
        stream = coding.numbered(sequence, self.symbols, "The sequence")
        path = _paths(self._table, [stream])
        if (path < 0).any():
            at = int(path.argmin())
            raise DataError(
                f"The machine has no transition from {self.states[path[at - 1] if at else 0]!r} on "
                f"{self.symbols[stream[at]]!r}, at {at} in the sequence. Extract it from sequences that have one."
            )
        return [self.states[state] for state in path]

    def run(self, sequence: Any) -> list[Hashable]:
        """Compute the machine's answers to a sequence.

        Args:
            sequence: The symbols to read, from the start state.

        Returns:
            The answer to each symbol.

        Raises:
            DataError: If an item is not one of the symbols, or the machine lacks a transition that the sequence needs.
        """
        outputs = self.outputs
        return [outputs[state] for state in self.trace(sequence)]

    def agreement_on(self, sequences: Any) -> float:
        """Compare the machine with the network on given sequences.

        Args:
            sequences: A list of sequences of symbols.

        Returns:
            The fraction of symbols that both answer alike. From a missing transition on, the rest of that sequence
            counts as disagreement.

        Raises:
            DataError: If a sequence is empty, or an item is not one of the symbols.
        """
        return self._agreement(self._network.driver.streams(coding.listed(sequences, "sequences")))

    def renamed(self, names: Mapping[str, str]) -> StateMachine:
        """Copy the machine with new names for some or all of its states.

        Args:
            names: A dict from current names to new ones.

        Returns:
            A new `StateMachine`.

        Raises:
            DataError: If a key is not a state, or two states would have the same name.
        """
        if not isinstance(names, Mapping) or not names.keys() <= set(self.states):
            raise DataError(f"names is {values.shown(names)}. Use a dict from {values.shown(self.states)} to names.")
        states = tuple(str(names.get(state, state)) for state in self.states)
        if len(set(states)) < len(states):
            raise DataError(f"The states would be named {values.shown(states)}. Give each a name of its own.")
        return dataclasses.replace(self, states=states)

    def to_frame(self) -> pd.DataFrame:
        """Make the transition table.

        Returns:
            A DataFrame of next states, indexed by `(state, output)`, with a column for each symbol.
        """
        import pandas as pd

        index = pd.MultiIndex.from_arrays([self.states, list(map(_shown, self._outputs))], names=["state", "output"])
        columns = pd.Index(self.symbols, name="symbol", tupleize_cols=False)
        return pd.DataFrame(np.array([*self.states, None], object)[self._table], index, columns)

    def to_dot(self) -> str:
        """Describe the machine for Graphviz.

        Returns:
            The graph as text in the DOT language.
        """
        lines = ["digraph machine {", "  rankdir=LR;", "  node [shape=circle];", "  start [shape=point];"]
        for at, (state, output) in enumerate(self.outputs.items()):
            lines.append(f'  {at} [label="{_dot_text(state)}\\n{_dot_text(_shown(output))}"];')
        lines.append("  start -> 0;")
        lines += (f'  {a} -> {b} [label="{_dot_text(label)}"];' for (a, b), label in self._edges().items())
        return "\n".join([*lines, "}", ""])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the states on a circle, each with its name above its output, and the transitions as arrows.

        Args:
            ax: The Matplotlib axes to draw on. By default, a new figure is made.

        Returns:
            The axes that were drawn on.

        Raises:
            DataError: If the machine has more than 100 states.
        """
        from ..plots.machines import plot_machine

        captions = [f"{_shown(state)}\n{_shown(output)}" for state, output in self.outputs.items()]
        answers = sorted(set(self._outputs), key=str)
        return plot_machine(captions, list(map(answers.index, self._outputs)), self._edges(), ax)

    def __len__(self) -> int:
        return len(self.states)

    def __str__(self) -> str:
        rows = [["state", "output", *map(_shown, self.symbols)]]
        for (state, output), row in zip(self.outputs.items(), self._table, strict=True):
            rows.append([_shown(state), _shown(output), *(_shown(self.states[to] if to >= 0 else None) for to in row)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(
            [*lines, f"Starts in {self.start}. Agrees with the network on {self._percent} of new symbols."]
        )

    def __repr__(self) -> str:
        return f"<StateMachine: {len(self)} states, {len(self.symbols)} symbols, agreement {self._percent}>"

    @property
    def _percent(self) -> str:
        return f"{np.floor(self.agreement * 1000 + 1e-9) / 10:g}%"  # so that only perfect agreement reads 100%

    def _edges(self) -> dict[tuple[int, int], str]:
        """Label each pair of states with the symbols that lead from the first to the second."""
        edges: dict[tuple[int, int], list[str]] = {}
        for state, symbol in np.argwhere(self._table >= 0).tolist():
            edges.setdefault((state, int(self._table[state, symbol])), []).append(_shown(self.symbols[symbol]))
        return {pair: ", ".join(symbols) for pair, symbols in edges.items()}

    def _agreement(self, streams: list[np.ndarray]) -> float:
        pairs = zip(_paths(self._table, streams).tolist(), self._network.observe(streams)[1], strict=True)
        return float(np.mean([state >= 0 and self._outputs[state] == answer for state, answer in pairs]))


def state_machine(
    model: Model,
    params: Mapping[str, Any],
    symbols: Any,
    *,
    sequences: Any = None,
    output: str | None = None,
    answers: Any = None,
    threshold: float | None = None,
    hold: int | None = None,
    dt: float | None = None,
    start: Mapping[str, Any] | None = None,
    clusters: int | None = None,
    seed: int = 0,
) -> StateMachine:
    """Extract a small finite state machine that answers symbols as the network does.

    The network reads the sequences without noise. Its states are clustered, and clusters that no sequence tells apart
    are merged. Check the result's `agreement`, since a network that counts or is chaotic has no small machine.
    docs/guides/sequences.md describes the method.

    Args:
        model: A compiled model with inputs and state variables.
        params: Its parameters, such as `fit.params`.
        symbols: A dict from symbols to input patterns, a list of symbols to code one-hot, or an `Alphabet`. An alphabet
            also supplies the defaults of `sequences`, `hold`, `dt` and `start`.
        sequences: The sequences of symbols that the network reads. The default is 200 random sequences of 50 symbols.
        output: The name of the group that answers. The default is the first group with a target, or else the first that
            the error reads, or else the last.
        answers: A dict from answers to output patterns, or a list to code one-hot. The answer is then the closest
            pattern. By default, the answer is one bit for each output unit.
        threshold: The output above which a unit's bit is 1. With `answers`, the answer is then all those whose units
            are above it. The default is 0.5 or 0 for a logistic or tanh output, and otherwise the middle of the
            output's range.
        hold: The number of samples that a symbol lasts. A continuous-time network needs it, unless the patterns change
            in time.
        dt: The time between samples. A continuous-time network needs it.
        start: The initial activations, by state variable. The default is the declared start.
        clusters: The number of clusters, up to 1,024. By default, several numbers from 1 to 64 are tried.
        seed: The seed of the random sequences and the clustering.

    Returns:
        The first `StateMachine` found that agrees with the network everywhere, or else the smallest whose agreement is
        within half a percentage point of the best.

    Raises:
        DataError: If an argument does not match the network, or the output group gives more than 256 different answers.
        DivergenceError: If the network diverges on a sequence.
    """
    driver = Driver(model, params, symbols, hold, dt, start)
    counts = _CLUSTERS if clusters is None else (values.whole(clusters, "clusters", 1, MOST_CLUSTERS),)
    streams, rng = driver.streams(sequences, seed), np.random.default_rng([seed, 1])
    network = _Observer(driver, output, answers, threshold, streams)
    states, answered = network.observe(streams)
    places = {answer: place for place, answer in enumerate(dict.fromkeys(answered))}
    if len(places) > MOST_ANSWERS:
        raise DataError(
            f"The group {network.output!r} gives {len(places):,} different answers, and a machine can have "
            f"{MOST_ANSWERS}. Name another group with output=, or list the patterns that count in answers=."
        )
    states = states / variable_scales(states, model.variables.values())
    given = np.array([places[answer] for answer in answered])

    machines: list[StateMachine] = []
    for count in counts:
        found = geometry.clusters(states, count, seed=seed).labels
        table, outputs, _ = minimise(*_observed_machine(found, given, streams, len(driver.symbols)))
        named = tuple(map([*places, None].__getitem__, outputs))
        names = tuple(f"S{at}" for at in range(len(table)))
        machine = StateMachine(driver.symbols, names, np.nan, _table=table, _outputs=named, _network=network)
        # A machine with too many merged states passes its own random walks, so also test it on the original sequences.
        fitted = np.mean(np.append(outputs, -1)[_paths(table, streams)] == given)
        agreement = min(machine._agreement(_walks(table, streams, rng)), fitted)
        machines.append(dataclasses.replace(machine, agreement=agreement))
        if agreement == 1:
            break
    best = max(machine.agreement for machine in machines)
    enough = best if best == 1 else best - _WORTH_MORE_STATES
    chosen = min((machine for machine in machines if machine.agreement >= enough), key=len)
    return dataclasses.replace(chosen, agreement=chosen._agreement(_walks(chosen._table, streams, rng)))


class _Observer:
    """Turns the output group's activity into discrete answers that can be compared."""

    def __init__(
        self, driver: Driver, output: str | None, answers: Any, threshold: float | None, streams: list[np.ndarray]
    ) -> None:
        self.driver, self.output = driver, _output_group(driver.model, output)
        seen = driver.read(streams, self.output)[1]
        # Units that never had a target count as hidden units, even within the output group.
        asked = driver.asked.get(self.output)
        self._units = asked if asked is not None and asked.any() else np.ones(seen.shape[1], bool)
        seen, self._closest = seen[:, self._units], threshold is None
        if threshold is None:
            threshold = _default_threshold(driver.model._description.groups[self.output].out, seen)
        self._threshold = values.number(threshold, "threshold")
        self._names: list[Hashable] = []
        if answers is not None:
            book = answer_book(driver.model, self.output, answers)
            self._names, self._patterns = list(book), np.vstack(list(book.values())).astype(float)[:, self._units]
            if not self._closest and len(set(self._patterns.argmax(axis=1))) < len(book):
                raise DataError(
                    "With threshold=, each of the answers needs a unit of its own, and these patterns share some. "
                    "Give answers as a list, or drop one of the two."
                )

    def observe(self, streams: list[np.ndarray]) -> tuple[np.ndarray, list[Hashable]]:
        from scipy.cluster.vq import vq

        states, outputs = self.driver.read(streams, self.output)
        outputs = outputs[:, self._units].astype(float)
        if self._names and self._closest:
            return states, [self._names[at] for at in vq(outputs, self._patterns)[0]]
        bits = (outputs > self._threshold).astype(int)
        if self._names:
            above = bits[:, self._patterns.argmax(axis=1)].tolist()
            return states, [" ".join(map(str, itertools.compress(self._names, row))) or "none" for row in above]
        return states, [row[0] if len(row) == 1 else "".join(map(str, row)) for row in bits.tolist()]


def _default_threshold(output: sp.Expr, seen: np.ndarray) -> float:
    """Use the conventional threshold for a logistic or tanh output. For any other, use the middle of its range."""
    low, high = float(seen.min()), float(seen.max())
    if isinstance(output, logistic | sp.tanh):
        return 0.5 if low + high > 0.5 or low >= 0 else 0.0
    if high - low <= np.finfo(seen.dtype).eps ** 0.5 * abs(high):  # it never changes
        return high / 2
    return (low + high) / 2


def answer_book(model: Model, output: str | None, answers: Any) -> dict[Hashable, np.ndarray]:
    """Check `answers` against the output group, and return their patterns."""
    group = model._description.groups[_output_group(model, output)]
    book = coding.codebook(answers, "answers")
    if (shape := next(iter(book.values())).shape) != (1, group.size):
        raise DataError(
            f"The answers have patterns of shape {shape}, and {group.name!r} has {group.size} unit(s). Give each "
            "answer one value for each unit."
        )
    if not np.isfinite(list(book.values())).all():
        raise DataError("The patterns of answers are not all finite. Give a number for each unit.")
    return book


def _output_group(model: Model, output: str | None) -> str:
    network = model._description
    groups = [name for name, group in network.groups.items() if not isinstance(group, Inputs)]
    groups = [name for name in groups if name not in network.synaptic] or groups
    if output is not None:
        return values.one_of(output, groups, "output")
    read = set() if network.error is None else {n.owner for n in nodes(network.error) if isinstance(n, Quantity)}
    targeted = read & {group.name for group in network.data.values()}
    return next((name for name in groups if name in (targeted or read)), groups[-1])


def _observed_machine(
    clusters: np.ndarray, answers: np.ndarray, streams: list[np.ndarray], symbols: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Make a state for each cluster and answer, most visited first, then the start. Use the commonest transitions."""
    pairs, found, visits = np.unique(clusters * MOST_ANSWERS + answers, return_inverse=True, return_counts=True)
    order, start = np.argsort(-visits, kind="stable"), len(pairs)
    after = np.argsort(order)[found]
    before = np.roll(after, 1)
    before[np.cumsum([0, *map(len, streams[:-1])])] = start
    moves, votes = np.unique((before * symbols + np.concatenate(streams)) * start + after, return_counts=True)
    cells, targets = np.divmod(moves[np.argsort(-votes, kind="stable")], start)
    cells, winners = np.unique(cells, return_index=True)
    table = np.full((start + 1, symbols), -1)
    table.flat[cells] = targets[winners]
    return table, np.append(pairs[order] % MOST_ANSWERS, -1), start


def _paths(table: np.ndarray, streams: list[np.ndarray]) -> np.ndarray:
    """Return the state after each symbol of the concatenated streams, with −1 from a missing transition on."""
    rows, path = [*table.tolist(), [-1] * table.shape[1]], []
    for stream in streams:
        state = 0
        for symbol in stream.tolist():
            state = rows[state][symbol]
            path.append(state)
    return np.array(path, int)


def _walks(table: np.ndarray, streams: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Draw random walks on the machine, using only first symbols and adjacent pairs that occur in `streams`.

    The restriction is needed because merging gives a state transitions that the network never met, such as a second
    start symbol within a word of a grammar.
    """
    follows = np.zeros((table.shape[1],) * 2, bool)
    for stream in streams:
        follows[stream[:-1], stream[1:]] = True
    length = min(max(map(len, streams)), RANDOM_LENGTH)
    walks = np.full((RANDOM_SEQUENCES, length), -1)
    walks[:, 0] = rng.choice([stream[0] for stream in streams], len(walks))
    table = np.vstack([table, np.full(table.shape[1], -1)])
    states = table[0, walks[:, 0]]
    for step in range(1, length):
        known = (table[states] >= 0) & follows[walks[:, step - 1]] & (walks[:, step - 1, None] >= 0)
        chosen = np.where(known, rng.random(known.shape), -1).argmax(axis=1)
        walks[:, step] = np.where(known.any(axis=1), chosen, -1)
        states = table[states, chosen]
    return [walk[walk >= 0] for walk in walks]


def _shown(value: object) -> str:
    text = "-" if value is None else str(value)
    return text if text.isprintable() and text.strip() else repr(text)


def _dot_text(text: str) -> str:
    return _shown(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
