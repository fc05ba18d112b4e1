"""Puts a problem together from its files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...runtime.model import Network
from ..sbml.extraction import read_model
from ..sbml.network import declare_equations
from ..sbml.quantities import Quantities
from .choices import Choices
from .conditions import Conditions, changing_constants
from .experiments import read_experiments
from .files import read_files
from .measurements import read_measurements
from .names import Names
from .observations import Observations
from .parameters import Parameter, read_parameters
from .problem import PetabProblem
from .samples import Samples
from .tables import ID, Row


def assemble(path: Path, priors: bool) -> PetabProblem:
    files = read_files(path)
    parameters = read_parameters(files.tables["parameter"], files.version, priors)
    model = read_model(files.model)
    names, network = Names(model, files.tables["mapping"]), Network(model.name)
    network._flat_in_logs = files.version == 1
    given = _declare_parameters(parameters, names, network)
    experiments, trials = read_experiments(files, names, given)
    observables, measurements = read_measurements(files, names)

    _warn_of_unused(parameters, names, files.tables)

    changing = changing_constants(names, experiments, given, files.version)
    conditions: Conditions
    observations: Observations
    # These run when a formula first reads the id, by which time the samples are laid out.
    for key in {key for experiment in experiments for period in experiment.periods for key in period.changes}:
        given[key] = lambda _, key=key: conditions.value(key)
    for observable in observables.values():
        for position, key in enumerate(observable.placeholders):
            given[key] = lambda _, of=observable, position=position: observations.placeholder(of, position)
    quantities = Quantities(model, network, given, trainable=False, changing=changing)
    samples = Samples(experiments, measurements, trials, quantities.variables, bool(model.events), files.place)
    choices = Choices(quantities, names, samples)
    conditions, observations = Conditions(choices), Observations(choices, measurements)

    declare_equations(quantities)
    conditions.declare_jumps()
    observations.declare(list(observables.values()))
    _declare_outputs(names, quantities)
    nominal = {name: parameter.nominal for name, parameter in parameters.items()}
    params = {
        name: np.full(each.shape, nominal.get(name, each.init), float) for name, each in network._parameters.items()
    }
    places = [
        (observables[each.observable].key, trial, sample)
        for each, trial, sample in zip(measurements, samples.trial.tolist(), samples.sample.tolist(), strict=True)
    ]
    return PetabProblem(
        network, samples.trials(), params, files.tables["parameter"], files.tables["measurement"], places
    )


def _declare_parameters(parameters: dict[str, Parameter], names: Names, network: Network) -> dict[str, Any]:
    given = {}
    for name, (row, _, settings) in parameters.items():
        key = names.add(name, row.place)
        if key in given:
            raise row.place.error(f"Another row already gives the model's {key!r}. Remove one.")
        if names.model.entities[key].rule or names.is_variable(key):
            raise row.place.error(
                f"{name!r} is not a constant of the model. To estimate its initial value, set it to a new parameter in "
                "the condition table."
            )
        with row.place.blamed():
            given[key] = network.parameter(name, **settings)
    return given


def _warn_of_unused(parameters: dict[str, Parameter], names: Names, tables: dict[str, list[Row]]) -> None:
    """A misspelt id leaves the model's own value in use. `compile` notices that only of an estimated parameter."""
    cells = {cell for kind, rows in tables.items() if kind != "parameter" for row in rows for cell in row.cells}
    used = {*names.own, *ID.findall(" ".join(cells))}
    for name, (row, _, settings) in parameters.items():
        if name not in used and not settings["trainable"]:
            warn(
                f"{row.place.file}, line {row.place.line}: {name!r} is neither in the model nor in another table, so "
                f"its value has no effect.{values.suggestion(name, names.own)}"
            )


def _declare_outputs(names: Names, quantities: Quantities) -> None:
    """Let runs have every species, which a large model's rates and rules would outweigh many times."""
    model, network = quantities.model, quantities.network
    for key in names.own:
        if model.entities[key].kind == "species" and quantities.has_value(key) and not network._taken(key):
            with model.entities[key].place.blamed():
                network.output(key, quantities.value(key))
    for holds in model.constraints.values():
        warn(f"{holds.place.file}, line {holds.place.line}: A run does not stop where this constraint fails.")
