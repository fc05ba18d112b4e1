"""Building and the cache. Where only the cache is under test, a one-line module stands in for a kernel."""

import contextlib
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from networks import xor_network

import dynamold as dm
from dynamold.runtime.build import cache, toolchain
from dynamold.runtime.execution import executor

COMPILATION = cache.Compilation("cdef public int answer() noexcept nogil:\n    return 42\n", ("-O0",), ())
BUILD = f"""
from dynamold.runtime.build import cache, toolchain
print(cache.load(toolchain.find(), cache.{COMPILATION!r})[0].answer())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "a user's [café]"
    monkeypatch.setenv("DYNAMOLD_CACHE", str(folder))
    return folder


def builder():
    return subprocess.Popen([sys.executable, "-c", BUILD], stdout=subprocess.PIPE, text=True, start_new_session=True)


def test_a_shared_cache_survives_a_killed_builder_a_crowd_and_a_truncated_entry(folder):
    victim = builder()
    while not list(folder.glob("building-*/*.pyx")):
        assert victim.poll() is None
        time.sleep(0.01)
    os.killpg(victim.pid, 9)
    victim.communicate()

    assert [process.communicate()[0] for process in [builder() for _ in range(8)]] == ["42\n"] * 8

    for library in folder.glob("*/*.so"):
        library.write_bytes(library.read_bytes()[:5000])
    for leftover in folder.glob("building-*"):
        os.utime(leftover, (0, 0))
    assert cache.load(toolchain.find(), COMPILATION)[0].answer() == 42
    assert not list(folder.glob("building-*"))


def test_a_published_library_is_never_replaced(folder):
    """Replacing a library that another process has mapped is fatal on NFS."""
    here = toolchain.find()
    entry = folder / cache.key(COMPILATION, here)
    with contextlib.ExitStack() as builds:
        first, second = (cache._build(entry, COMPILATION, here, builds) for _ in range(2))
        first()
        (library,) = entry.glob("*.so")
        with library.open("rb") as held:
            second()
            assert os.path.samestat(os.fstat(held.fileno()), library.stat())


def test_a_cached_kernel_is_not_built_again(xor_model, xor_trials, monkeypatch):
    loss = xor_model.loss(xor_model.init(0), xor_trials)
    monkeypatch.setattr(cache, "_build", None)
    assert xor_network().compile("euler").loss(xor_model.init(0), xor_trials) == loss


def test_the_key_covers_source_options_flags_compiler_and_cpu(monkeypatch):
    here = toolchain.find()
    monkeypatch.setenv("DYNAMOLD_CFLAGS", "-O2")
    chains = [here, toolchain.find(), dataclasses.replace(here, macros=here.macros + "\n#define __ANOTHER_CPU__ 1")]
    if shutil.which("clang") and shutil.which("gcc"):
        monkeypatch.setenv("CC", "gcc" if "__clang__" in here.macros else "clang")
        chains.append(toolchain.find())
    keys = [cache.key(COMPILATION, chain) for chain in chains]
    keys += [
        cache.key(dataclasses.replace(COMPILATION, **change), here)
        for change in ({"source": ""}, {"options": ("-O1",)})
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CC", "/no/such/compiler", r"C compiler is needed.*/no/such/compiler.*Install"),
        ("CC", "false", "does not work"),
        ("CC", "true", "not GCC or Clang"),
        ("CC", "'gcc", "quoted"),
        ("PATH", "", r"none was found.*dynamold\[compiler\].*ziglang"),
        ("DYNAMOLD_CFLAGS", "-ffast-math", "hide divergence"),
        ("DYNAMOLD_CFLAGS", "-funsafe-math-optimizations", "change results"),
        ("DYNAMOLD_CFLAGS", "-freciprocal-math", "change results"),
    ],
)
def test_a_bad_compiler_gets_one_message(monkeypatch, variable, value, message):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)  # as if it were not installed
    monkeypatch.setenv(variable, value)
    with pytest.raises(dm.BuildError, match=message):
        xor_network().compile("euler")


def test_a_cache_that_cannot_be_written_gets_a_message(folder, xor_trials):
    folder.write_text("a file in the way")
    model = xor_network().compile("euler")
    with pytest.raises(dm.BuildError, match="DYNAMOLD_CACHE"):
        model.simulate(model.init(0), xor_trials)


def test_a_network_is_generated_once_for_all_tolerances_and_again_if_its_entry_is_damaged(folder, monkeypatch):
    calls, generate = [], executor.generate
    monkeypatch.setattr(executor, "generate", lambda *how: calls.append(how) or generate(*how))
    source = xor_network().compile().source
    assert (xor_network().compile(rtol=1e-9).source, len(calls)) == (source, 1)
    as_loaded = json.loads(json.dumps(xor_network().compile()._record))  # equal, but it shares no objects
    assert (dm.Model(as_loaded, "auto", 1, "float64").source, len(calls)) == (source, 1)
    (entry,) = folder.glob("generated/*/*")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert (xor_network().compile().source, xor_network().compile().source, len(calls)) == (source, source, 2)
    edited = xor_network()
    edited.error *= 2
    assert source not in (edited.compile().source, xor_network().compile(dtype="float32").source)
