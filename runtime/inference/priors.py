"""The priors' part of the loss.

Priors of one form, such as a normal distribution of plain numbers, share a small network with a trial for each value.
The driver runs those networks once after each batch, so a prior counts once however the user's trials are divided.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import sympy as sp

from ...dsl import values
from ...dsl.declaration import Declaration
from ...dsl.description import Description
from ...dsl.exceptions import DataError, DivergenceError
from ...dsl.expressions import frozen
from ...dsl.measurements.continuous import infinite_outside
from ...dsl.measurements.density import Distribution
from ...dsl.measurements.priors import cuts, plain, read_by, renamed, surprise
from ...dsl.records import to_record
from ...dsl.symbols import DataSymbol, ParameterSymbol
from ..data.rows import TRIAL
from ..data.trials import Trials
from ..execution.executor import Executor, Options
from ..execution.inputs import BoundTrials
from ..execution.interface import Job, Task, array_of, changed
from ..execution.packing import Packing, RowAxis
from ..execution.recipes import Recipe
from ..execution.run_derivatives import tangents
from ..execution.simulation import Simulation

_ALONE = Options(threads=1)
_SLACK = {"float64": 1e-13, "float32": 5e-7}  # exp(log(bound)) may round to just outside the bound
_MADE: weakref.WeakKeyDictionary[Packing, dict[tuple[str, ...], Priors]] = weakref.WeakKeyDictionary()


class _Form(NamedTuple):
    """A prior over the parameter `p0`. Its arguments read `p1` and so on, or are the data `c0` and so on."""

    prior: Distribution
    reads: int
    cut: tuple[bool, bool]  # the bounds for which the kernel must compute the mass that is left


class Terms:
    """The values that have priors of one form. `places` has the packed index of `p0`, `p1` and so on in its rows."""

    def __init__(self, form: _Form, dtype: np.dtype, places: np.ndarray, data: dict[str, np.ndarray]) -> None:
        self.prior, self.places, self._executor = form.prior, places, _executor(form, dtype.name)
        packing = Packing(self._executor.network.parameters, dtype, {TRIAL: RowAxis(count := places.shape[1])})
        trials = Trials(times=[0], count=count, data={name: x[:, None, None] for name, x in data.items()})
        self._bound = self._executor.bind(trials, scoring=True, packing=packing)

    def job(self, following: object) -> object:
        own = self._executor.prepared(Task.GRADIENT, "adjoint", self._bound, _ALONE).job
        return array_of(Job, [changed(own, borrowed=self.places, priors=following)])

    def evaluate(self, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each value's term, and its slopes in the shape of `places`."""
        losses, how = np.zeros(self.places.shape[1]), (Task.GRADIENT, "adjoint", self._bound, _ALONE)
        return losses, self._executor.perform(*how, self._own(packed), trial_losses=losses).gradient.reshape(
            self.places.shape
        )

    def arguments(self, packed: np.ndarray) -> list[np.ndarray]:
        names = self._outputs("argument")
        simulation = Simulation(self._executor, self._bound, _ALONE, names, 1, checked=[])
        simulation.run(self._own(packed))
        return [simulation.arrays[name].ravel() for name in names]

    def curvature(self, packed: np.ndarray) -> np.ndarray:
        """Return a positive semidefinite matrix for each value, over its column of `places`."""
        names, (size, count) = self._outputs("root"), self.places.shape
        found = tangents(self._executor, self._own(packed), self._bound, _ALONE, names) if names else []
        slopes = np.reshape(found, (len(names), count, size))
        roots = np.where(np.isfinite(slopes), slopes, 0).astype(float)
        return np.einsum("kni,knj->nij", roots, roots)

    def _own(self, packed: np.ndarray) -> np.ndarray:
        return np.append(packed[self.places], 0)

    def _outputs(self, kind: str) -> list[str]:
        return [array for name, array in self._executor.system.readouts.items() if name.startswith(kind)]


class Priors:
    """The priors of the named parameters."""

    def __init__(self, packing: Packing, names: Collection[str]) -> None:
        found: dict[_Form, list[tuple[np.ndarray, dict[str, np.ndarray]]]] = {}
        for name in names:
            for form, *part in _parts(packing, name):
                found.setdefault(form, []).append(tuple(part))  # type: ignore[arg-type]
        self.terms = [
            Terms(
                form,
                packing.dtype,
                np.ascontiguousarray(np.hstack([places for places, _ in parts]), np.int64),
                {key: np.concatenate([data[key] for _, data in parts]) for key in parts[0][1]},
            )
            for form, parts in found.items()
        ]
        self._spans = {name: packing.source(name)[0] for name in names}

    @functools.cached_property
    def jobs(self) -> object:
        """The first of the driver's jobs, each of which points at the next."""
        return functools.reduce(lambda following, terms: terms.job(following), self.terms, None)

    def evaluate(self, packed: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the priors' sum, and its gradient with respect to the packed values."""
        loss, gradient = 0.0, np.zeros(len(packed))
        for terms in self.terms:
            losses, slopes = terms.evaluate(packed)
            loss += losses.sum()
            np.add.at(gradient, terms.places, slopes)
        return loss, gradient

    def failure(self, packed: np.ndarray) -> DivergenceError | None:
        for terms in self.terms if np.isfinite(packed).all() else ():
            for place in terms.places[0, ~np.isfinite(terms.evaluate(packed)[0])]:
                name = next(name for name, span in self._spans.items() if span.start <= place < span.stop)
                return DivergenceError(
                    f"The prior of {name!r} has no finite density at {packed[place]:g}. Keep the value within its "
                    "bounds and the prior's range, and keep the prior's spread positive, as scale='log' does."
                )
        return None


def priors_of(packing: Packing, names: Collection[str] | None = None) -> Priors:
    key = tuple(name for name, each in packing.parameters.items() if each.prior and (names is None or name in names))
    made = _MADE.setdefault(packing, {})
    return made.get(key) or made.setdefault(key, Priors(packing, key))


def with_priors(bound: BoundTrials, method: str | None = None) -> BoundTrials:
    """Return trials whose loss includes the priors."""
    if not bound.packing.has_priors:
        return bound
    if method == "equilibrium":
        raise DataError("method='equilibrium' does not take priors. Give the trials a last time of np.inf instead.")
    return bound.changed(priors=priors_of(bound.packing).jobs)


def _parts(packing: Packing, name: str) -> Iterator[tuple[_Form, np.ndarray, dict[str, np.ndarray]]]:
    """Yield the forms of one parameter's values, with their places and data."""
    parameter, own, shape = packing.parameters[name], packing.source(name)[1], packing.places[name].shape
    prior = parameter.prior
    assert prior

    def by_value(array: np.ndarray, by: str | None = None) -> np.ndarray:
        lacking = (1,) * (len(shape) - array.ndim)
        return np.broadcast_to(array.reshape(array.shape + lacking) if by else array, shape).ravel()[own]

    given = [plain(argument) for argument in prior._arguments]
    read = [name, *read_by(*given)]
    places = np.array([by_value(packing.places[each], packing.parameters[each].by) for each in read])
    symbols = {ParameterSymbol(each): ParameterSymbol(f"p{at}") for at, each in enumerate(read)}
    general = renamed(
        prior, [DataSymbol(f"c{at}") if x.is_number else x.xreplace(symbols) for at, x in enumerate(given)]
    )
    limits, cut = np.array(list(map(by_value, parameter.range()))), np.array(list(map(by_value, cuts(parameter))))
    slack, largest = _SLACK[packing.dtype.name] * np.array([-1, 1]), float(np.finfo(packing.dtype).max)
    numbers = {f"c{at}": float(x) for at, x in enumerate(given) if x.is_number}
    if prior._limited:
        numbers = {key: x + slack[int(key[1])] * abs(x) for key, x in numbers.items()}
    data = {key: np.full(len(own), x) for key, x in numbers.items()} | {"log_mass": np.zeros(len(own))}
    data["lower"], data["upper"] = np.clip(limits + slack[:, None] * abs(limits), -largest, largest)
    if len(read) == 1 and cut.any():
        pairs, which = np.unique(np.where(cut, limits, np.inf), axis=1, return_inverse=True)
        data["log_mass"], cut = (
            np.array([_log_mass(prior, name, *pair) for pair in pairs.T])[which.ravel()],
            cut & False,
        )
    for sides in np.unique(cut, axis=1).T:
        chosen = (sides == cut.T).all(axis=1)
        form = _Form(general, len(read), (bool(sides[0]), bool(sides[1])))
        yield form, places[:, chosen], {key: x[chosen] for key, x in data.items()}


def _log_mass(prior: Distribution, name: str, *ends: float) -> float:
    exact = renamed(prior, [sp.Rational(float(argument)) for argument in prior._arguments])
    mass = exact._mass(*(None if np.isinf(end) else sp.Rational(end) for end in ends)).evalf(20)
    if not mass > 0:
        raise DataError(f"The prior of {name!r}, {values.shown(prior)}, has no mass within its bounds. Widen them.")
    return float(sp.log(mass))


@functools.cache
def _executor(form: _Form, dtype: str) -> Executor:
    net, prior = Declaration("prior"), form.prior
    value, *_ = [net.parameter(f"p{at}", 0.0, by=TRIAL) for at in range(form.reads)]
    numbers = [argument.name for argument in prior._arguments if isinstance(argument, DataSymbol)]
    lower, upper, log_mass, *_ = [net.inputs(name, 1).a for name in ("lower", "upper", "log_mass", *numbers)]
    ends = (end if is_cut else None for end, is_cut in zip((lower, upper), form.cut, strict=True))
    net.error, net.integrate = surprise(prior, value, *ends) + log_mass + infinite_outside(value, lower, upper), "sum"
    for at, argument in enumerate(prior._arguments):
        net.output(f"argument_{at}", argument)
    for at, (quantity, weight) in enumerate(prior._pull(value)):
        net.output(f"root_{at}", frozen(sp.sqrt(weight)) * quantity)
    return Executor(Description(net), to_record(net), Recipe("euler", 1, dtype))
