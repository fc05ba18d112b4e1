"""The result of a simulation."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from .. import resources

if TYPE_CHECKING:
    import pandas as pd


class _NoSuchGroup(DataError, KeyError):
    __str__ = Exception.__str__


class ByGroup(dict[str, Any]):
    def __missing__(self, name: object) -> np.ndarray:
        raise _NoSuchGroup(f"The run has no {values.shown(name)} here. It has {values.listed(self)}.")


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of `model.simulate`. Its constructor is private.

    `run[name]` gives an output, an observed quantity or a group's activations.

    These and the arrays in `d` and `out` have shape `(trials, samples, units)`, and are NaN past a trial's end. For a
    state on connections the shape is `(trials, samples, target, source)`, or `(trials, samples, entries)` if the mask
    is sparse. Looking up an unknown name raises a `DataError` that is also a `KeyError`.

    Attributes:
        t: The sample times, of shape `(samples,)`, or `(trials, samples)` if they differ between trials.
        a: The activations of each group, by name.
        d: The velocities of each state variable, by name.
        out: The outputs of each group, by name.
        lengths: The number of samples in each trial.
        ended: Why each trial ended: "samples" if it ran to its last sample, "diverged", or the limit of `dm.End` that
            it reached: "settled", "time", "distance" or "error".
        labels: The trials' labels, or None.
        steps: The number of steps that the solver accepted in each trial.
        events: For each event, by name, a DataFrame with the `trial`, `time` and `unit` of each firing.
        seed: The seed of the noise. Pass it as `seed=` to repeat the run, or to differentiate it. It is 0 if none was
            given and the run has no noise.
        outputs: The network's outputs and observed quantities, by name. One that reads data is NaN where the data is,
            and absent if the trials lack it.
    """

    t: np.ndarray
    a: dict[str, np.ndarray]
    d: dict[str, np.ndarray]
    out: dict[str, np.ndarray]
    lengths: np.ndarray
    ended: np.ndarray
    labels: tuple[str, ...] | None = None
    steps: np.ndarray | None = None
    events: dict[str, pd.DataFrame] = field(default_factory=ByGroup)
    seed: int = 0
    outputs: dict[str, np.ndarray] = field(default_factory=ByGroup)
    _data: dict[str, np.ndarray] = field(default_factory=dict)  # the trials' data, other than inputs
    _idle_outs: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> np.ndarray:
        return ByGroup(self.a | self.outputs)[name]

    def __contains__(self, name: object) -> bool:
        return name in self.a or name in self.outputs

    @property
    def final(self) -> dict[str, np.ndarray]:
        """The activations at each trial's last sample, by group, of shape `(trials, units)`."""
        last = np.clip(self.lengths, 1, self.t.shape[-1]) - 1
        return ByGroup({name: a[np.arange(len(a)), last] for name, a in self.a.items()})

    def to_frame(self) -> pd.DataFrame:
        """Convert the run to a table.

        Returns:
            A DataFrame with a row for each trial and sample, and the columns `trial`, `t`, `h.a[0]`, `h.d[0]` and so
            on. Then come the outputs, such as `y`, and the data, such as `y.data`, with an index if they have several
            units. The default `out` of `net.units` is left out if nothing reads it.

        Raises:
            DataError: If the table would not fit in memory.
        """
        import pandas as pd

        outs = {name: x for name, x in self.out.items() if x is not self.a[name] and name not in self._idle_outs}
        tables = {"a": self.a, "d": self.d, "out": outs}
        states = {f"{name}.{aspect}": x for aspect, table in tables.items() for name, x in table.items()}
        arrays = states | self.outputs | {f"{name}.data": x for name, x in self._data.items()}
        size = sum(array.size for array in arrays.values())
        resources.require(24 * size, f"A table of {size:,} values", "Take fewer trials or samples at a time.")
        inside = np.arange(self.t.shape[-1]) < self.lengths[:, None]
        trial = np.nonzero(inside)[0]
        columns: dict[str, Any] = {"trial": np.array(self.labels)[trial] if self.labels else trial}
        columns["t"] = np.broadcast_to(self.t, inside.shape)[inside]
        for name, array in arrays.items():
            flat = array[inside].reshape(len(trial), math.prod(array.shape[2:]))
            if flat.shape[1] == 1 and name not in states and name not in columns:
                columns[name] = flat[:, 0]
            else:
                units = (",".join(map(str, unit)) for unit in np.ndindex(array.shape[2:]))
                columns |= {f"{name}[{unit}]": x for unit, x in zip(units, flat.T, strict=True)}
        return pd.DataFrame(columns)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the table of `to_frame` as a CSV file.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            DataError: If the file cannot be written.
        """
        from ..data.tables.writing import write_csv

        write_csv(self.to_frame(), path)

    def __repr__(self) -> str:
        outputs = f", outputs {list(self.outputs)}" * bool(self.outputs)
        return f"<Run: {len(self.lengths)} trials of {self.t.shape[-1]} samples, groups {list(self.a)}{outputs}>"
