"""Turns a sweep's seeds and settings into runs, and groups the runs into packs that share SIMD lanes."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import math
import secrets
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.declaration import Declaration
from ...dsl.dependencies import warn_of_unused
from ...dsl.description import Description
from ...dsl.exceptions import DataError, DynamoldError, DynamoldWarning
from ...dsl.records import from_record, to_record
from ..arguments import listed
from ..data.rows import TRIAL, labelled, labels_of
from ..execution.objective import fixed_parameters
from ..execution.planning import SMALL
from ..execution.recipes import CONTROL, DEFAULTS, overridden
from ..model import Model
from ..training.monitoring import Monitor
from ..training.optimizers import LBFGS
from ..training.settings import FIRST_ORDER, Settings, default_optimizer
from ..training.sources import Source, draw
from .fingerprints import Fingerprints, Opaque

MOST_RUNS = 100_000
RESULTS = ("seed", "status", "epochs_done", "loss", "validation_loss", "met", "score", "failure", "file")
_COMPILING = DEFAULTS | dict.fromkeys(CONTROL)
_WIDEST = 16  # the most lanes that a CPU may have, since a worker's CPU is not known here


@dataclass(frozen=True, eq=False)
class Setup:
    """What the runs of a pack have in common."""

    model: Model
    trials: Source
    training: dict[str, Any]  # keyword arguments of train_many
    key: str

    def pack_size(self, threads: int) -> int:
        """Return just enough runs to fill the lanes and threads, since no result arrives until its pack ends."""
        if callable(self.trials):
            return 1
        batch = min(self.training["batch"] or self.trials.count, self.trials.count)
        weights = sum(math.prod(parameter.shape) for parameter in self.model._executor.network.parameters.values())
        return threads * (max(_WIDEST // batch, 1) if weights <= SMALL else 1)


@dataclass(frozen=True, eq=False)
class Entry:
    """One run. `key` is a digest of everything that decides its result. It has either a `setup` or a `failure`."""

    settings: dict[str, Any]
    seed: int
    setup: Setup | None
    params: dict[str, Any]
    key: str
    failure: str | None = None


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
        self,
        model: Any,
        training: dict[str, Any],
        params: Any,
        compiling: dict[str, Any],
        choice: dict[str, Any],
        saved: bool,
    ) -> None:
        """`choice` holds only= and fixed=, which can be resolved only once the model is known."""
        if not (isinstance(model, Model | Declaration) or callable(model)):
            raise DataError(
                f"The model is {values.shown(model)}. Pass a model, a network, or a function that returns either."
            )
        if not isinstance(params, Mapping | None):
            raise DataError(f"params is {values.shown(params)}. Use a dict of values that replace model.init(seed)'s.")
        self._model, self._training, self._params, self._compiling = model, training, dict(params or {}), compiling
        self._choice = {
            name: listed(given, name, "a list of parameters' names") if isinstance(given, Iterator) else given
            for name, given in choice.items()
        }
        self._saved, self._fingerprints = saved, Fingerprints()
        self._built: dict[str, Any] = {}
        self._models: dict[str, Model] = {}
        self._setups: dict[str, Setup] = {}
        self._opaque: dict[int, tuple[Any, str]] = {}

    def entries(self, settings: dict[str, Any], seeds: list[int]) -> list[Entry]:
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
        rest = {name: value for name, value in settings.items() if name not in building | drawing}
        training = {
            name: rest.get(f"train.{name}", rest.get(name, value))
            for name, value in self._training.items()
            if name != "trials"
        }
        if training["optimizer"] is None and any(f"optimizer.{name}" in settings for name in vars(FIRST_ORDER)):
            training["optimizer"] = FIRST_ORDER
        _check(trials, training)
        if training["optimizer"] is not None:
            training["optimizer"] = _varied_optimizer(training["optimizer"], settings)

        built = self._build(building)
        if isinstance(built, Exception):
            return [Entry(settings, seed, None, {}, secrets.token_hex(), error_text(built)) for seed in seeds]
        varied = {name: rest[name] for name in _compile_settings(built) if name in rest}
        model = self._compiled(built, overridden(self._compiling, varied))
        params = self._params | self._parameter_values(model, rest)
        params = _checked_params(model, params)
        training["fixed"] = self._fixed_parameters(model, rest)
        if training["optimizer"] is None:
            how = (training[name] for name in ("method", "batch", "window", "fixed", "shooting"))
            training["optimizer"] = _varied_optimizer(default_optimizer(model, trials, *how), settings)
        # Unused settings stay out of the key, so that runs saved by earlier versions are still found.
        parts = [
            model,
            trials,
            *(value for name, value in training.items() if name not in ("fixed", "shooting") or value),
        ]
        if not callable(trials) and _has_rows_by_trial(model):
            parts.append(trials._record(numbered=True).get("by"))
        key = self._key([self._key(part) for part in parts])
        setup = self._setups.setdefault(key, Setup(model, trials, training, key))
        run_key = self._key([key, params])
        return [
            Entry(settings, seed, setup, params, self._key([run_key, seed, self._first_draw(trials, seed)]))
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
                warn_of_unused(model._executor.network)
            self._models[key] = built if isinstance(built, Model) and model._recipe == built._recipe else model
        return self._models[key]

    def _fixed_parameters(self, model: Model, settings: dict[str, Any]) -> tuple[str, ...]:
        """Resolve only= and fixed=. Varying either overrides both. A parameter of the same name hides the setting."""
        network = model._executor.network
        varied = {name: settings[name] for name in self._choice if name in settings and name not in network.parameters}
        varied |= {name: settings[f"train.{name}"] for name in self._choice if f"train.{name}" in settings}
        choice = varied or self._choice
        return fixed_parameters(network, choice.get("only"), choice.get("fixed"))

    def _parameter_values(self, model: Model, settings: dict[str, Any]) -> dict[str, Any]:
        parameters, chosen = model._executor.network.parameters, {}
        own = [*self._training, *_compile_settings(model), *(name for name in self._choice if name not in parameters)]
        of_training = {*self._training, *self._choice} - {"trials"}
        for name, value in settings.items():
            prefix, _, rest = name.partition(".")
            if (prefix == "train" and rest in of_training) or (prefix == "optimizer" and rest):
                continue
            if name in own and name in parameters:
                raise DataError(
                    f"{name!r} is both a parameter and a setting. Vary 'params.{name}' for the parameter, or "
                    f"'train.{name}' for a setting of training."
                )
            if name in parameters or (prefix == "params" and rest in parameters):
                chosen[name if name in parameters else rest] = value
            elif name not in own:
                known = [*_keywords(self._model, 0), *_keywords(self._training["trials"], 1), *parameters]
                known += [*own, "optimizer.rate"]
                raise DataError(
                    f"vary names {values.shown(name)}, which is not a setting, a parameter or an argument. The known "
                    f"names are {values.listed(known)}." + values.suggestion(name, known)
                )
        return chosen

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
                warnings.warn(
                    f"A function of the sweep reads a value whose content cannot be fingerprinted ({problem}). Its "
                    "runs are saved, but will be trained again if the sweep is repeated. To avoid that, let it read "
                    "only data and other functions.",
                    DynamoldWarning,
                    stacklevel=2,
                )
            return self._opaque.setdefault(id(value), (value, secrets.token_hex()))[1]


def _compile_settings(built: Model | Declaration) -> list[str]:
    """List the settings of compiling. A parameter named rtol, atol or max_step hides that setting."""
    network = built._executor.network if isinstance(built, Model) else Description(built)
    return [name for name in _COMPILING if name not in CONTROL or name not in network.parameters]


def _has_rows_by_trial(model: Model) -> bool:
    return any(parameter.by == TRIAL for parameter in model._executor.network.parameters.values())


def _keywords(function: Callable[..., Any] | Any, skipped: int) -> list[str]:
    """List the arguments that a function takes by keyword, after the first `skipped`."""
    try:
        arguments = list(inspect.signature(function).parameters.values())[skipped:]
    except (TypeError, ValueError):
        return []
    return [each.name for each in arguments if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def _check(trials: Any, training: dict[str, Any]) -> None:
    if not callable(trials):
        draw(trials, 0, 0)
    if (optimizer := training["optimizer"]) is None:  # the default needs the model, so check with one that may serve
        optimizer = FIRST_ORDER if training["shooting"] is None else LBFGS()
    given: dict[str, Any] = {name: training[name] for name in ("epochs", "method", "batch", "window", "shooting")}
    settings = Settings(optimizer, **given)
    Monitor(training["until"], training["validation"], training["patience"], None, training["every"])
    training.update(vars(settings), optimizer=training["optimizer"])


def _varied_optimizer(optimizer: Any, settings: dict[str, Any]) -> Any:
    fields = [f"optimizer.{field.name}" for field in dataclasses.fields(optimizer)]
    changes = {name: value for name, value in settings.items() if name.startswith("optimizer.")}
    if unknown := changes.keys() - fields:
        raise DataError(f"vary names {values.listed(unknown)}, and {optimizer} has only {values.listed(fields)}.")
    return dataclasses.replace(optimizer, **{name.partition(".")[2]: value for name, value in changes.items()})


def _checked_params(model: Model, params: dict[str, Any]) -> dict[str, Any]:
    """Check the values. One number may stand for all of a parameter's entries, and one row for all its rows."""
    parameters, checked = model._executor.network.parameters, {}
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


def packs(entries: Iterable[Entry], threads: int) -> list[list[Entry]]:
    alike: dict[Setup, list[Entry]] = {}
    for entry in entries:
        if entry.setup:
            alike.setdefault(entry.setup, []).append(entry)
    sized = ((members, setup.pack_size(threads)) for setup, members in alike.items())
    return [members[at : at + size] for members, size in sized for at in range(0, len(members), size)]
