"""Finds a C compiler, and chooses its flags for this CPU and this operating system."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...dsl.exceptions import BuildError

LIBRARY_SUFFIX = ".dll" if sys.platform == "win32" else ".so"

# Never add -ffast-math. It hides NaN, and loading a library that was linked with it changes the arithmetic of the
# whole process.
FLAGS = (
    "-g0",
    "-fPIC",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fvisibility=hidden",
)
# Without these limits, GCC's searches for aliases take half of its time on long straight code.
_LIMITS = tuple(
    f"--param={limit}"
    for limit in ("ipa-max-aa-steps=100", "sccvn-max-alias-queries-per-access=50", "max-dse-active-local-stores=100")
)
_UNSAFE_MACROS = ("__FAST_MATH__", "__FINITE_MATH_ONLY__ 1", "__ASSOCIATIVE_MATH__", "__RECIPROCAL_MATH__")
# Clang defines no macro for these flags, so they are recognised by name.
_UNSAFE_FLAGS = {
    *("-Ofast", "-funsafe-math-optimizations", "-fassociative-math", "-freciprocal-math", "-fapprox-func"),
    *("-fno-honor-nans", "-fno-honor-infinities", "-ffp-model=fast", "-ffp-model=aggressive"),
}
_CPU_MACROS = {"x86_64": "__x86_64__", "arm64": "__aarch64__"}
_INSTALL = (
    'Install dynamold\'s compiler extra (pip install "dynamold[compiler]"), which brings the ziglang package. '
    "Or install GCC or Clang (apt install build-essential python3-dev, or xcode-select --install), or set CC to one."
)


@dataclass(frozen=True)
class Toolchain:
    """A C compiler that has been found to work."""

    command: tuple[str, ...]  # the compiler with its flags
    macros: str  # its predefined macros, which identify its version and the CPU's features

    @property
    def vector_bytes(self) -> int:
        """The width of a SIMD vector. This must agree with VECTOR_BYTES in lanes.h."""
        return 64 if "__AVX512F__" in self.macros else 32 if "__AVX2__" in self.macros else 16

    @property
    def has_half_vectors(self) -> bool:
        """Whether vectors of half the width give the same bits. On most CPUs with AVX-512 they are faster."""
        return self.vector_bytes == 64 and "__FMA__" in self.macros

    @property
    def vectorising_flags(self) -> tuple[str, ...]:
        """What the loops over units need. Straight code is left alone, since that takes long and gains little."""
        if "__clang__" in self.macros:
            return ("-fvectorize",)
        # By default GCC gives up at ten pairs of arrays that might overlap, which a neuron with four gates exceeds.
        overlaps = "--param=vect-max-version-for-alias-checks=500"
        return ("-ftree-loop-vectorize", "-funswitch-loops", "-fvect-cost-model=dynamic", overlaps)

    @contextlib.contextmanager
    def compiling(self, source: Path, library: Path, options: Sequence[str]) -> Iterator[Callable[[], str]]:
        """Start the compiler in the folder that holds both files, and yield a function that waits for it."""
        headers = Path(sysconfig.get_path("include"))
        if not (headers / "Python.h").exists():
            raise BuildError(f"Python's C headers are not in {headers}. Install them (apt install python3-dev).")
        flags = ["-shared", "-w", f"-I{headers}"]
        flags += ["-mprefer-vector-width=512"] if self.vector_bytes == 64 else []
        # Only the `cdef public` functions are called, so GCC may drop the code that makes a Python module.
        flags += [] if "__clang__" in self.macros else ["-fwhole-program", *_LIMITS * ("-O1" in options)]
        command = [*self.command, *flags, *options, source.name, "-o", library.name, *self._system_flags()]
        with _running(command, "The C compiler failed on the kernel.", source.parent) as wait:
            yield wait

    def _system_flags(self) -> list[str]:
        """The flags that export the `cdef public` functions and link the library on this operating system."""
        if "_WIN64" not in self.macros:
            public = '-DCYTHON_EXTERN_C=extern __attribute__((visibility("default"), externally_visible))'
            return [public, "-lm", *(["-undefined", "dynamic_lookup"] if "__APPLE__" in self.macros else [])]
        # Python's headers define MS_WIN64 only for Microsoft's compiler, and a DLL may not leave symbols unresolved.
        version = sysconfig.get_config_var("py_version_nodot") + (sysconfig.get_config_var("abi_thread") or "")
        python = Path(sys.base_prefix, "libs", f"python{version}.lib")
        flags = ["-DCYTHON_EXTERN_C=extern __declspec(dllexport)", "-DMS_WIN64", str(python)]
        if "__clang__" not in self.macros:
            # Python does not look for GCC's own DLLs on the PATH, so they are linked statically. On Windows, GCC
            # also does not align the stack for AVX vectors, so an aligned move would crash.
            flags += ["-static", "-Wa,-muse-unaligned-vector-move"]
        return flags


def find() -> Toolchain:
    """Return the compiler that CC names, or else the first of cc, gcc, clang and the ziglang package that works.

    The flags in DYNAMOLD_CFLAGS, if it is set, replace those that select this machine's CPU.
    """
    return _find(os.environ.get("CC", ""), os.environ.get("DYNAMOLD_CFLAGS"), os.environ.get("PATH"), _zig())


@functools.cache
def _find(wanted: str, flags: str | None, path: str | None, zig: str | None) -> Toolchain:
    words = [wanted] if shutil.which(wanted, path=path) else _split(wanted)
    choices = [words] if words else [["cc"], ["gcc"], ["clang"], *([[zig, "cc"]] if zig else [])]
    target = ["-arch", _cpu()] if sys.platform == "darwin" else []  # a Mac's compiler builds for either architecture
    target += _cpu_flags() if flags is None else _split(flags)
    problems = []
    for name, *arguments in choices:
        if found := shutil.which(name, path=path):
            try:
                return _checked((str(Path(found).absolute()), *arguments, *FLAGS, *target))
            except BuildError as problem:  # for example, a Mac has a `cc` even when no compiler is installed
                problems.append(problem)
    if problems:
        raise problems[-1]
    missing = f"CC names {wanted!r}, which is not a program" if words else "none was found"
    raise BuildError(f"A C compiler is needed to run a network, and {missing}. {_INSTALL}")


def _zig() -> str | None:
    """The path of the program in the ziglang package, if that is installed. `zig cc` is Clang with a C library."""
    package = importlib.util.find_spec("ziglang")
    program = "zig.exe" if sys.platform == "win32" else "zig"
    return str(Path(package.origin).with_name(program)) if package and package.origin else None


def _split(text: str) -> list[str]:
    """Split a variable into words as a shell would. On Windows, a backslash is part of a path and escapes nothing."""
    try:
        return shlex.split(text.replace("\\", "\\\\") if sys.platform == "win32" else text)
    except ValueError as problem:
        raise BuildError(f"CC or DYNAMOLD_CFLAGS is not quoted as a shell would read it: {problem}.") from None


def _cpu() -> str:
    """The architecture that this Python was built for. Under emulation, it is not that of the hardware."""
    name = sysconfig.get_platform().removeprefix("win-") if sys.platform == "win32" else platform.machine()
    return {"amd64": "x86_64", "aarch64": "arm64"}.get(name, name)


def _cpu_flags() -> list[str]:
    """The flags that let the compiler use every instruction that this process can run."""
    cpu = _cpu()
    if sys.platform == "darwin" and (cpu == "arm64" or "ARM64" in platform.version()):
        return []  # the default for arm64 is the M1 already, and under Rosetta "native" could mean the ARM chip
    return ["-march=native" if cpu == "x86_64" else "-mcpu=native"]


def _checked(command: tuple[str, ...]) -> Toolchain:
    """Ask a compiler for its predefined macros, and raise a BuildError if they show that it cannot be used."""
    with _running([*command, "-dM", "-E", "-x", "c", "-"], f"The C compiler does not work. {_INSTALL}") as wait:
        macros = wait()
    if any(macro in macros for macro in _UNSAFE_MACROS) or _UNSAFE_FLAGS.intersection(command):
        raise BuildError(
            "Fast-math flags would hide divergence and change results. Take them out of CC and DYNAMOLD_CFLAGS."
        )
    if "__GNUC__" not in macros:
        raise BuildError(f"{command[0]} is not GCC or Clang, whose vector types the kernels use. {_INSTALL}")
    # The kernels need __builtin_convertvector. Clang has it, although it calls itself GCC 4.
    if "__clang__" not in macros and (old := re.search(r"define __GNUC__ (\d)\b", macros)) and int(old[1]) < 9:
        raise BuildError(f"{command[0]} is GCC {old[1]}, and the kernels need GCC 9 or later. {_INSTALL}")
    if _CPU_MACROS.get(_cpu(), "") not in macros or ("_WIN64" in macros) != (sys.platform == "win32"):
        raise BuildError(
            f"{command[0]} builds for another platform than this Python's, which is {_cpu()} on {sys.platform}. "
            f"{_INSTALL}"
        )
    return Toolchain(command, "\n".join(sorted(macros.splitlines())))


@contextlib.contextmanager
def _running(command: Sequence[str], failure: str, folder: Path | None = None) -> Iterator[Callable[[], str]]:
    """Start a command, and yield a function that returns its output or raises a BuildError beginning with `failure`."""
    pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # Zig would otherwise keep a copy of every kernel in its own cache.
    environment = os.environ | ({"ZIG_LOCAL_CACHE_DIR": str(folder)} if folder else {})
    try:
        process = subprocess.Popen(command, cwd=folder, env=environment, text=True, errors="replace", **pipes)
    except OSError as problem:
        raise BuildError(f"{failure}\n{command[0]}: {problem}") from None

    def wait() -> str:
        output, complaints = process.communicate()
        if process.returncode:
            raise BuildError(f"{failure}\n$ {shlex.join(command)}\n{complaints[:3000]}")
        return output

    with process:
        try:
            yield wait
        finally:
            process.kill()
