"""Parameters as one vector: [trained rows, trained values that all trials share, 0, fixed values].

A masked weight maps to the 0, and mirrored entries of a symmetric matrix map to the same value. Masks, ties, symmetry
and fixed parameters therefore need no special code in the kernels or the optimisers.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...dsl.parameters import Parameter
from .. import resources
from ..data.rows import TRIAL, LabelledParams, Labels, labelled, labels_of
from ..data.trials import Trials

Params = dict[str, np.ndarray]


class RowAxis(NamedTuple):
    """The first axis of all parameters that have the same `by=`."""

    rows: int
    labels: Labels | None = None


RowAxes = dict[str, RowAxis]


class Entry(NamedTuple):
    """One trained value."""

    label: str  # such as "k", "w[0,1]" or "dose[Ann]"
    parameter: str
    position: tuple[int, ...]


def row_axes(parameters: Mapping[str, Parameter], params: Any = None, trials: Trials | None = None) -> RowAxes:
    """The row axes of `params`, or, where `params` has none, those that the trials need."""
    axes: RowAxes = {}
    for name, parameter in ((name, each) for name, each in parameters.items() if each.by):
        given = params.get(name) if isinstance(params, Mapping) else None
        if given is None or (array := values.real_array(given, f"The parameter {name!r}")).ndim <= len(parameter.shape):
            continue
        known = axes.setdefault(str(parameter.by), RowAxis(max(len(array), 1)))
        if labels := labels_of(given):
            if known.labels not in (None, labels):
                raise DataError(
                    f"The rows of {name!r} are {values.shown(labels)}, and another parameter by {parameter.by!r} has "
                    f"{values.shown(known.labels)}. Take them all from one fit, or all from model.init(seed, trials)."
                )
            axes[str(parameter.by)] = known._replace(labels=labels if len(labels) == known.rows else None)
    for by in dict.fromkeys(each.by for each in parameters.values() if each.by):
        rows = trials._rows.get(by) if trials else None
        needed = RowAxis(rows.count, rows.labels) if rows else RowAxis(trials.count) if trials and by == TRIAL else None
        if by not in axes and needed is None:
            how = "Pass the trials, as in model.init(seed, trials)" if trials is None else f"Give each trial's {by}"
            how += f", with dm.Trials(by={{{by!r}: [...]}})" * (by != TRIAL)
            raise DataError(f"Some parameters have a row for each {by}. {how}.")
        if needed:
            axes.setdefault(by, needed)
    return axes


def _shape(parameter: Parameter, axes: RowAxes) -> tuple[int, ...]:
    return (axes[parameter.by].rows, *parameter.shape) if parameter.by else parameter.shape


def require_room(parameters: Mapping[str, Parameter], axes: RowAxes) -> None:
    count = sum(math.prod(_shape(parameter, axes)) for parameter in parameters.values())
    resources.require(64 * count, f"A model of {count:,} weights", "Use smaller groups, a sparse mask, or rank=.")


def initial(parameters: Mapping[str, Parameter], seed: int, dtype: np.dtype, axes: RowAxes) -> Params:
    """Draw initial values. Each parameter has its own random stream, so adding one does not change the others."""
    require_room(parameters, axes)
    params = {}
    for name, parameter in parameters.items():
        axis, rng = axes.get(parameter.by or ""), np.random.default_rng([seed, zlib.crc32(name.encode())])
        params[name] = labelled(
            parameter.first_value(rng, axis[:1] if axis else ()).astype(dtype), axis.labels if axis else None
        )
    return LabelledParams(params) if any(axis.labels for axis in axes.values()) else params


class Packing:
    def __init__(self, parameters: Mapping[str, Parameter], dtype: np.dtype, axes: RowAxes) -> None:
        require_room(parameters, axes)
        self.parameters, self.dtype, self.axes = parameters, dtype, axes
        self._shapes = {name: _shape(parameter, axes) for name, parameter in parameters.items()}
        self._own = {name: _own_entries(parameter, self._shapes[name]) for name, parameter in parameters.items()}
        self._labels = {name: axes[p.by].labels for name, p in parameters.items() if p.by and axes[p.by].labels}
        self.trainable = [name for name, parameter in parameters.items() if parameter.trainable]
        self.has_priors = any(parameter.prior for parameter in parameters.values())
        self.trained = sum(len(self._own[name]) for name in self.trainable)
        self.first_shared = sum(len(self._own[name]) for name in self.trainable if parameters[name].by)
        self._spans: dict[str, slice] = {}
        self.places: dict[str, np.ndarray] = {}
        next_place = {"rows": 0, "shared": self.first_shared, "fixed": self.trained + 1}
        for name, parameter in parameters.items():
            part = "fixed" if not parameter.trainable else "rows" if parameter.by else "shared"
            first = next_place[part]
            next_place[part] = end = first + len(self._own[name])
            places = np.full(self._shapes[name], self.trained, np.int32)
            places.reshape(-1)[self._own[name]] = np.arange(first, end)
            if parameter.symmetric:
                places = np.where(parameter.upper(), places, parameter.transposed(places))
            self._spans[name], self.places[name] = slice(first, end), places
        self.size = next_place["fixed"]
        self._plain = [
            (name, self._spans[name], self._shapes[name], None if p.mask is None else self._own[name])
            for name, p in parameters.items()
            if not (p.symmetric or name in self._labels)
        ]
        whole = [(name, *place) for name, *place, own in self._plain if own is None and parameters[name].trainable]
        self._slices: Any = whole if len(whole) == len(self.trainable) else None

    def moving(self, fixed: Iterable[str]) -> np.ndarray:
        """For each trained value, whether it belongs to none of these parameters."""
        moving = np.ones(self.trained, bool)
        for name in fixed:
            moving[self._spans[name]] = False
        return moving

    def declared_order(self, fixed: Sequence[str]) -> np.ndarray:
        """The places of the trained values, in the order of their declaration, without those of `fixed`."""
        spans = (self._spans[name] for name in self.trainable if name not in fixed)
        return np.concatenate([np.empty(0, np.int64), *(np.arange(span.start, span.stop) for span in spans)])

    def entries(self) -> dict[int, Entry]:
        """The trained values by their places."""
        found = {}
        for name in self.trainable:
            labels, (span, own) = self._labels.get(name), self.source(name)
            for place, flat in enumerate(own.tolist(), span.start):
                index = tuple(map(int, np.unravel_index(flat, self._shapes[name])))
                shown = [labels[index[0]], *index[1:]] if labels else index
                found[place] = Entry(name + f"[{','.join(map(str, shown))}]" * bool(index), name, index)
        return found

    def source(self, name: str) -> tuple[slice, np.ndarray]:
        """A parameter's part of the packed vector, and the flat indices of the entries that fill it."""
        return self._spans[name], self._own[name]

    def logarithmic(self) -> np.ndarray:
        """For each trained value, whether optimisers step in its logarithm."""
        return ~self.moving(name for name in self.trainable if self.parameters[name].scale == "log")

    def declared_sizes(self) -> np.ndarray:
        """For each trained value, the typical magnitude of its parameter's `init`."""
        sizes = np.ones(self.trained)
        for name in self.trainable:
            sizes[self._spans[name]] = self.parameters[name].size()
        return sizes

    def filled(self, params: Any, unread: Sequence[str]) -> Any:
        """Add a stand-in for each of the `unread` parameters that `params` lacks."""
        lacking = [name for name in unread if isinstance(params, Mapping) and name not in params]
        return {**params, **{name: np.ones(self._shapes[name]) for name in lacking}} if lacking else params

    def pack(self, params: Any) -> np.ndarray:
        """Most calls pass what `init` or `train` gave, or Python's numbers. Anything else takes the general path."""
        if type(params) is not dict or not len(params) == len(self._plain) == len(self._spans):
            return self.pack_all([params])[0]
        packed, checked = np.zeros(self.size, self.dtype), True
        for name, span, shape, own in self._plain:
            value = params.get(name)
            if isinstance(value, float) and not shape and own is None and -1e38 < value < 1e38:
                packed[span.start] = value
            elif type(value) is np.ndarray and value.shape == shape and value.dtype == self.dtype:
                packed[span], checked = value.ravel() if own is None else value.take(own), False
            else:
                return self.pack_all([params])[0]
        return packed if checked or np.count_nonzero(np.isfinite(packed)) == self.size else self.pack_all([params])[0]

    def pack_all(self, members: Sequence[Any]) -> np.ndarray:
        """Pack each dict of parameters into one row."""
        for params in members:
            self._check_names(params)
        for params in members[1:] if self._labels else ():
            self._check_labelled(params)
        packed = np.zeros((len(members), self.size), self.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for name, span in self._spans.items():
                given = [params.get(name) for params in members]
                if (
                    not self._shapes[name]
                    and span.stop > span.start
                    and all(isinstance(value, float) for value in given)
                ):
                    packed[:, span.start] = given
                    continue
                stacked = self._stacked(members, given, self.parameters[name])
                packed[:, span] = stacked.reshape(len(members), -1).take(self._own[name], axis=1)
        if not np.isfinite(packed).all():
            raise DataError(f"The parameter {self.not_finite(packed)[0]!r} is not finite in {self.dtype}. Replace it.")
        return packed

    def _check_names(self, params: Any) -> None:
        if type(params) is dict and params.keys() <= self.parameters.keys():
            return
        if not isinstance(params, Mapping):
            raise DataError(f"params is {values.shown(params)}. Use a dict, such as model.init(seed) or fit.params.")
        for name in params:
            if name not in self.parameters:
                raise DataError(
                    f"params has {values.shown(name)}, which the model lacks. It has "
                    f"{values.listed(self.parameters)}.{values.suggestion(name, self.parameters)}"
                )

    def _check_labelled(self, params: Mapping[str, Any]) -> None:
        """The first set of params gives the labels, and another's rows must not be matched to them by order."""
        given = [name for name in self._labels if name in params]
        known = {self.parameters[name].by for name in given if labels_of(params[name])}
        if plain := [name for name in given if self.parameters[name].by not in known]:
            raise DataError(
                f"The rows of {plain[0]!r} have labels in only some of the sets of params. Label the others with "
                "model.init(0, trials) | params."
            )

    def _stacked(self, members: Sequence[Any], given: list[Any], parameter: Parameter) -> np.ndarray:
        shape = self._shapes[parameter.name]
        plain = all(type(x) is np.ndarray and x.shape == shape and x.dtype.kind == "f" for x in given)
        if parameter.symmetric or not plain:
            given = [self._value(params, parameter) for params in members]
        return np.array(given, self.dtype)

    def _value(self, params: Mapping[str, Any], parameter: Parameter) -> np.ndarray:
        name, shape = parameter.name, self._shapes[parameter.name]
        if name not in params:
            if parameter.trainable or not isinstance(parameter.init, np.ndarray):
                raise DataError(f"params lacks {name!r}. Start from model.init(seed) | your_values.")
            return np.broadcast_to(parameter.init, shape)
        value = values.real_array(params[name], f"The parameter {name!r}")
        if value.shape != shape:
            order = f", with a row for each {parameter.by}" if parameter.by else ", target first" * (len(shape) > 1)
            raise DataError(f"The parameter {name!r} has shape {value.shape}. It needs {shape}{order}.")
        if name in self._labels and labels_of(params[name]) not in (None, self._labels[name]):
            raise DataError(f"The rows of {name!r} differ between the sets of params. Give them all the same labels.")
        if parameter.symmetric:
            used = value if parameter.mask is None else np.where(parameter.mask, value, 0)
            if np.abs(used - parameter.transposed(used)).max(initial=0) > 16 * np.finfo(value.dtype).eps * np.abs(
                used
            ).max(initial=0):
                raise DataError(f"The parameter {name!r} is declared symmetric, but is not. Use (w + w.T) / 2.")
        return value

    def unpack(self, packed: np.ndarray) -> Params:
        return self._labelled({name: np.asarray(packed[places]) for name, places in self.places.items()})

    def unpack_gradient(self, gradient: np.ndarray) -> Params:
        """The result may share memory with `gradient`."""
        if self._slices is not None:
            own = gradient.astype(self.dtype, copy=False)
            return {name: own[span].reshape(shape) for name, span, shape in self._slices}
        whole = np.zeros(self.trained + 1, self.dtype)
        whole[:-1] = gradient
        return self._labelled({name: np.asarray(whole[self.places[name]]) for name in self.trainable})

    def _labelled(self, params: Params) -> Params:
        for name in self._labels.keys() & params.keys() if self._labels else ():
            params[name] = labelled(params[name], self._labels[name])
        return params

    def not_finite(self, packed: np.ndarray) -> list[str]:
        return [name for name, span in self._spans.items() if not np.isfinite(packed[..., span]).all()]

    def bounds(self, fixed: Sequence[str] = ()) -> tuple[np.ndarray, np.ndarray] | None:
        """The bounds of the trained values, rounded inward to the dtype. The `fixed` parameters are left unbounded."""
        moving = (self.parameters[name] for name in self.trainable if name not in fixed)
        bounded = [p for p in moving if p.bounds or p.prior or p.sign is not None]
        if not bounded:
            return None
        exact = np.repeat([[-np.inf], [np.inf]], self.trained, axis=1)
        for parameter in bounded:
            own = [
                np.broadcast_to(b, self._shapes[parameter.name]).reshape(-1)[self._own[parameter.name]]
                for b in parameter.range()
            ]
            exact[:, self._spans[parameter.name]] = own
        with np.errstate(over="ignore"):
            near = exact.astype(self.dtype)
            lower = np.where(near[0] < exact[0], np.nextafter(near[0], np.inf), near[0])
            return lower, np.where(near[1] > exact[1], np.nextafter(near[1], -np.inf), near[1])

    @cached_property
    def ranges(self) -> np.ndarray:
        """The lower and the upper bounds of the trained values, which are infinite where there are none."""
        return np.array(self.bounds() or np.repeat([[-np.inf], [np.inf]], self.trained, axis=1))

    def first_values(self, members: Sequence[Any], fixed: Sequence[str]) -> np.ndarray:
        """Pack each dict of parameters into one row, and check that training can start from it."""
        packed = self.pack_all(members)
        if bounds := self.bounds(fixed):
            self._keep_within(packed, *bounds)
        wrong = (packed[..., : self.trained] <= 0) & self.logarithmic() & self.moving(fixed)
        for name in self.trainable:
            if wrong[..., self._spans[name]].any():
                raise DataError(f"The parameter {name!r} has scale='log', and starts at or below 0. Make it positive.")
        return packed

    def _keep_within(self, packed: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
        """Raise an error for values outside their bounds, but clip those that are outside only by rounding."""
        inside = np.clip(packed[..., : self.trained], lower, upper)
        outside = ~np.isclose(inside, packed[..., : self.trained], rtol=4 * np.finfo(self.dtype).eps, atol=0)
        for name, span in self._spans.items():
            if outside[..., span].any():
                raise DataError(f"The parameter {name!r} starts outside its bounds, sign or prior. Move it inside.")
        packed[..., : self.trained] = inside


def _own_entries(parameter: Parameter, shape: tuple[int, ...]) -> np.ndarray:
    own = np.ones(shape, bool) if parameter.mask is None else parameter.mask
    return np.flatnonzero(own & parameter.upper() if parameter.symmetric else own)
