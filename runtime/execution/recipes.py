"""How a network is compiled: its solver, with that solver's settings, and its precision."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...codegen.solvers.tableaux import SOLVERS
from ...dsl import limits, values
from ...dsl.description import Description
from ...dsl.exceptions import DeclarationError

DEFAULT_SOLVER = "auto"
DEFAULTS: dict[str, Any] = {"solver": DEFAULT_SOLVER, "substeps": 1, "dtype": "float64"}
CONTROL = ("rtol", "atol", "max_step")
# For each dtype, the default rtol and the smallest that rounding errors allow.
_RTOL = {"float64": (1e-6, 1e-13), "float32": (1e-4, 1e-6)}
_NAME_ONE = "Name a solver with fixed steps, such as solver='euler'"


class Recipe(NamedTuple):
    solver: str
    substeps: int
    dtype: str
    rtol: float | None = None
    atol: float | None = None
    max_step: float | None = None

    def arguments(self) -> dict[str, Any]:
        """The arguments of `compile`, without those that are None."""
        return {name: value for name, value in self._asdict().items() if value is not None}


def checked_recipe(network: Description, solver: Any, substeps: Any, dtype: Any, **control: Any) -> Recipe:
    if dtype is np.float32 or dtype is np.float64 or isinstance(dtype, np.dtype):
        dtype = np.dtype(dtype).name
    recipe = Recipe(
        values.one_of(solver, SOLVERS, "solver", DeclarationError),
        values.whole(substeps, "substeps", 1, limits.SUBSTEPS, DeclarationError),
        values.one_of(dtype, _RTOL, "dtype", DeclarationError),
    )
    given = {
        name: values.number(value, name, above=0, failure=DeclarationError)
        for name, value in control.items()
        if value is not None
    }
    if network.discrete:
        unsuited = ["solver"] * (solver not in ("auto", "euler")) + ["substeps"] * (recipe.substeps > 1) + [*given]
        if unsuited:
            settings = " and ".join(f"{name}=" for name in unsuited)
            raise DeclarationError(f"A discrete network takes one Euler step per sample. Drop {settings}.")
        return recipe._replace(solver="euler")
    if not SOLVERS[solver].controlled:
        if given:
            raise DeclarationError(
                f"solver={solver!r} takes fixed steps, and has no {values.listed(given)}. Use substeps=, or "
                "solver='auto'."
            )
        return recipe
    _refuse_fixed_steps(network, recipe)
    default, least = _RTOL[recipe.dtype]
    if not least <= given.setdefault("rtol", default) <= 0.1:
        raise DeclarationError(f"rtol is {given['rtol']:g}. In {recipe.dtype}, use one from {least:g} to 0.1.")
    return recipe._replace(rtol=given["rtol"], atol=given.get("atol"), max_step=given.get("max_step"))


def _refuse_fixed_steps(network: Description, recipe: Recipe) -> None:
    """Refuse what error control cannot do, since which fixed step to take is the user's choice."""
    solver = recipe.solver
    if recipe.substeps > 1:
        raise DeclarationError(
            f"solver={solver!r} chooses its own steps. Drop substeps=, and set rtol= for more accuracy. Or name a "
            "solver with fixed steps, such as solver='euler'."
        )
    if network.noisy:
        raise DeclarationError(
            f"solver={solver!r} needs a smooth run for error control, but there is noise on "
            f"{values.listed(network.noisy)}. {_NAME_ONE}, or drop the noise."
        )
    # Whoever names a solver with error control has chosen exact event times over the surrogate.
    if solver == "auto" and (soft := [name for name, event in network.events.items() if event.surrogate]):
        raise DeclarationError(
            f"surrogate= of {values.listed(soft)} needs fixed steps, and solver='auto' chooses its own. {_NAME_ONE}, "
            "or drop surrogate= for the gradient of exact event times."
        )


def overridden(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `changes` to the arguments of `compile`. A new solver drops the settings that do not apply to it."""
    kept = dict(settings)
    if isinstance(solver := changes.get("solver"), str) and solver in SOLVERS:
        unused = {"substeps": 1} if SOLVERS[solver].controlled else dict.fromkeys(CONTROL)
        kept |= {name: default for name, default in unused.items() if name in kept}
    return kept | dict(changes)
