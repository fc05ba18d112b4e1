"""Saved fits taken apart and put together again, with none of the product's reader or writer."""

import importlib.util
import io
import json
import sys
import zipfile
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSIONS = sorted(int(path.stem.removeprefix("format_")) for path in FIXTURES.glob("format_*.dynamold"))
FORMATS = {version: FIXTURES / f"format_{version}.dynamold" for version in VERSIONS}


def _script(name):
    spec = importlib.util.spec_from_file_location(f"make_{name}", FIXTURES / f"make_{name}.py")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)  # each imports the one before
    spec.loader.exec_module(module)
    return module


SCRIPTS = {version: _script(f"format_{version}") for version in VERSIONS}
FORMAT_1, format_1, NEWEST = FORMATS[1], SCRIPTS[1], FORMATS[VERSIONS[-1]]
SEARCH_2, search_2 = FIXTURES / "search_2.dynamold", _script("search_2")
EVENTS_3, events_3 = FIXTURES / "events_3.dynamold", _script("events_3")


def opened(path):
    """The index, and the other entries' bytes by name."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(entries.pop("fit.json")), entries


def zipped(index, entries, compression=zipfile.ZIP_STORED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        archive.writestr("fit.json", index if isinstance(index, str) else json.dumps(index))
        for name, entry in entries.items():
            archive.writestr(name, entry)
    return content.getvalue()
