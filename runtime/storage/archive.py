"""The container of a saved fit: a zip of one JSON tree and the raw bytes of its arrays.

docs/reference/format.md describes it.
"""

from __future__ import annotations

import contextlib
import json
import operator
import os
import shutil
import sys
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from .. import resources
from . import locks

FORMAT, VERSION = "dynamold fit", 3
MOST_JSON_BYTES, MOST_DEPTH = 64 * 2**20, 100
_BYTES_A_JSON_BYTE = 50  # the most memory that one byte of JSON takes once it is parsed
_WAIT_FOR_READERS = 5  # seconds
_INDEX, _ARRAY = "fit.json", "$array"
_DTYPES = ("<f4", "<f8", "<i8", "|b1")

_Result = TypeVar("_Result")


def local_path(path: object, what: str = "The path") -> Path:
    if (found := _expanded(path)) is None or not found.name:
        raise DataError(f"{what} is {values.shown(path)}. Give the name of a file.")
    return found


def made_folder(path: object, what: str) -> Path:
    if (folder := _expanded(path)) is None:
        raise DataError(f"{what} is {values.shown(path)}. Give the path of a folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise DataError(f"Cannot make the folder {path}: {problem.strerror}. Choose another.") from None
    return folder


def _expanded(path: object) -> Path | None:
    """Return the path with ~ expanded, or None if it cannot name a file."""
    with contextlib.suppress(UnicodeError):
        if isinstance(path, str | os.PathLike) and (name := os.fsencode(path)) and b"\0" not in name:
            return Path(os.path.expanduser(os.fsdecode(name)))  # noqa: PTH111 - Path.expanduser may raise
    return None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` atomically, once it is complete and flushed to disk."""
    target = Path(os.path.realpath(local_path(path)))
    try:
        if target.exists() and not target.is_file():
            raise OSError(0, "it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):  # renaming needs only the folder's permission
            raise DataError(f"Cannot write {path}: Permission denied. Make the file writable, or choose another path.")
        with locks.partial_file(local_path(path)) as partial:
            with partial.open("xb") as file:
                yield file
                file.flush()
                with contextlib.suppress(OSError):
                    shutil.copymode(target, partial)
                os.fsync(file.fileno())
            _move(partial, target)
    except OSError as problem:
        raise DataError(
            f"Cannot write {path}: {problem.strerror or problem}. What was there is unchanged. "
            "Make sure that the folder exists and has room, or choose another path."
        ) from problem


def _move(partial: Path, target: Path) -> None:
    # Windows cannot replace a file that is open. A reader or a virus scanner usually closes it soon.
    deadline = time.monotonic() + _WAIT_FOR_READERS
    while sys.platform == "win32" and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(0.05)
    partial.replace(target)


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    arrays: list[np.ndarray] = []

    def set_aside(array: np.ndarray) -> dict[str, Any]:
        arrays.append(array)
        return {_ARRAY: f"{len(arrays) - 1}.bin", "dtype": array.dtype.str, "shape": array.shape}

    index = json.dumps({"format": FORMAT, "version": VERSION, **content}, default=set_aside).encode()
    if len(index) > MOST_JSON_BYTES:
        raise DataError("The fit's equations and labels are too large to save. Drop the trials' labels.")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), index)
        for number, array in enumerate(arrays):
            archive.writestr(
                zipfile.ZipInfo(f"{number}.bin"), np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            )


def read(path: str | os.PathLike[str], build: Callable[[dict[str, Any]], _Result]) -> _Result:
    """Return `build(content)` for the file's content. Any failure is reported as a problem with the file."""
    file = local_path(path)
    if not os.path.isfile(file):  # noqa: PTH113 - unlike Path.is_file, this never raises
        raise DataError(f"There is no file {path}. Give the path of a saved fit.")
    try:
        size = file.stat().st_size
        _require_room(3 * size, path)
        with zipfile.ZipFile(file) as archive:
            return build(_content(archive, size, path))
    except _Refusal as refusal:
        raise DataError(str(refusal)) from None
    except PermissionError:
        raise DataError(f"{path} cannot be read. Check its permissions.") from None
    except Exception as problem:
        cause = problem if isinstance(problem, DataError) else f"{type(problem).__name__}: {problem}"
        raise DataError(
            f"{path} is truncated, damaged or not a dynamold fit ({_printable(cause)}). Use an intact copy of it."
        ) from problem


def _printable(cause: object) -> str:
    """Replace control characters, since a cause may quote the file and is printed to a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(cause)[:300])


class _Refusal(Exception):
    """The file cannot be loaded, although it may be intact."""


def _require_room(size: int, path: object) -> None:
    try:
        resources.require(size, f"Loading {path}", "Use a machine with more memory, or save it with trials=False.")
    except DataError as shortage:
        raise _Refusal(shortage) from None


def _content(archive: zipfile.ZipFile, size: int, path: object) -> dict[str, Any]:
    entries = {entry.filename: entry for entry in archive.infolist()}
    # Nothing is compressed and nothing is read twice, so a file unpacks to no more than its own size.
    stored = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries.values())
    if not stored or sum(max(entry.file_size, entry.compress_size) for entry in entries.values()) > size:
        raise DataError("It would unpack to more than its size.")
    if entries[_INDEX].file_size > MOST_JSON_BYTES:
        raise DataError("Its index is too large.")
    _require_room(_BYTES_A_JSON_BYTE * entries[_INDEX].file_size, path)
    index = archive.read(entries.pop(_INDEX))
    kind, version = operator.itemgetter("format", "version")(json.loads(index))
    if kind != FORMAT:
        raise DataError("It has another format.")
    if values.whole(version, "Its version") > VERSION:
        raise _Refusal(
            f"{path} has format version {version}, and this dynamold reads up to {VERSION}. Upgrade dynamold."
        )

    def fetch(node: dict[str, Any]) -> Any:
        if _ARRAY not in node:
            return node
        dtype = values.one_of(node["dtype"], _DTYPES, "An array's type")
        shape = [values.whole(length, "An array's length", 0) for length in node["shape"]]
        array = np.frombuffer(archive.read(entries.pop(node[_ARRAY])), dtype).reshape(shape)
        if dtype == "|b1" and array.view(np.uint8).max(initial=0) > 1:
            raise DataError("A boolean array holds values other than 0 and 1.")
        return array

    layer = [content := json.loads(index, object_hook=fetch)]
    for _ in range(MOST_DEPTH):
        branches = (node.values() if isinstance(node, dict) else node for node in layer)
        if not (layer := [node for branch in branches for node in branch if isinstance(node, dict | list)]):
            return content
    raise DataError("Its index is nested too deeply.")


def same(one: Any, other: Any) -> bool:
    """Whether two trees of plain data and arrays are equal."""
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return one is other or (type(one) is type(other) and np.array_equal(one, other, equal_nan=True))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    return bool(one == other)
