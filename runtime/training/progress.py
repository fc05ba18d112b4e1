"""The progress bar of training and of sweeps."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from ...dsl import values


def shows_progress(wanted: bool | None) -> bool:
    """By default there is a bar in a terminal or a notebook."""
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return interactive if wanted is None else values.flag(wanted, "progress")


@contextlib.contextmanager
def progress_bar(wanted: bool | None, total: int, unit: str, title: str) -> Iterator[Any]:
    """Yield a tqdm bar, or None."""
    if not shows_progress(wanted):
        yield None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=unit, desc=title, dynamic_ncols=True) as bar:
        yield bar
