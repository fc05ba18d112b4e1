"""Where each epoch's trials come from: one `Trials`, a function that draws them, or an iterable of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ..data.trials import Trials

Source = Trials | Callable[[np.random.Generator], Trials]


def draw(source: Any, seed: int, epoch: int) -> Trials:
    """Return an epoch's trials. A function receives a generator that depends only on the seed and the epoch."""
    entropy = (
        np.array([seed, epoch, 1], np.uint32) if max(seed, epoch) < 2**32 else [seed, epoch, 1]
    )  # the same, sooner
    trials = source(np.random.Generator(np.random.PCG64(entropy))) if callable(source) else source
    if not isinstance(trials, Trials):
        raise DataError(
            f"The trials are {values.shown(trials)}. Use dm.Trials, or a function that takes a NumPy generator "
            "and returns them. dm.train and dm.train_many also take an iterable of them."
        )
    return trials


def is_iterable(source: Any) -> bool:
    """Whether the trials are an iterable with an order, whose items are the epochs' trials."""
    return isinstance(source, Iterable) and not (callable(source) or isinstance(source, str | Mapping | Set))


class Feed:
    """Holds the `trials` of one `epoch`, and only moves forward."""

    def __init__(self, source: Source | Iterable[Trials], seed: int) -> None:
        self._source, self._seed, self.epoch = source, seed, 0
        self._items = _passes(source) if is_iterable(source) else None
        self.first = self.trials = draw(source, seed, 0) if self._items is None else next(self._items)

    def move_to(self, epoch: int) -> bool:
        """Return False, and keep the last trials, if an iterator has run out just before this epoch."""
        if self._items is None and self.epoch < epoch:
            self.trials, self.epoch = draw(self._source, self._seed, epoch), epoch
        for trials in itertools.islice(self._items or (), epoch - self.epoch):
            self.trials, self.epoch = trials, self.epoch + 1
        if self.epoch + 1 < epoch:
            raise DataError(
                f"The trials ran out after {self.epoch + 1:,} item(s), and the fit to resume has done {epoch:,} "
                "epochs. Pass the same items as before, or begin a new run from its weights with params=fit.params."
            )
        return self.epoch == epoch


def _passes(source: Any) -> Iterator[Trials]:
    """Go through the items again and again. An iterator has none the second time, and so ends."""
    for turn in itertools.count():
        at = -1
        for at, item in enumerate(source):
            if not isinstance(item, Trials):
                raise DataError(
                    f"Item {at} of the trials is {values.shown(item)}. Each must be dm.Trials: build them in a "
                    "generator, or in a data loader's collate_fn."
                )
            yield item
        if at < 0 and turn:
            return
        if at < 0:
            raise DataError("The iterable of trials is empty or used up. Pass a new one that yields dm.Trials.")
