"""Turns a sweep's seeds and settings into runs, and groups the runs into packs that share SIMD lanes."""

from __future__ import annotations

import collections
import dataclasses
import functools
import inspect
import itertools
import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.declaration import Declaration
from ...dsl.dependencies import warn_of_unused
from ...dsl.description import Description
from ...dsl.exceptions import DataError, DynamoldError
from ...dsl.records import from_record, to_record
from ..arguments import listed
from ..data.rows import TRIAL, labelled, labels_of
from ..execution.objective import fixed_parameters
from ..execution.planning import SMALL
from ..execution.recipes import CONTROL, DEFAULTS, overridden
from ..model import Model
from ..training.monitoring import Monitor
from ..training.settings import FIRST_ORDER, Settings, default_optimizer
from ..training.sources import Source, draw
from .fingerprints import Fingerprints, Opaque

MOST_RUNS = 100_000
RESULTS = ("seed", "status", "epochs_done", "loss", "validation_loss", "met", "score", "failure", "file")
_COMPILING = DEFAULTS | dict.fromkeys(CONTROL)
_CHOICE = ("only", "fixed")
_WIDEST = 16  # the most lanes that a CPU may have, since a worker's CPU is not known here

Start = tuple[int, dict[str, Any]]  # a seed, and the parameters that replace its initial values


@dataclass(frozen=True, eq=False)
class Setup:
    """What the runs of a pack have in common."""

    model: Model
    trials: Source
    training: dict[str, Any]  # keyword arguments of train_many

    def pack_size(self, threads: int) -> int:
        """Return just enough runs to fill the lanes and threads, since no result arrives until its pack ends."""
        if callable(self.trials):
            return 1
        batch = min(self.training["batch"] or self.trials.count, self.trials.count)
        weights = sum(math.prod(parameter.shape) for parameter in self.model._description.parameters.values())
        return threads * (max(_WIDEST // batch, 1) if weights <= SMALL else 1)


@dataclass(frozen=True, eq=False)
class PlannedRun:
    """One run. `key` is a digest of everything that decides its result. It has either a `setup` or a `failure`."""

    settings: dict[str, Any]
    seed: int
    setup: Setup | None
    params: dict[str, Any]
    key: str
    failure: str | None = None


class Pack(NamedTuple):
    """Runs that are trained together, by their keys."""

    setup: Setup
    starts: dict[str, Start]

    def alone(self, key: str) -> Pack:
        return Pack(self.setup, {key: self.starts[key]})


def error_text(problem: BaseException) -> str:
    return str(problem) if isinstance(problem, DynamoldError) else f"{type(problem).__name__}: {problem}"


def combinations(vary: Any, seeds: int) -> list[dict[str, Any]]:
    """List the settings of each combination. In a grid, the last name changes fastest."""
    if vary is None or isinstance(vary, Mapping):
        axes = {name: _axis(name, options) for name, options in (vary or {}).items()}
        count = math.prod(map(len, axes.values()))
        each = (dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*axes.values()))
    elif isinstance(vary, list | tuple) and vary and all(isinstance(settings, Mapping) for settings in vary):
        count, each = len(vary), (dict(settings) for settings in vary)
    else:
        raise DataError(f"vary is {values.shown(vary)}. Use a dict from names to lists of values, or a list of dicts.")
    if count * seeds > MOST_RUNS:
        raise DataError(f"The sweep has more than {MOST_RUNS:,} runs. Use fewer seeds or values, or several sweeps.")
    return list(each)


def _axis(name: object, options: Any) -> list[Any]:
    if isinstance(options, np.ndarray) and options.ndim <= 1:
        options = options.tolist()
    listable = isinstance(options, Iterable) and not isinstance(options, str | bytes | Mapping | set | frozenset)
    if not (listable and (axis := list(itertools.islice(options, MOST_RUNS + 1)))):
        raise DataError(f"vary gives {values.shown(name)} the values {values.shown(options)}. Use a list of them.")
    return axis


class SweepPlanner:
    """Routes each setting to the part that takes it, and refuses a wrong name or value before anything runs."""

    def __init__(
        self, model: Any, training: dict[str, Any], params: Any, compiling: dict[str, Any], saved: bool
    ) -> None:
        if not (isinstance(model, Model | Declaration) or callable(model)):
            raise DataError(
                f"The model is {values.shown(model)}. Pass a model, a network, or a function that returns either."
            )
        if not isinstance(params, Mapping | None):
            raise DataError(f"params is {values.shown(params)}. Use a dict of values that replace model.init(seed)'s.")
        self._model, self._params, self._compiling = model, dict(params or {}), compiling
        once = [name for name in _CHOICE if isinstance(training[name], Iterator)]
        self._training = training | {name: listed(training[name], name, "a list of parameters' names") for name in once}
        self._saved, self._fingerprints = saved, Fingerprints()
        self._built: dict[str, Any] = {}
        self._models: dict[str, Model] = {}
        self._setups: dict[str, Setup] = {}
        self._opaque: dict[int, tuple[Any, str]] = {}

    def entries(self, settings: dict[str, Any], seeds: list[int]) -> list[PlannedRun]:
        for name in settings:
            if not isinstance(name, str) or name in RESULTS:
                raise DataError(
                    f"vary names {values.shown(name)}, which is not a string or is a column of the results. Pass "
                    "seeds as seeds=, and write a parameter with such a name as 'params.NAME'."
                )
        trials = settings.get("trials", self._training["trials"])
        building = {name: settings[name] for name in _keywords(self._model, 0) if name in settings}
        drawing = {name: settings[name] for name in _keywords(trials, 1) if name in settings}
        trials = functools.partial(trials, **drawing) if drawing else trials
        built = self._build(building)
        if isinstance(built, Exception):
            return [PlannedRun(settings, seed, None, {}, secrets.token_hex(), error_text(built)) for seed in seeds]
        network = built._description if isinstance(built, Model) else Description(built)
        varied = self._routed({name: settings[name] for name in settings if name not in building | drawing}, network)
        model = self._compiled(built, overridden(self._compiling, varied["compile"]))
        params = _checked_params(network, self._params | varied["params"])
        training = self._checked_training(model, trials, varied["train"], varied["optimizer"])
        # Unused settings stay out of the key, so that runs saved by earlier versions are still found.
        parts = [model, trials, *(x for name, x in training.items() if name not in ("fixed", "shooting") or x)]
        if not callable(trials) and any(parameter.by == TRIAL for parameter in network.parameters.values()):
            parts.append(trials._record(numbered=True).get("by"))
        key = self._key([self._key(part) for part in parts])
        setup = self._setups.setdefault(key, Setup(model, trials, training))
        run_key = self._key([key, params])
        return [
            PlannedRun(settings, seed, setup, params, self._key([run_key, seed, self._first_draw(trials, seed)]))
            for seed in seeds
        ]

    def _build(self, arguments: dict[str, Any]) -> Any:
        if not callable(self._model):
            return self._model
        if (key := self._key(arguments)) not in self._built:
            try:
                built = self._model(**arguments)
            except Exception as problem:
                built = problem
            if not isinstance(built, Model | Declaration | Exception):
                raise DataError(f"The model's function returned {values.shown(built)}. Return a network or a model.")
            # Copy the network now, since the function may edit it later. Its solver may yet be varied.
            self._built[key] = from_record(to_record(built), Declaration) if isinstance(built, Declaration) else built
        return self._built[key]

    def _compiled(self, built: Any, compiling: dict[str, Any]) -> Model:
        """Make the model without a kernel, so that a machine that only distributes the work needs no compiler."""
        recipe: dict[str, Any]
        if isinstance(built, Model):
            record, recipe = built._record, overridden(built._recipe.arguments(), compiling)
        else:
            record, recipe = to_record(built), _COMPILING | compiling
        if (key := self._key([record, recipe])) not in self._models:
            model = Model(record, **recipe)
            if not isinstance(built, Model):
                warn_of_unused(model._description)
            self._models[key] = built if isinstance(built, Model) and model._recipe == built._recipe else model
        return self._models[key]

    def _routed(self, settings: dict[str, Any], network: Description) -> dict[str, dict[str, Any]]:
        """Sort the settings into those of "train", "compile", the "optimizer" and the "params"."""
        known = {"params": [*network.parameters], "train": [*self._training], "compile": [*_COMPILING]}
        routed: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        for name, value in settings.items():
            prefix, _, rest = name.partition(".")
            parts = [part for part, names in known.items() if name in names]
            if len(parts) > 1 and name not in (*_CHOICE, *CONTROL):  # a parameter hides one of these settings
                raise DataError(
                    f"{name!r} is both a parameter and a setting. Vary 'params.{name}' for the parameter, or "
                    f"'train.{name}' for a setting of training."
                )
            if parts:
                routed[parts[0]].setdefault(name, value)
            elif prefix == "optimizer" or (prefix != "compile" and rest in known.get(prefix, ()) and rest != "trials"):
                routed[prefix][rest] = value
            else:
                names = [*_keywords(self._model, 0), *_keywords(self._training["trials"], 1)]
                names += [*itertools.chain(*known.values()), "optimizer.rate"]
                raise DataError(
                    f"vary names {values.shown(name)}, which is not a setting, a parameter or an argument. The known "
                    f"names are {values.listed(names)}." + values.suggestion(name, names)
                )
        return routed

    def _checked_training(
        self, model: Model, trials: Any, varied: dict[str, Any], constants: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the keyword arguments of `train_many`, with the optimiser's varied `constants`."""
        if not callable(trials):
            draw(trials, 0, 0)
        training = {name: varied.get(name, value) for name, value in self._training.items() if name != "trials"}
        choice = varied if varied.keys() & _CHOICE else training  # varying either overrides both
        training["fixed"] = fixed_parameters(model._description, *map(choice.get, _CHOICE))
        del training["only"]
        Monitor(training["until"], training["validation"], training["patience"], None, training["every"])
        how = [training[name] for name in ("method", "batch", "window", "fixed", "shooting")]
        if (optimizer := training["optimizer"]) is None:
            optimizer = FIRST_ORDER if constants.keys() & vars(FIRST_ORDER) else default_optimizer(model, trials, *how)
        training |= vars(Settings(optimizer, training["epochs"], *how))
        fields = [field.name for field in dataclasses.fields(optimizer)]
        if unknown := [f"optimizer.{name}" for name in constants if name not in fields]:
            raise DataError(f"vary names {values.listed(unknown)}, and {optimizer} has only {values.listed(fields)}.")
        return training | {"optimizer": dataclasses.replace(optimizer, **constants)}

    def _first_draw(self, trials: Source, seed: int) -> str | None:
        """Digest the first trials that a function draws, since it may read a file that its code does not show."""
        if not (callable(trials) and self._saved):
            return None
        try:
            return Fingerprints()(draw(trials, seed, 0))
        except Exception:  # training will raise the same error, and report it
            return None

    def _key(self, value: Any) -> str:
        if id(value) in self._opaque:
            return self._opaque[id(value)][1]
        try:
            return self._fingerprints(value)
        except Opaque as problem:
            if self._saved:
                warn(
                    f"A function of the sweep reads a value whose content cannot be fingerprinted ({problem}). Its "
                    "runs are saved, but will be trained again if the sweep is repeated. To avoid that, let it read "
                    "only data and other functions."
                )
            return self._opaque.setdefault(id(value), (value, secrets.token_hex()))[1]


def _keywords(function: Callable[..., Any] | Any, skipped: int) -> list[str]:
    """List the arguments that a function takes by keyword, after the first `skipped`."""
    try:
        arguments = list(inspect.signature(function).parameters.values())[skipped:]
    except (TypeError, ValueError):
        return []
    return [each.name for each in arguments if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def _checked_params(network: Description, params: dict[str, Any]) -> dict[str, Any]:
    """Check the values. One number may stand for all of a parameter's entries, and one row for all its rows."""
    parameters, checked = network.parameters, {}
    for name in sorted(params, key=str):
        parameter = parameters[values.one_of(name, parameters, "A name in params")]
        value, shape = np.asarray(values.real_array(params[name], f"The parameter {name!r}")), parameter.shape
        fits = value.shape in ((), shape) or (parameter.by and value.shape[1:] == shape)
        if not fits or not np.isfinite(value).all():
            rows = f", with or without a first axis for the {parameter.by}" * bool(parameter.by)
            raise DataError(
                f"The parameter {name!r} is {values.shown(value)}. Give a finite number, or shape {shape}{rows}."
            )
        checked[name] = labelled(value, labels_of(params[name]))
    return checked


def packs(entries: Iterable[PlannedRun], threads: int) -> Iterator[Pack]:
    alike: dict[Setup, list[tuple[str, Start]]] = collections.defaultdict(list)
    for entry in entries:
        if entry.setup:
            alike[entry.setup].append((entry.key, (entry.seed, entry.params)))
    for setup, starts in alike.items():
        size = setup.pack_size(threads)
        yield from (Pack(setup, dict(starts[at : at + size])) for at in range(0, len(starts), size))
