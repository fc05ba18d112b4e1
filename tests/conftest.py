import collections
import contextlib
import gc
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
from project import ROOT

# One cache serves all the tests and their subprocesses, so each kernel is built once.
os.environ.setdefault("DYNAMOLD_CACHE", str(ROOT / ".cache" / "kernels"))
os.environ["MPLBACKEND"] = "Agg"
# The workers already fill the cores, and idle BLAS threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # JAX's programs here are tiny, and each runs once

# These files and folders start first, so that the workers end together on short ones. `--durations` finds them.
LONGEST = [
    "docs",
    "examples",
    "codegen/test_maths.py",
    "codegen/test_layouts.py",
    "codegen/test_random_networks.py",
    "runtime/sweeps/test_sweeps_on_dask.py",
    "runtime/interop",
    "analysis",
    "codegen",
]

# Compiling takes most of the suite's time. So only these test the builds that users get, and the others get quicker
# builds that give the same bits: at -O1, and with vectors of one width. With --soak, all get the users' builds.
FULLY_OPTIMISED = [
    "cli",
    "codegen/test_layouts.py",
    "codegen/test_maths.py",
    "codegen/test_random_networks.py",
    "codegen/solvers/test_delays.py",
    "codegen/solvers/test_random_control.py",
    "platforms",
    "runtime/build",
    "runtime/execution",
    "runtime/storage",
    "runtime/sweeps",
    "runtime/training",
]

# Most cases in these files build kernels of their own, so only the first two of each test run without --soak.
FEW_CASES = [
    "analysis/test_constructs.py",
    "analysis/test_rescaling.py",
    "codegen/control/test_event_rules.py",
    "codegen/control/test_forcing.py",
    "codegen/control/test_moving_jumps.py",
    "codegen/control/test_stiffness.py",
    "codegen/solvers/test_closed_forms.py",
    "codegen/solvers/test_delays.py",
    "runtime/fitting/test_fitting_with_error_control.py",
    "runtime/fitting/test_observations.py",
    "runtime/interop/test_export_operations.py",
]


def pytest_addoption(parser):
    parser.addoption(
        "--soak", action="store_true", help="add the cases marked soak, and run the seeded tests at length"
    )
    parser.addoption("--reverse-files", action="store_true", help="run the files in reverse order")
    parser.addoption("--reverse-tests", action="store_true", help="run each file's tests in reverse order")


def pytest_configure(config):
    config.addinivalue_line("markers", "soak: a further case of a slow test, which runs only with --soak")
    config.option.loadscopereorder = False  # or else xdist sorts the files by their number of tests


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--soak"):
        cases, trimmed = collections.Counter(), {ROOT / "tests" / name for name in FEW_CASES}
        for item in items:
            if item.path in trimmed and not item.get_closest_marker("soak"):
                cases[item.function] += 1
                if cases[item.function] > 2:
                    item.add_marker("soak")
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]
    starts = {ROOT / "tests" / name: place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: min(starts.get(path, len(starts)) for path in (item.path, *item.path.parents[:2])))
    if config.getoption("--reverse-tests"):
        files = {path: place for place, path in enumerate(dict.fromkeys(item.path for item in items))}
        items.reverse()
        items.sort(key=lambda item: files[item.path])
    if config.getoption("--reverse-files"):
        items.sort(key=lambda item: item.path, reverse=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    from dynamold.runtime.build.toolchain import Toolchain
    from dynamold.runtime.execution import libraries

    if item.config.getoption("--soak") or any(item.path.is_relative_to(ROOT / "tests" / at) for at in FULLY_OPTIMISED):
        return (yield)
    with mock.patch.object(libraries, "_LONG_SOURCE", 0), mock.patch.object(Toolchain, "has_half_vectors", False):
        return (yield)


def pytest_collection_finish():
    """SymPy and Cython make many objects, and Python would search all the imported ones for garbage again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory):
    """No test sees what another did to the process. pytest itself resets the warnings, even those shown once."""
    import matplotlib

    modules = set(sys.modules)
    close_figures()  # those of a fixture with a wider scope
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(sys, "path", list(sys.path)),
        contextlib.chdir("."),
        matplotlib.rc_context(),
    ):
        yield
    close_figures()
    for name in sys.modules.keys() - modules:  # model files and their neighbours, whose names other tests use too
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if file and Path(file).is_relative_to(tmp_path_factory.getbasetemp()):
            del sys.modules[name]


def close_figures():
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True)
def signals_work():
    """A shell starts background jobs with SIGINT ignored, and Python and its children would keep it so."""
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session")
def xor_model():
    """The network of examples/xor.py. Use it wherever any model will do."""
    from networks import xor_network

    return xor_network().compile("euler")


@pytest.fixture(scope="session")
def xor_trials():
    from networks import xor_trials

    return xor_trials()
