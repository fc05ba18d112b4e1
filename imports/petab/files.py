"""Reads a problem's YAML file, and the tables that it names."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ...dsl import values
from ..sbml.places import Place
from . import limits
from .tables import Row, parse_table

_FIRST_COLUMNS = {
    "parameter": "parameterId",
    "observable": "observableId",
    "measurement": "observableId",
    "condition": "conditionId",
    "experiment": "experimentId",
    "mapping": "petabEntityId",
}
_REQUIRED = ("parameter", "observable", "measurement")
_REMARKS = {"format_version", "id", "extensions", "visualization_files", "problems"}


@dataclass
class Files:
    place: Place
    version: int
    model: Path
    model_id: str | None
    tables: dict[str, list[Row]]  # by kind, such as "parameter", the rows of all files of that kind


def read_files(path: Path) -> Files:
    place = Place(str(path))
    index = _index(_text(path, limits.INDEX_BYTES), place)
    version = str(index["format_version"]).partition(".")[0]
    if version not in ("1", "2"):
        raise place.error(f"Its format_version is {values.shown(index['format_version'])}. Use PEtab 1 or 2.")
    _refuse_extensions(index.get("extensions") or {}, place)
    if "problems" in index:
        index |= _only(index["problems"], "problems", dict, place)
    if version == "1":
        index["parameter_files"] = index.pop("parameter_file", None) or index.get("parameter_files")
        model_id, model = None, _only(index.pop("sbml_files", None), "sbml_files", str, place)
    else:
        model_id, model = _model(index.pop("model_files", None), place)
    known = [f"{kind}_files" for kind in _FIRST_COLUMNS if version == "2" or kind != "experiment"]
    for key in index:
        if key not in _REMARKS and key not in known and str(key).endswith(("_file", "_files")):
            raise place.error(f"PEtab {version} has no {values.shown(key)}.{values.suggestion(key, known)}")
    files = Files(place, int(version), _local(model, path), model_id, {})
    room, cells, lines = limits.TABLE_BYTES, limits.CELLS, limits.LINES
    for kind, column in _FIRST_COLUMNS.items():
        files.tables[kind] = []
        for name in _names(index.get(f"{kind}_files"), kind, place):
            text = _text(table := _local(name, path), room)
            if (lines := lines - max(map(text.count, "\r\n"))) < 0:
                raise Place(str(table)).error(f"The tables of a problem can have at most {limits.LINES:,} lines.")
            rows = parse_table(text, str(table), column, cells)
            room, cells = room - len(text), cells - sum(len(row.cells) for row in rows)
            files.tables[kind] += rows
    return files


def _text(path: Path, room: int) -> str:
    place = Place(str(path))
    try:
        if not path.is_file():
            raise place.error("This is not a file." if path.exists() else "There is no such file.")
        with path.open("rb") as stream:
            raw = stream.read(room + 1)
    except OSError as problem:
        raise place.error(f"It cannot be read ({problem.strerror}).") from None
    if len(raw) > room:
        raise place.error(
            f"It is too large. A problem's YAML file can have {limits.INDEX_BYTES // 1000} kB, and its tables together "
            f"{limits.TABLE_BYTES // 10**6} MB."
        )
    # Ids and numbers are ASCII, so the code page matters only to names.
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise place.error("This is not plain text. Unpack an archive, and save a workbook as tab-separated UTF-8.")
    return text


def _index(text: str, place: Place) -> dict[Any, Any]:
    try:
        _check_structure(text, place)
        index = yaml.load(text, yaml.SafeLoader)
    except (yaml.YAMLError, ValueError) as fault:
        mark, problem = getattr(fault, "problem_mark", None), getattr(fault, "problem", None) or fault
        raise place._replace(line=mark.line + 1 if mark else 0).error(f"This is not valid YAML: {problem}.") from None
    if not isinstance(index, dict) or not isinstance(index.get("format_version"), str | int | float):
        raise place.error("It has no format_version. Pass the YAML file that lists a PEtab problem's model and tables.")
    return index


def _check_structure(text: str, place: Place) -> None:
    """Refuse what the loader would recurse over, multiply out, or silently drop."""
    open_: list[tuple[Iterator[bool], set[Any]]] = []  # for each collection, which of its nodes are keys, and those
    for event in yaml.parse(text, yaml.SafeLoader):
        here = place._replace(line=event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            raise here.error("YAML's aliases are not supported. Write the value out.")
        is_key = next(open_[-1][0]) if open_ and isinstance(event, yaml.NodeEvent) else False
        if is_key:
            if (key := getattr(event, "value", None)) in open_[-1][1]:
                raise here.error(f"It has {values.shown(key)} twice. Put the values in one list.")
            open_[-1][1].add(key)
        if isinstance(event, yaml.CollectionStartEvent):
            open_.append((itertools.cycle((isinstance(event, yaml.MappingStartEvent), False)), set()))
        elif isinstance(event, yaml.CollectionEndEvent):
            open_.pop()
        if len(open_) > limits.INDEX_DEPTH:
            raise here.error(f"It is nested over {limits.INDEX_DEPTH} deep.")


def _refuse_extensions(extensions: Any, place: Place) -> None:
    for name, about in extensions.items() if isinstance(extensions, dict) else [(extensions, None)]:
        if not isinstance(about, dict) or about.get("required") is not False:
            raise place.error(f"It requires the extension {values.shown(name)}, which is not supported.")


def _only(items: Any, key: str, kind: type, place: Place) -> Any:
    items = [items] if isinstance(items, kind) else items
    if isinstance(items, list) and len(items) > 1:
        raise place.error(f"It lists {len(items)} {key}. A problem with several models is not supported.")
    if not (isinstance(items, list) and items and isinstance(items[0], kind)):
        raise place.error(f"Its {key} is {values.shown(items)}. Give a list with one entry.")
    return items[0]


def _model(models: Any, place: Place) -> tuple[str, str]:
    name, model = _only(list(models.items()) if isinstance(models, dict) else None, "model_files", tuple, place)
    if not isinstance(model, dict) or not isinstance(model.get("location"), str):
        raise place.error(f"The model {values.shown(name)} needs a location and a language.")
    if str(model.get("language")).lower() != "sbml":
        raise place.error(f"The model's language is {values.shown(model.get('language'))}. Only sbml is supported.")
    return str(name), model["location"]


def _names(names: Any, kind: str, place: Place) -> list[str]:
    names = [names] if isinstance(names, str) else names or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise place.error(f"Its {kind}_files is {values.shown(names)}. Give a list of file names.")
    if not names and kind in _REQUIRED:
        raise place.error(f"It names no {kind} table.")
    if len(set(names)) < len(names):
        raise place.error(f"It names a {kind} table twice. Remove one.")
    return names


def _local(name: str, index: Path) -> Path:
    if "://" in name or "\0" in name:
        raise Place(str(index)).error(f"It names {values.shown(name)}. Download the file, and give its path.")
    return index.parent / name.replace("\\", "/")
