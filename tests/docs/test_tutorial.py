"""Follows the tutorial, with its C program and its commands."""

import shlex
import subprocess
from pathlib import Path

import pytest
from pages import run_page
from project import ROOT, code_blocks

import dynamold as dm
from dynamold.cli import main

PAGE = ROOT / "docs" / "tutorial.md"
TRUTH = {"tau": 0.8, "cubic": 1, "gain": 1.5, "y0": -1, "reading.std": 0.05}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_the_c_remembers():
    Path("main.c").write_text(code_blocks(PAGE, "c")[0])
    printed = subprocess.run(["sh", "-ec", code_blocks(PAGE, "sh")[0]], capture_output=True, text=True)
    assert printed.stdout == code_blocks(PAGE, "text")[0], printed.stderr


def test_in_python():
    run_page(PAGE)
    assert_the_c_remembers()


def test_from_the_command_line():
    data, model = code_blocks(PAGE, "python")[:2]
    exec(data, {})
    Path("model.py").write_text(model, encoding="utf-8")
    for line in code_blocks(PAGE, "sh")[1].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    fit = dm.load("out/fit.dynamold")
    assert (fit.trials.count, fit.status) == (12, "converged")
    assert {name: float(value) for name, value in fit.params.items()} == pytest.approx(TRUTH, rel=0.04)
    assert "Standard error" in Path("report.html").read_text(encoding="utf-8")
    assert_the_c_remembers()
