"""File locks that keep two runs from writing the same file.

The operating system releases a lock when its process ends, so a writer that was killed never blocks the next one.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from ...dsl.exceptions import DataError

# A claim of this name covers 0.dynamold, 1.dynamold and so on in its folder. A process can open only so many locks.
NUMBERED = "N.dynamold"
_STEM = 50  # a file name is cut to this many characters, which leaves room for a suffix in any encoding
_WAIT_FOR_WRITER = 1  # seconds, so that two saves at once take turns
_writable: ContextVar[frozenset[Path]] = ContextVar("writable", default=frozenset())  # what this thread has claimed


@dataclass(frozen=True)
class Claim(os.PathLike[str]):
    """The path of a file that is already claimed. Code that is given a Claim writes without claiming it again."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


@contextlib.contextmanager
def claimed(path: Path | Claim, *, writable: bool = True) -> Iterator[Claim]:
    """Become the only writer of a file, or raise a DataError if it has another.

    Unless the file is `writable`, even this thread is refused until it enters the Claim again.
    """
    target, before = Path(os.path.realpath(path)), _writable.get()
    with contextlib.nullcontext() if isinstance(path, Claim) else _locked(target, path):
        _writable.set(before | {target} if writable else before - {target})
        try:
            yield Claim(Path(path).absolute())
        finally:
            _writable.set(before)


@contextlib.contextmanager
def partial_file(path: Path) -> Iterator[Path]:
    """Claim a file unless this thread has done so, and name a temporary file beside it, which is removed afterwards."""
    target = Path(os.path.realpath(path))
    # A file from `tempfile` could be read by its owner alone, whatever the umask and the folder allow.
    partial = _beside(target, f"{os.urandom(4).hex()}.partial")
    with claimed(Claim(path) if target in _writable.get() else path):
        try:
            yield partial
        finally:
            _remove(partial)


@contextlib.contextmanager
def _locked(target: Path, path: Path) -> Iterator[None]:
    import filelock

    numbered = target.with_name(NUMBERED) if re.fullmatch(r"\d+\.dynamold", target.name) else None
    if numbered and numbered not in _writable.get() and os.path.lexists(_beside(numbered, "lock")):
        with _locked(numbered, path):
            pass
    marker = _beside(target, "lock")  # the target itself is replaced each time that it is written
    # Anyone may reuse the marker, since in a shared folder it may be left by another user's run.
    lock = filelock.FileLock(marker, timeout=_WAIT_FOR_WRITER, mode=0o666, fallback_to_soft=False)
    abandoned = os.path.lexists(marker)
    try:
        target.parent.stat()  # filelock would create a missing folder
        lock.acquire()
    except filelock.Timeout:
        raise DataError(
            f"Another run is writing {path}. Wait until it ends, stop it, or give this one another path."
        ) from None
    except OSError as problem:
        if problem.filename:  # otherwise the marker was opened, and the file system has no locks
            raise DataError(
                f"Cannot write {path}: {problem.strerror}. Make sure that the folder exists and may be written, "
                "or choose another path."
            ) from problem
    try:
        if abandoned and lock.is_locked:
            for partial in target.parent.glob(f"{glob.escape(marker.stem)}.*.partial"):
                _remove(partial)
        yield
    finally:
        _remove(marker)  # while it is still locked: filelock does not accept a lock on a file that was removed
        lock.release()


def _beside(target: Path, suffix: str) -> Path:
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]
    return target.with_name(f".{target.name[:_STEM]}.{digest}.{suffix}")


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
