"""Loads a file as a libSBML document that has no errors, and uses nothing but the core of SBML."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import libsbml

from .files import File, checked_files
from .places import Place

_HARMLESS_PACKAGES = {"comp", "groups", "layout", "render", "l3v2extendedmath"}
_PACKAGES = {
    "qual": "qualitative models",
    "multi": "multistate species",
    "spatial": "spatial processes",
    "distrib": "random draws",
}
# libSBML's errors about notes and annotations, which have no bearing on the result
_COMMENTARY = (range(10401, 10405), range(10801, 10806), range(99401, 99408))


def load(path: Path) -> tuple[Any, bool]:
    """Return the document with any submodels flattened, and whether all its elements come from this one file."""
    files = checked_files(path)
    documents = {key: _parsed(file) for key, file in files.items()}
    document = documents[path.resolve()]
    if document.getModel() is None:
        raise Place(str(path)).error("It has no model.")
    if document.getPlugin("comp") is not None:
        with tempfile.TemporaryDirectory() as folder:
            _link_to_copies(files, documents, Path(folder))
            _flatten(document, Place(str(path)))
    return document, len(files) == 1


def _parsed(file: File) -> Any:
    place, document = Place(str(file.path)), libsbml.readSBMLFromString(file.text)
    if document.getLevel() == 1:
        raise place.error("This is SBML level 1. Convert it to level 2 or 3.")
    _refuse_errors(document, place)
    _refuse_packages(document, place)
    return document


def _refuse_errors(document: Any, place: Place) -> None:
    errors = map(document.getError, range(document.getNumErrors()))
    for error in sorted(errors, key=lambda error: "subsequent errors" in error.getMessage()):
        commentary = any(error.getErrorId() in numbers for numbers in _COMMENTARY)
        if (error.isError() or error.isFatal()) and not commentary and error.getPackage() not in ("layout", "render"):
            # The message states the general rule, then a reference, and then what is wrong here.
            detail = " ".join(error.getMessage().strip().rpartition("\n")[2].split())
            raise place._replace(line=error.getLine()).error(
                f"This is not valid SBML. {error.getShortMessage().rstrip('.')}. {detail[:500]}"
            )


def _refuse_packages(document: Any, place: Place) -> None:
    for plugin in map(document.getPlugin, range(document.getNumPlugins())):
        name = plugin.getPackageName()
        if name == "fbc":
            if _balances_fluxes(document.getModel()):
                raise place.error("It is a flux balance model (the package 'fbc'), which is not supported.")
        elif name not in _HARMLESS_PACKAGES:
            raise place.error(f"It uses the package {name!r}, for {_PACKAGES.get(name, name)}, which is not supported.")


def _balances_fluxes(model: Any) -> bool:
    """Whether the model takes more from the package than chemical formulas and genes."""
    if model is None:
        return False
    plugin, reactions = model.getPlugin("fbc"), (each.getPlugin("fbc") for each in model.getListOfReactions())
    bounded = any(each and (each.isSetLowerFluxBound() or each.isSetUpperFluxBound()) for each in reactions)
    return bool(bounded or plugin.getNumObjectives() or plugin.getNumFluxBounds())


def _link_to_copies(files: dict[Path, File], documents: dict[Path, Any], folder: Path) -> None:
    """Let the documents refer to copies of each other, so that libSBML opens nothing that has not been checked."""
    copies = {key: f"{number}.xml" for number, key in enumerate(files)}
    for key, document in documents.items():
        plugin = document.getPlugin("comp")
        for external in plugin.getListOfExternalModelDefinitions() if plugin else ():
            external.setSource(copies[files[key].external[external.getId()][0].resolve()])
        document.setLocationURI(f"file:{folder / copies[key]}")
        if len(files) > 1:
            libsbml.writeSBMLToFile(document, str(folder / copies[key]))


def _flatten(document: Any, place: Place) -> None:
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)  # it takes minutes on a large model, and the result is checked later
    status = document.convert(options)
    _refuse_errors(document, place)
    if status != libsbml.LIBSBML_OPERATION_SUCCESS:
        raise place.error("libSBML cannot flatten its submodels. Check it with an SBML validator.")
