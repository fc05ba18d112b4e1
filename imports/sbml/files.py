"""Reads an SBML file's text, and checks it and the files that it refers to before libSBML sees any of them.

libSBML recurses without a limit, expands entities and submodels without one, and opens whatever a file names.
"""

from __future__ import annotations

import codecs
import functools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote
from xml.parsers import expat

from ...dsl import values
from ...dsl.limits import DECLARATIONS
from . import limits
from .places import Place

_DECLARATION = re.compile(r"\A\s*<\?xml\s[^>]*\?>")
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_COMMENTARY = ("notes", "annotation", "annotation-xml", "message")
_DECLARED = ("compartment", "species", "parameter", "localParameter", "reaction", "event", "functionDefinition")
_OPERATIONS = ("apply", "piecewise", "lambda")


@dataclass(slots=True)
class _Element:
    name: str
    start: int
    reach: int = 0  # the depth of what it holds, if each child lay below the next


@dataclass
class _Outline:
    """A model or a model definition."""

    elements: int = 0
    submodels: list[tuple[str, Place]] = field(default_factory=list)


@dataclass
class File:
    path: Path
    text: str  # in UTF-8, with a declaration that says so, as libSBML wants; its lines keep their numbers
    main: _Outline = field(default_factory=_Outline)
    models: dict[str, _Outline] = field(default_factory=dict)
    external: dict[str, tuple[Path, str | None]] = field(default_factory=dict)  # the file, and the model in it


def checked_files(path: Path) -> dict[Path, File]:
    """Return the file, and then those that it refers to, by their resolved paths."""
    files: dict[Path, File] = {}
    waiting, room = [path], limits.BYTES
    while waiting:
        if (key := _require_file(current := waiting.pop()).resolve()) not in files:
            if len(files) >= limits.FILES:
                raise Place(str(path)).error(f"It refers to over {limits.FILES} files. Flatten the model.")
            files[key] = file = _Scanner(current, _text(current, room)).scan()
            room -= len(file.text)
            waiting += [other for other, _ in file.external.values()]
    _check_composition(files, path.resolve())
    return files


def _require_file(path: Path) -> Path:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        problem = "This is not a file." if os.path.exists(path) else "There is no such file."  # noqa: PTH110
        raise Place(str(path) if len(str(path)) < 500 else values.shown(str(path))).error(problem)
    return path


def _text(path: Path, room: int) -> str:
    place = Place(str(path))
    try:
        with path.open("rb") as stream:
            raw = stream.read(room + 1)
    except OSError as problem:
        raise place.error(f"It cannot be read ({problem.strerror}).") from None
    if len(raw) > room:
        raise place.error(f"A model and the files that it refers to can have at most {limits.BYTES // 10**6} MB.")
    if raw.startswith(_ARCHIVES):
        raise place.error("This is a compressed file or an archive. Unpack it, and pass the SBML file inside.")
    # Ids and numbers are ASCII, so it does not matter which code page the names and notes are in.
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    text = _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), text)
    return f'<?xml version="1.0" encoding="UTF-8"?>{text}'


class _Scanner:
    """One pass over a file's XML. It drops the notes and annotations, which libSBML would copy at each level."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._file, self._parser = path, File(path, ""), expat.ParserCreate(namespace_separator=" ")
        self._bytes = text.encode()
        self._open_elements: list[_Element] = []
        self._commentary: _Element | None = None  # the outermost that is open
        self._kept, self._kept_to = bytearray(), 0
        self._elements, self._declarations, self._outline = 0, 0, _Outline()

    def scan(self) -> File:
        parser = self._parser
        parser.StartElementHandler, parser.EndElementHandler = self._open, self._close
        parser.EntityDeclHandler = self._entity
        try:
            parser.Parse(self._bytes, True)
        except expat.ExpatError as problem:
            raise Place(str(self._path), problem.lineno).error(
                f"This is not well-formed XML ({expat.ErrorString(problem.code)}). Expected an SBML file."
            ) from None
        self._file.text = (self._kept + self._bytes[self._kept_to :]).decode()
        return self._file

    @property
    def _place(self) -> Place:
        return Place(str(self._path), self._parser.CurrentLineNumber)

    def _entity(self, *_: object) -> None:
        raise self._place.error("It declares an XML entity, which SBML does not use. Write the entity's text out.")

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        name, around = tag.rpartition(" ")[2], self._open_elements
        if not around and name != "sbml":
            raise self._place.error(f"This is not SBML: its outermost element is {values.shown(name)}, not 'sbml'.")
        self._elements += 1
        if self._elements > limits.ELEMENTS:
            raise self._place.error(f"A file can have at most {limits.ELEMENTS:,} XML elements.")
        if len(around) >= limits.DEPTH:
            raise self._place.error(f"Its elements are nested over {limits.DEPTH:,} deep. Split the formula.")
        around.append(_Element(name, self._parser.CurrentByteIndex))
        if self._commentary is None and name in _COMMENTARY:
            self._commentary = around[-1]
        if self._commentary is None:
            self._outline.elements += 1
            self._declarations += name in _DECLARED
            if self._declarations > DECLARATIONS:
                raise self._place.error(f"A model can have at most {DECLARATIONS:,} ids.")
            if name in ("model", "modelDefinition", "submodel", "externalModelDefinition"):
                self._compose(name, {key.rpartition(" ")[2]: value.strip() for key, value in attributes.items()})

    def _close(self, _: str) -> None:
        element = self._open_elements.pop()
        if not self._open_elements:
            return
        # libSBML nests the operands of a sum, so they add up along a chain of sums.
        parent = self._open_elements[-1]
        parent.reach = max(parent.reach, element.reach) + 1
        if self._commentary is None and parent.name in _OPERATIONS and parent.reach > limits.OPERANDS:
            raise self._place.error(f"A formula has over {limits.OPERANDS:,} operands. Split it with rules.")
        if element is self._commentary:
            self._commentary = None
            # A short annotation may give a function its meaning.
            short = self._parser.CurrentByteIndex - element.start < 10_000
            if element.reach and not (parent.name == "functionDefinition" and short):
                end = self._bytes.index(b">", self._parser.CurrentByteIndex) + 1
                self._kept += self._bytes[self._kept_to : element.start]
                self._kept += b"\n" * self._bytes.count(b"\n", element.start, end)
                self._kept_to = end

    def _compose(self, name: str, attributes: dict[str, str]) -> None:
        own = attributes.get("id", "")
        if name == "submodel":
            self._outline.submodels.append((attributes.get("modelRef", ""), self._place))
        elif own in self._file.models or own in self._file.external:
            raise self._place.error(f"Two models have the id {values.shown(own)}. Rename one.")
        elif name == "externalModelDefinition":
            self._file.external[own] = (self._local(attributes.get("source", "")), attributes.get("modelRef"))
        else:
            self._outline = self._file.models[own] = self._file.main if name == "model" else _Outline()

    def _local(self, source: str) -> Path:
        name = re.sub(r"\Afile:(//(?=/))?", "", source)
        if re.match(r"[A-Za-z][\w+.-]+:|[/\\]{2}", name):
            raise self._place.error(
                f"It refers to the model at {values.shown(source)}, and only local files are read. Save that model "
                "beside this one, and give its file's name as the source."
            )
        return self._path.parent / unquote(name)


def _check_composition(files: dict[Path, File], first: Path) -> None:
    """Refuse submodels that contain themselves, or whose flattening would be too large."""

    @functools.cache
    def size(path: Path, name: str | None, depth: int, place: Place) -> tuple[int, int]:
        file = files[path]
        if depth > limits.SUBMODEL_DEPTH:
            raise place.error(f"Submodels contain themselves, or are nested over {limits.SUBMODEL_DEPTH} deep.")
        if name in file.external:
            other, inner = file.external[name]
            return size(other.resolve(), inner, depth + 1, place)
        if name is not None and name not in file.models:
            raise place.error(f"It refers to the model {values.shown(name)}, which {path.name} does not define.")
        outline = file.main if name is None else file.models[name]
        elements, submodels = outline.elements, 0
        for reference, where in outline.submodels:
            inside = size(path, reference, depth + 1, where)
            elements, submodels = elements + inside[0], submodels + 1 + inside[1]
            if elements > limits.COMPOSED_ELEMENTS or submodels > limits.SUBMODELS:
                raise where.error(
                    f"Flattened, the model would have over {limits.SUBMODELS:,} submodels or "
                    f"{limits.COMPOSED_ELEMENTS:,} XML elements."
                )
        return elements, submodels

    size(first, None, 0, Place(str(first)))
