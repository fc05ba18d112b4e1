"""Which compiler is chosen, and for which CPU. The real ziglang package is tested by `make test-zig`."""

import os
import platform
import shutil
import sys

import pytest

import dynamold as dm
from dynamold.runtime.build import cache, toolchain

COMPILATION = cache.Compilation("cdef public int answer() noexcept nogil:\n    return 42\n", ("-O0",), ())
CC, PATH = shutil.which("cc"), os.environ["PATH"]
needs_clang = pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")


def program(path, script):
    path.write_text(f"#!/bin/sh\nPATH='{PATH}'\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """An empty folder that is the whole PATH, and a ziglang package whose `zig cc` runs this machine's compiler."""
    (tmp_path / "ziglang").mkdir()
    (tmp_path / "ziglang" / "__init__.py").touch()
    program(tmp_path / "ziglang" / "zig", f'[ "$1" = cc ] && shift && exec {CC} "$@"')
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("DYNAMOLD_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CC", raising=False)
    return tmp_path / "bin"


def test_ziglang_builds_when_there_is_no_other_compiler(bare):
    assert toolchain.find().command[:2] == (str(bare.parent / "ziglang" / "zig"), "cc")
    assert cache.load(toolchain.find(), COMPILATION)[0].answer() == 42


def test_a_working_compiler_comes_before_ziglang_and_a_broken_one_is_passed_over(bare):
    program(bare / "cc", "echo 'no developer tools were found' >&2; exit 1")
    program(bare / "clang", f'exec {CC} "$@"')
    assert toolchain.find().command[0] == str(bare / "clang")


def test_gcc_8_gives_way_to_ziglang_and_without_it_gcc_9_is_asked_for(bare, monkeypatch):
    for version in (8, 9):
        program(bare / f"gcc-{version}", f'exec {CC} -U__clang__ -U__GNUC__ -D__GNUC__={version} "$@"')
    (bare / "cc").symlink_to("gcc-8")
    assert toolchain.find().command[0] == str(bare.parent / "ziglang" / "zig")
    monkeypatch.setattr(toolchain, "_zig", lambda: None)
    with pytest.raises(dm.BuildError, match="is GCC 8, and the kernels need GCC 9"):
        toolchain.find()
    monkeypatch.setenv("CC", "gcc-9")
    assert toolchain.find().command[0] == str(bare / "gcc-9")


def test_ziglang_does_not_stand_in_for_the_compiler_that_cc_names(bare, monkeypatch):
    monkeypatch.setenv("CC", "gcc")
    with pytest.raises(dm.BuildError, match="CC names 'gcc'"):
        toolchain.find()


@needs_clang
@pytest.mark.parametrize("target", ["i686-linux-gnu", "x86_64-windows-gnu"])
def test_a_compiler_for_another_platform_is_refused(target, monkeypatch):
    monkeypatch.setenv("CC", f"clang --target={target}")
    monkeypatch.setenv("DYNAMOLD_CFLAGS", "")
    with pytest.raises(dm.BuildError, match="another platform"):
        toolchain.find()


@needs_clang
@pytest.mark.parametrize(("python", "macro"), [("arm64", "__aarch64__"), ("x86_64", "__x86_64__")])
@pytest.mark.parametrize("default", ["arm64", "x86_64"])
def test_an_arm_mac_builds_for_the_interpreter_whatever_the_compilers_default(
    python, macro, default, bare, monkeypatch
):
    """An x86-64 Python on an ARM Mac runs under Rosetta, which cannot be relied on to have AVX2."""
    program(bare / "cc", f'exec clang --target={default}-apple-darwin "$@"')
    with monkeypatch.context() as mac:
        mac.setattr(sys, "platform", "darwin")
        mac.setattr(platform, "machine", lambda: python)
        mac.setattr(platform, "version", lambda: "Darwin Kernel Version 23.5.0: root:xnu/RELEASE_ARM64_T6000")
        found = toolchain.find()
    assert found.command[0] == str(bare / "cc") and macro in found.macros and found.vector_bytes == 16
