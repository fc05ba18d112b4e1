"""`dm.read_sbml`."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...dsl import limits, values
from ...dsl.exceptions import DataError
from ...runtime.model import Network

_SETTINGS = ("init", "trainable", "bounds", "by", "scale")


def read_sbml(
    path: str | os.PathLike[str],
    *,
    parameters: Mapping[str, Mapping[str, Any]] | None = None,
    pending: int = limits.USUAL_PENDING,
) -> Network:
    """Read a model in SBML level 2 or 3. This needs the extra `sbml`.

    Each id is a key of `params` if it is a plain constant, and otherwise of the run. It has the value that SBML's own
    formulas read, so a species is a concentration unless it has only substance units. docs/guides/sbml.md says more.

    Args:
        path: The SBML file.
        parameters: For the ids of constants, arguments of `net.parameter`, as in `{"k1": {"scale": "log"}}`.
        pending: How many times one delayed event may have been triggered without having taken effect.

    Returns:
        A `Network`, which can be extended and compiled like any other.

    Raises:
        DataError: If the file is not valid SBML, exceeds a limit, or uses algebraic rules, fast reactions, `delay()`,
            a random order of events or flux balance; or if libSBML is not installed.
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(name := os.fspath(path), str) or "\0" in name:
        raise DataError(f"The path is {values.shown(path)}. Pass the name of an SBML file.")
    if importlib.util.find_spec("libsbml") is None:
        raise DataError("Reading SBML needs python-libsbml. Install it with: pip install 'dynamold[sbml]'")
    from .extraction import read_model
    from .network import declare_equations, declare_outputs
    from .quantities import Quantities

    model = read_model(Path(path))
    settings = _checked(parameters)
    quantities = Quantities(model, Network(model.name), settings=settings)
    declare_equations(quantities, values.whole(pending, "pending", 1, limits.PENDING))
    network: Any = quantities.network
    if others := [key for key in settings if key not in network._parameters]:
        raise DataError(
            f"parameters= names {values.shown(others[0])}, which is not a plain constant of {name}. If it has an "
            f"initial assignment, give it an 'init'.{values.suggestion(others[0], network._parameters)}"
        )
    declare_outputs(quantities)
    return network


def _checked(parameters: Any) -> Mapping[str, Mapping[str, Any]]:
    if parameters is None:
        return {}
    if not isinstance(parameters, Mapping) or not all(isinstance(each, Mapping) for each in parameters.values()):
        raise DataError(f"parameters= is {values.shown(parameters)}. Use a dict such as {{'k1': {{'scale': 'log'}}}}.")
    for name, settings in parameters.items():
        for key in settings:
            values.one_of(key, _SETTINGS, f"A setting of {values.shown(name)}")
    return parameters
