"""Builds each library once, and finds it again by a hash of everything that went into it.

An entry is `<key>/<digest>.so`, or `.dll` on Windows. It is built in a private folder, and then put in place by an
operation that fails if the entry exists. The cache therefore needs no locks, and a library that some process has
loaded is never replaced. A library is loaded only if its contents match its digest, because a truncated one would
crash the process.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import glob
import hashlib
import os
import pickle
import shutil
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import Cython
import numpy as np
import sympy

from ...codegen.emit.rendering import with_includes
from ...codegen.emit.trimming import trimmed
from ...dsl.exceptions import BuildError
from .toolchain import LIBRARY_SUFFIX, Toolchain

_Made = TypeVar("_Made")
_DAY = 86_400
_MOST_REMEMBERED = 2**23  # bytes. A larger kernel is mostly the tables of its masks, which are quick to make again.
_CYTHON = threading.Lock()  # Cython's compiler has global state, so one thread uses it at a time
_loaded: dict[Path, ctypes.CDLL] = {}


@dataclass(frozen=True)
class Compilation:
    """What a library is built from: Cython source whose `cdef public` functions are called through ctypes."""

    source: str
    options: tuple[str, ...]  # for the C compiler
    includes: tuple[Path, ...]  # the folders that hold its .pxi and .h files


def folder() -> Path:
    """The folder of the cache, which may not exist yet."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "dynamold"
    return Path(os.environ.get("DYNAMOLD_CACHE") or default).expanduser().absolute()


def key(compilation: Compilation, toolchain: Toolchain) -> str:
    """A hash of the source, the included files, the compiler, the CPU and the versions of Cython and Python."""
    python = (Cython.__version__, sysconfig.get_config_var("EXT_SUFFIX"))
    return _digest(
        repr(
            (compilation.source, compilation.options, [*map(_contents, compilation.includes)], toolchain, python)
        ).encode()
    )


def load(toolchain: Toolchain, *compilations: Compilation) -> list[ctypes.CDLL]:
    """Load each compilation's library, and build it first if need be.

    The C compiler works on one while Cython translates the next.
    """
    entries = [folder() / key(compilation, toolchain) for compilation in compilations]
    try:
        with contextlib.ExitStack() as builds:
            missing = [(e, compilation) for e, compilation in zip(entries, compilations, strict=True) if not _open(e)]
            for finish in [_build(entry, compilation, toolchain, builds) for entry, compilation in missing]:
                finish()
        return [_open(entry) or _lost(entry) for entry in entries]
    except OSError as problem:
        raise BuildError(
            f"The build cache {folder()} cannot be used: {problem}. "
            "Set DYNAMOLD_CACHE to a folder where you may write and run programs."
        ) from None


def remembered(inputs: object, generate: Callable[[], _Made]) -> _Made:
    """Return what the generator made of these inputs, and run it only if the cache lacks that."""
    entry = folder() / "generated" / _tree_digest((inputs, _generator()), {})
    with contextlib.suppress(OSError):
        for path in filter(_is_intact, entry.glob("*.pickle")):
            return pickle.loads(path.read_bytes())  # the cache holds libraries too, so this trusts it no further
    content = pickle.dumps(made := generate())
    if len(content) <= _MOST_REMEMBERED:
        with contextlib.suppress(OSError):  # a build says what is wrong with the folder
            entry.mkdir(parents=True, exist_ok=True)
            (entry / f"{_digest(content)}.pickle").write_bytes(content)  # until it is whole, it is not intact
    return made


@functools.cache
def _generator() -> tuple[str, ...]:
    """Identify the code that turns a network into its source."""
    root, libraries = Path(__file__).parents[2], (sympy, np)
    files = (path for name in ("dsl", "codegen") for kind in ("*.py", "*.j2") for path in (root / name).rglob(kind))
    return _digest(b"".join(path.read_bytes() for path in sorted(files))), *(each.__version__ for each in libraries)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _tree_digest(tree: Any, known: dict[int, str]) -> str:
    """A digest of plain data and arrays. Unlike a pickle, it does not depend on which equal objects are shared."""
    if id(tree) not in known:
        if isinstance(tree, np.ndarray):
            content = repr((tree.dtype.str, tree.shape)).encode() + tree.tobytes()
        elif isinstance(tree, dict):
            content = repr({name: _tree_digest(part, known) for name, part in tree.items()}).encode()
        elif isinstance(tree, list | tuple):
            content = repr([_tree_digest(part, known) for part in tree]).encode()
        else:
            content = pickle.dumps(tree)
        known[id(tree)] = _digest(content)
    return known[id(tree)]


@functools.cache
def _contents(includes: Path) -> str:
    return _digest(b"".join(path.read_bytes() for path in sorted(includes.iterdir()) if path.is_file()))


def _open(entry: Path) -> ctypes.CDLL | None:
    if entry not in _loaded and (library := next(filter(_is_intact, sorted(entry.glob(f"*{LIBRARY_SUFFIX}"))), None)):
        _loaded[entry] = ctypes.CDLL(str(library))
    return _loaded.get(entry)


def _is_intact(library: Path) -> bool:
    try:
        return _digest(library.read_bytes()) == library.stem
    except FileNotFoundError:  # it was damaged, and another process has just removed it
        return False


def _lost(entry: Path) -> ctypes.CDLL:
    raise FileNotFoundError(f"the library in {entry} vanished")


def _build(
    entry: Path, compilation: Compilation, toolchain: Toolchain, builds: contextlib.ExitStack
) -> Callable[[], None]:
    """Start the C compiler, and return a function that waits for it and puts the library into the cache."""
    entry.mkdir(parents=True, exist_ok=True)
    for leftover in entry.parent.glob("building-*"):
        with contextlib.suppress(OSError):
            if leftover.stat().st_mtime < time.time() - _DAY:
                shutil.rmtree(leftover)
    temporary = tempfile.TemporaryDirectory(prefix="building-", dir=entry.parent, ignore_cleanup_errors=True)
    private = Path(builds.enter_context(temporary))
    text, library = private / "generated.pyx", private / f"generated{LIBRARY_SUFFIX}"
    # The includes are written out, because cythonize keeps the include path of its first call in a process.
    text.write_text(trimmed(with_includes(compilation.source, compilation.includes)), encoding="utf-8")
    _translate(text)
    options = [*(f"-I{path}" for path in compilation.includes), *compilation.options]
    wait = builds.enter_context(toolchain.compiling(text.with_suffix(".c"), library, options))

    def finish() -> None:
        wait()
        published = entry / f"{_digest(library.read_bytes())}{LIBRARY_SUFFIX}"
        if published.exists() and not _is_intact(published):
            published.unlink(missing_ok=True)
        try:
            # On Windows a rename never replaces a file, and a second link to a loaded DLL could not be deleted.
            (os.rename if sys.platform == "win32" else os.link)(library, published)
        except OSError:  # another process was first, or the file system has no links
            if not published.exists():
                library.rename(published)

    return finish


def _translate(text: Path) -> None:
    """Translate Cython to C in this process, because starting Cython takes longer than translating a kernel."""
    pattern = glob.escape(str(text)).replace("{", "?")  # cythonize expands braces, and has no escape for them
    with _CYTHON:
        collecting = gc.isenabled()
        gc.disable()  # Cython makes many objects, and garbage collection would double its time
        try:
            from Cython.Build import cythonize

            cythonize(pattern, quiet=True, create_extension=_without_metadata)
        except Exception as problem:  # Cython documents no class for its errors
            raise BuildError(f"Cython failed on the kernel ({problem!r}). {_remedy()}") from problem
        finally:
            if collecting:
                gc.enable()


def _without_metadata(template: Any, settings: dict[str, Any]) -> tuple[Any, None]:
    """Leave out the metadata. It would put the cache's path into a C comment, which a `*/` in the path would end."""
    return type(template)(**settings), None


def _remedy() -> str:
    try:
        Path.cwd()
    except OSError:
        return "It needs the working directory, which no longer exists. Change to another."
    return "Its own messages are on standard error. Try shorter equations, or a newer Cython."
