"""generated/ holds what today's code makes of the chosen examples."""

import re
import runpy

import pytest
from networks import xor_network
from project import ROOT

GENERATED = ROOT / "generated"
script = runpy.run_path(str(GENERATED / "refresh.py"))


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")


@pytest.mark.parametrize("example", script["CHOSEN"])
def test_the_files_of_each_example_are_fresh(example):
    files = {GENERATED / name: text for name, text in script["texts"](example).items()}
    behind = [path.name for path, text in files.items() if not path.exists() or path.read_text("utf-8") != text]
    assert behind == [], "run `make generated`"


def test_the_folder_and_its_readme_have_just_the_chosen_examples():
    assert script["stale"](script["CHOSEN"], GENERATED) == [], "run `make generated`"
    assert tuple(re.findall(r"\((\w+)\.pyx\)", (GENERATED / "README.md").read_text("utf-8"))) == script["CHOSEN"]


def test_refreshing_writes_and_removes_only_what_it_should(tmp_path, capsys):
    examples, folder = ["xor"], tmp_path
    for name in ("README.md", "gone.pyx", "gone.txt", "xor.pyx"):
        (folder / name).write_text("old")

    script["refresh"](examples, folder)
    assert sorted(path.name for path in folder.iterdir()) == ["README.md", "xor.pyx", "xor.txt"]
    assert "The network xor: euler" in (folder / "xor.pyx").read_text("utf-8")
    assert (folder / "xor.txt").read_text("utf-8") == f"{xor_network().derivatives()}\n"

    capsys.readouterr()
    script["refresh"](examples, folder)
    assert capsys.readouterr().out == ""
