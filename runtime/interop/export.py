"""Writes a trained network to a folder as plain C. See docs/guides/export.md."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...codegen.export.files import write_c
from ...codegen.ir.system import ascii_name
from ...codegen.solvers.tableaux import SOLVERS
from ...dsl import limits, values
from ...dsl.exceptions import DataError
from .. import resources
from ..data.rows import with_one_row
from ..execution.slots import places_of
from ..model import Model
from ..storage import archive, outputs
from ..training.fit import Fit

_NAME = re.compile(rf"[A-Za-z]\w{{0,{limits.NAME_LENGTH - 1}}}", re.ASCII)

# On the include path, a header of one of these names would hide the C library's own.
_LIBRARY_HEADERS = re.compile(
    "assert|complex|ctype|errno|features|fenv|float|inttypes|iso646|limits|locale|math|setjmp|signal|strings?|tgmath|"
    "threads|time|w(char|ctype)|std(arg|bool|def|int|io|lib)",
    re.IGNORECASE,
)
_BYTES_A_WEIGHT = 200  # its text, and the copies made on the way to the file


def export(
    fit: Fit | Model,
    folder: str | os.PathLike[str],
    name: str | None = None,
    *,
    params: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Write a trained network as C99 source, with its weights and solver.

    The code needs only the C maths library, and no heap. Noise is left out. docs/guides/export.md shows how to call it.

    Args:
        fit: A `Fit`, or a `Model` if `params` is given.
        folder: The folder to write to. It is created if necessary.
        name: The name of the two files, and the prefix of the C identifiers. The default is the network's name in
            ASCII.
        params: The parameters to export. The default is `fit.params`. If the equations read parameters with `by=`,
            choose one row first with `model.select`.

    Returns:
        The paths of `<name>.h` and `<name>.c`. An earlier export at those paths is replaced.

    Raises:
        DataError: If `name` cannot be a C identifier, the parameters do not match the model or have several rows, or a
            file of the same name exists that is not an earlier export.
    """
    if isinstance(fit, Fit):
        model, params = fit.model, fit.params if params is None else params
    elif isinstance(fit, Model) and params is not None:
        model = fit
    else:
        raise DataError(f"dm.export got {values.shown(fit)}. Pass a fit, or a model with params=.")
    name, packing = _c_name(model, name), model._executor.packing
    if packing.axes:
        system = model._executor.system
        read = system.parameters_read(system.running)
        params = with_one_row(packing.parameters, params, read, "An export")
    packed = packing.pack(packing.filled(params, model._executor.requirements.loss_only))
    resources.require(_BYTES_A_WEIGHT * packed.size, f"The C text of {packed.size:,} weights", "Use a mask, or rank=.")
    recipe = (name, SOLVERS[model.solver], model.substeps, model.dtype)
    control = {setting: getattr(model._recipe, setting) for setting in ("rtol", "atol", "max_step")}
    network = model._executor.network
    texts = write_c(network, lambda _, array: packed[places_of(network, array, packing)], *recipe, **control)

    folder = archive.made_folder(folder, "The folder")
    paths = [folder / f"{name}.{kind}" for kind in "hc"]
    mark = f"// {name}: a network exported by dynamold.".encode()
    outputs.write_generated(dict(zip(paths, texts, strict=True)), lambda path: outputs.head(path).startswith(mark))
    return paths


def _c_name(model: Model, name: object) -> str:
    if name is None:
        name = ascii_name(model.name).strip("_")[: limits.NAME_LENGTH - len("net_")]
        return name if _NAME.fullmatch(name) and not _LIBRARY_HEADERS.fullmatch(name) else f"net_{name}".rstrip("_")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DataError(
            f"The name {values.shown(name)} cannot start a C identifier. Use up to {limits.NAME_LENGTH} ASCII letters, "
            "digits and underscores, starting with a letter."
        )
    if _LIBRARY_HEADERS.fullmatch(name):
        raise DataError(f"{name}.h would hide the C library's header of that name. Choose another name.")
    return name
