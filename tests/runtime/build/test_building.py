"""Building works wherever the cache lies, whatever the process built before, and from several threads at once."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import dynamold as dm
from dynamold.runtime.build import cache, toolchain


def compilation(folder, number):
    """A library whose answer comes from an included file."""
    folder.mkdir()
    (folder / "answer.pxi").write_text(f"cdef public int answer() noexcept nogil:\n    return {number}\n")
    return cache.Compilation('include "answer.pxi"\n', ("-O0",), (folder,))


def answer(compilation):
    return cache.load(toolchain.find(), compilation)[0].answer()


@pytest.mark.parametrize("name", ["two words", "[a-z]", "{a,b}", "star*", 'a "quote" \\ $x'])
def test_the_cache_may_have_any_name(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DYNAMOLD_CACHE", str(tmp_path / name))
    assert answer(compilation(tmp_path / f"includes {name}", 42)) == 42


def test_the_process_may_have_used_cython_before(tmp_path, monkeypatch):
    monkeypatch.setenv("DYNAMOLD_CACHE", str(tmp_path / "cache"))
    (tmp_path / "own.pyx").write_text("x = 1\n")
    program = f"""
from pathlib import *
from Cython.Build import cythonize
from dynamold.runtime.build import cache, toolchain
cythonize("own.pyx", quiet=True)
print(cache.load(toolchain.find(), cache.{compilation(tmp_path / "includes", 42)!r})[0].answer())
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "42\n", result.stderr


def test_threads_build_the_same_and_different_libraries_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("DYNAMOLD_CACHE", str(tmp_path / "cache"))
    compilations = [compilation(tmp_path / str(number), number) for number in range(3)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(answer, compilations * 2)) == [0, 1, 2] * 2
    assert gc.isenabled()


def test_a_working_directory_that_is_gone_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DYNAMOLD_CACHE", str(tmp_path / "cache"))
    wanted, gone = compilation(tmp_path / "includes", 42), tmp_path / "gone"
    gone.mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    with pytest.raises(dm.BuildError, match="working directory"):
        answer(wanted)
