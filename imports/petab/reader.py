"""`dm.read_petab`."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path

from ...dsl import values
from ...dsl.exceptions import DataError
from .problem import PetabProblem


def read_petab(path: str | os.PathLike[str], priors: bool = True) -> PetabProblem:
    """Read a parameter estimation problem in PEtab version 1 or 2. This needs the extra `sbml`.

    Conditions become trials, and observables become observations, so the loss is the negative log-likelihood, plus the
    priors' terms. Bounds, scales, priors and starts come from the parameter table. docs/guides/petab.md says more.

    Args:
        path: The problem's YAML file.
        priors: If False, leave the priors out, so that the loss is the negative log-likelihood alone.

    Returns:
        A problem with `.network`, `.trials` and the nominal `.params`, which can write results as PEtab's tables.

    Raises:
        DataError: If a file is missing, is not valid or exceeds a limit; if the problem has several models or a
            required extension; or if the extra is not installed.
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(name := os.fspath(path), str) or "\0" in name:
        raise DataError(f"The path is {values.shown(path)}. Pass the name of a PEtab problem's YAML file.")
    if not all(map(importlib.util.find_spec, ("petab", "libsbml"))):
        raise DataError("Reading PEtab needs petab and python-libsbml. Install them with: pip install 'dynamold[sbml]'")
    from .assembly import assemble

    return assemble(Path(path), values.flag(priors, "priors="))
