"""Simple recurrent networks, and trials made from sequences."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.declaration import Function
from ...dsl.exceptions import DataError, DeclarationError
from ...dsl.expressions import total
from ...dsl.groups import Group, Receiver, Units
from ...dsl.symbols import identity, logistic
from .. import resources
from ..model import Network
from .trials import MOST_SAMPLES, Trials

MOST_SYMBOLS = 10_000  # in a list that is coded one-hot

Codebook = dict[Hashable, np.ndarray]


def elman(
    inputs: int,
    hidden: int,
    outputs: int,
    *,
    hints: int = 0,
    activation: Function = logistic,
    output: Function = logistic,
    context: Any = 0.5,
    init: Any = None,
    name: str = "elman",
) -> Network:
    """Declare an Elman network: h ← activation(w x + u h + bias), and y = output(v h + bias).

    The network is discrete. Its groups are "x", "h" and "y", and its error is ½ Σ (y.out − target)², averaged over the
    samples. `dm.sequence_trials` makes trials for it.

    Args:
        inputs: The number of input units.
        hidden: The number of hidden units.
        outputs: The number of output units.
        hints: The number of extra output units. They form the group "hint", which is trained toward the data "hints"
            with the same error.
        activation: The activation function of the hidden units.
        output: The activation function of the output and hint units.
        context: The initial value of the hidden units.
        init: The `init` of all weights and biases, such as `dm.Uniform(-1, 1)`. None keeps the usual defaults.
        name: The network's name.

    Returns:
        A `Network`, which can be edited further before it is compiled.

    Raises:
        DeclarationError: If an argument is invalid.
    """
    net, bias = Network(name, discrete=True), True if init is None else init
    x = net.inputs("x", inputs)
    h = _replaced_each_step(net, "h", hidden, activation, bias)
    h.start = context
    net.connect("w", x, h, init=init)
    net.connect("u", h, h, init=init)
    _read_out(net, h, [net.layer(group, size, output, bias) for group, size in _read_outs(outputs, hints)], init)
    return net


def jordan(
    inputs: int,
    hidden: int,
    outputs: int,
    *,
    hints: int = 0,
    activation: Function = logistic,
    output: Function = logistic,
    memory: float = 0.0,
    init: Any = None,
    name: str = "jordan",
) -> Network:
    """Declare a Jordan network, whose outputs feed back to the hidden layer through context units.

    The equations are h = activation(w x + u context + bias), y ← output(v h + bias) and context ← y + memory·context.
    The context starts at 0. The network is discrete, and its error is ½ Σ (y.out − target)², averaged over the samples.
    `dm.sequence_trials` makes trials for it.

    Args:
        inputs: The number of input units.
        hidden: The number of hidden units.
        outputs: The number of output units, and of context units.
        hints: The number of extra output units. They form the group "hint", which is trained toward the data "hints"
            with the same error.
        activation: The activation function of the hidden units.
        output: The activation function of the output and hint units.
        memory: The fraction of the context that is kept at each step. It becomes the parameter "memory", which is not
            trained.
        init: The `init` of all weights and biases, such as `dm.Uniform(-1, 1)`. None keeps the usual defaults.
        name: The network's name.

    Returns:
        A `Network`, which can be edited further before it is compiled.

    Raises:
        DeclarationError: If an argument is invalid.
    """
    net, bias = Network(name, discrete=True), True if init is None else init
    x = net.inputs("x", inputs)
    h = net.layer("h", hidden, activation, bias)
    y, *hint = (_replaced_each_step(net, group, size, output, bias) for group, size in _read_outs(outputs, hints))
    context = y.state("context")
    context.dynamics = output(y.net) + (net.parameter("memory", memory, trainable=False) - 1) * context.a
    net.connect("w", x, h, init=init)
    net.connect("u", context, h, init=init)
    _read_out(net, h, [y, *hint], init)
    return net


def _replaced_each_step(net: Network, name: str, size: int, function: Function, bias: Any) -> Units:
    """Declare units for which one Euler step is a ← function(net)."""
    group = net.units(name, size, identity, bias=bias)
    group.dynamics = group._apply(function, "function").subs(group.a, group.net) - group.a
    return group


def _read_outs(outputs: int, hints: int) -> list[tuple[str, int]]:
    hints = values.whole(hints, "hints", 0, failure=DeclarationError)
    return [("y", outputs), ("hint", hints)][: 2 if hints else 1]


def _read_out(net: Network, hidden: Group, groups: list[Receiver], init: Any) -> None:
    error = 0
    for group, weights, target in zip(groups, ("v", "v_hint"), ("target", "hints"), strict=False):
        net.connect(weights, hidden, group, init=init)
        error += total((group.out - group.data(target)) ** 2) / 2
    net.error, net.integrate = error, "samples"


def sequence_trials(
    sequences: Any,
    targets: Any = None,
    *,
    hints: Any = None,
    symbols: Any = None,
    answers: Any = None,
    hold: int | None = None,
    dt: float = 1.0,
    inputs: str = "x",
) -> Trials:
    """Make one trial for each sequence of inputs.

    The network responds to item k one step later, so the target of item k is placed at sample k + 1, and sample 0 has
    no target. With `hold`, the target is at sample (k + 1)·hold.

    Args:
        sequences: A list of sequences, which may differ in length. Their items are vectors, numbers or keys of
            `symbols`.
        targets: A list of sequences with one target for each input item, or None where there is no target. They become
            the data "target". For other names, pass a dict of such lists.
        hints: Vectors or numbers arranged like `targets`. They become the data "hints".
        symbols: A dict from each input symbol to its pattern, or a list of symbols to code one-hot. A pattern has shape
            `(units,)`, or `(samples, units)` if it changes in time.
        answers: Like `symbols`, for the items of `targets`. Each pattern has shape `(units,)`.
        hold: The number of samples that each item lasts. The default is the length of the patterns, or else 1.
        dt: The time between samples.
        inputs: The name of the network's input group.

    Returns:
        `Trials`, in which a sequence of n items has n·hold + 1 samples.

    Raises:
        DataError: If a sequence is empty, an item is not among the symbols, or the lengths or sizes disagree.
    """
    if not isinstance(inputs, str):
        raise DataError(f"inputs is {values.shown(inputs)}. Give the name of the network's inputs, such as 'x'.")
    book = None if symbols is None else codebook(symbols, "symbols")
    hold = holding(book, hold)
    rows = [_coded(items, book, f"Sequence {at}") for at, items in enumerate(listed(sequences, "sequences"))]
    counts = [len(row) for row in rows]
    if len(widths := sorted({row.shape[2] for row in rows})) > 1:
        raise DataError(f"The items of the sequences have {values.shown(widths)} units. Give them all the same number.")
    data = {inputs: held(rows, hold)}

    wanted = dict(targets) if isinstance(targets, Mapping) else {} if targets is None else {"target": targets}
    answer_book = None if answers is None else codebook(answers, "answers")
    prescribed = [(name, given, answer_book) for name, given in wanted.items()]
    for name, given, codes in prescribed + [("hints", hints, None)] * (hints is not None):
        if name in data:
            raise DataError(f"The data {name!r} is given twice. Give each its own name.")
        data[name] = _shifted(name, given, codes, counts, hold)
    return Trials(dt=dt, data=data, lengths=np.array(counts) * hold + 1)


def listed(given: Any, what: str) -> list[Any]:
    """Convert to a list of sequences. One string is refused, since it would be read as many one-symbol sequences."""
    found = _items(given, what) if not isinstance(given, str) else []
    if not found:
        raise DataError(f"{what} is {values.shown(given)}. Use a list of sequences, and [sequence] for one.")
    return found


def codebook(symbols: Any, what: str) -> Codebook:
    """Map each symbol to a pattern of shape `(samples, units)`. A constant pattern has one sample."""
    if not isinstance(symbols, Mapping):
        names = _items(symbols, what)
        if len(names) > MOST_SYMBOLS or not all(map(_hashable, names)) or len(set(names)) < len(names):
            raise DataError(
                f"{what} is {values.shown(symbols)}. Use a dict from symbols to patterns, or a list of up to "
                f"{MOST_SYMBOLS:,} distinct symbols to code one-hot."
            )
        symbols = dict(zip(names, np.eye(len(names)), strict=True))
    book = {
        symbol: np.atleast_2d(values.real_array(pattern, f"The pattern of {values.shown(symbol)}"))
        for symbol, pattern in symbols.items()
    }
    shapes = {pattern.shape for pattern in book.values()}
    if len(shapes) != 1 or any(len(shape) > 2 or 0 in shape for shape in shapes):
        raise DataError(
            f"The patterns of {what} have the shapes {values.shown([np.shape(p) for p in symbols.values()])}. "
            "Give one or more, all (units,) or all (samples, units)."
        )
    return book


def holding(book: Codebook | None, hold: int | None) -> int:
    """Return the number of samples that each symbol lasts."""
    own = 1 if book is None else len(next(iter(book.values())))
    hold = own if hold is None else values.whole(hold, "hold", 1, MOST_SAMPLES)
    if own not in (1, hold):
        raise DataError(f"hold is {hold}, and each symbol's pattern has {own} samples. Drop hold=.")
    return hold


def numbered(sequence: Any, symbols: Iterable[Hashable], what: str) -> np.ndarray:
    """Return the index of each item among the symbols."""
    places = {symbol: place for place, symbol in enumerate(symbols)}
    items = _items(sequence, what)
    for at, item in enumerate(items):
        if not _hashable(item) or item not in places:
            raise DataError(
                f"{what} has {values.shown(item)} at {at}, which is not one of the symbols. Use "
                f"{values.shown(list(places))}."
            )
    return np.array([places[item] for item in items], int)


def held(rows: list[np.ndarray], hold: int) -> np.ndarray:
    """Convert sequences `(items, 1 or hold, units)` to data. The last sample, which no step reads, is a repeat."""
    shape = (len(rows), max(map(len, rows)) * hold + 1, rows[0].shape[2])
    resources.require(16 * shape[0] * shape[1] * shape[2], f"Sequences of shape {shape}", "Take fewer at a time.")
    data = np.empty(shape)
    for trial, row in zip(data, rows, strict=True):
        trial[: len(row) * hold].reshape(len(row), hold, -1)[:] = row
        trial[len(row) * hold :] = row[-1, -1]
    return data


def _shifted(name: str, given: Any, book: Codebook | None, counts: list[int], hold: int) -> np.ndarray:
    what = f"the {name!r}"
    sequences = [_items(items, f"Sequence {at} of {what}") for at, items in enumerate(listed(given, f"The {name!r}"))]
    if (found := [len(items) for items in sequences]) != counts:
        raise DataError(
            f"The sequences of {what} have the lengths {values.shown(found)}, and the inputs {values.shown(counts)}. "
            "Give an item for each input, with None where there is no target."
        )
    places = [(trial, k) for trial, items in enumerate(sequences) for k, item in enumerate(items) if item is not None]
    if not places:
        raise DataError(f"Every item of {what} is None, so its size is unknown. Leave it out, or use rows of NaN.")
    patterns = _coded([sequences[trial][k] for trial, k in places], book, f"The {name!r}, read end to end,")
    if patterns.shape[1] > 1:
        raise DataError(
            "The patterns of answers change in time, but each target is compared at one sample. Use vectors."
        )
    data = np.full((len(counts), max(counts) * hold + 1, patterns.shape[2]), np.nan)
    trials, items = np.transpose(places)
    data[trials, (items + 1) * hold] = patterns[:, 0]
    return data


def _coded(sequence: Any, book: Codebook | None, what: str) -> np.ndarray:
    """Convert one sequence to an array of shape `(items, samples, units)`."""
    items = _items(sequence, what)
    if not items:
        raise DataError(f"{what} is empty. Give it one item or more.")
    if book is not None:
        patterns = list(book.values())
        return np.array([patterns[place] for place in numbered(items, book, what)])
    if isinstance(items[0], str):
        raise DataError(
            f"{what} holds {values.shown(items[0])}. Give its pattern in symbols=, or answers= for targets."
        )
    array = values.real_array(items, what)
    if array.ndim > 2 or not array.size:
        raise DataError(f"{what} has shape {array.shape}. It needs shape (items, units) or (items,).")
    return array.reshape(len(array), 1, -1)


def _items(given: Any, what: str) -> list[Any]:
    # A set has no order, and an iterator may be endless.
    if hasattr(given, "__len__") and not isinstance(given, Mapping | Set | type) and getattr(given, "ndim", None) != 0:
        return list(np.asarray(given) if hasattr(given, "columns") else given)
    raise DataError(f"{what} is {values.shown(given)}. Use a list, an array or a string; for one sequence, [sequence].")


def _hashable(item: object) -> bool:
    try:
        hash(item)
    except TypeError:
        return False
    return True
