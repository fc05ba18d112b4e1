"""The Jinja2 templates, and the files that their output includes."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

import jinja2

INCLUDE = Path(__file__).parent / "include"
_INCLUDE = re.compile(r'^include "(.+)"$', re.MULTILINE)


def render(template: str, **facts: Any) -> str:
    return _environment().get_template(template).render(facts)


def with_includes(source: str, folders: tuple[Path, ...] = (INCLUDE,)) -> str:
    """The source with the text of each Cython file that it includes."""
    files = {path.name: path for folder in folders for path in folder.glob("*.pxi")}
    return _INCLUDE.sub(lambda line: with_includes(files[line[1]].read_text(encoding="utf-8"), folders), source)


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
