"""A saved fit comes back whole, from today's files and from those of every format."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import sympy as sp
from networks import assert_same_bits, xor_network
from saved_files import (
    EVENTS_3,
    FORMAT_1,
    FORMATS,
    NEWEST,
    SCRIPTS,
    SEARCH_2,
    VERSIONS,
    events_3,
    format_1,
    opened,
    search_2,
    zipped,
)

import dynamold as dm
from dynamold.dsl import records
from dynamold.dsl.declaration import INTEGRALS
from dynamold.dsl.measurements.distributions import FAMILY
from dynamold.runtime.execution.executor import Options
from dynamold.runtime.storage import archive
from dynamold.runtime.training.loop import TrainingLoop
from dynamold.runtime.training.monitoring import Monitor
from dynamold.runtime.training.settings import Settings

# Another CPU rounds otherwise.
CLOSE = {"rtol": 1e-8, "atol": 1e-11}
_UNSAVED = ("_network", "_connection", "coordinates")  # links back to an owner, and a cache


@pytest.fixture(scope="module", params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def script(version):
    return SCRIPTS[version]


@pytest.fixture(scope="module")
def old(version):
    return dm.load(FORMATS[version])


@pytest.fixture(scope="module")
def stored(version):
    with np.load(FORMATS[version].with_suffix(".npz")) as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def fit(xor_model, xor_trials):
    return dm.train(xor_model, xor_trials, dm.Adam(0.01), epochs=5)


def assert_same_declaration(one, other):
    """By what each holds, and not through the records that are under test."""
    for part in ("name", "discrete", "error", "goal", "integrate"):
        assert getattr(one, part) == getattr(other, part)
    for table in ("_groups", "_connections", "_parameters", "_data", "_events", "_outputs", "_observations"):
        assert list(getattr(one, table)) == list(getattr(other, table))
        for name, part in getattr(one, table).items():
            assert archive.same(plain(part), plain(getattr(other, table)[name])), name


def plain(part):
    if isinstance(part, dict):
        return {key: plain(value) for key, value in part.items()}
    if isinstance(part, tuple):
        return [plain(each) for each in part]
    if isinstance(part, sp.Basic) or not hasattr(part, "__dict__"):
        return part
    held = {key: getattr(part, key, None) for key in ("_start", "_noise")} | vars(part)
    return [type(part), {key: plain(value) for key, value in held.items() if key not in _UNSAVED}]


def test_each_format_loads_whole(script, old, stored):
    settings = script.settings(None)
    assert (old.status, old.epochs, old.seed, old.optimizer) == ("running", 6, 7, settings["optimizer"])
    assert (old.model.solver, old.model.substeps, old.model.dtype) == ("heun", 2, "float64")
    np.testing.assert_array_equal(old.losses, stored["losses"][:6])
    assert old.validation == dict(zip([0, 2, 4, 6], stored["validation"], strict=False))
    assert_same_declaration(old.model.network, script.network())
    assert archive.same(old.trials._record(), script.trials(0)._record())


def test_each_format_simulates_as_it_did(old, stored):
    run = old.model.simulate(old.params, old.trials, seed=3)
    for name in run.a.keys() - {"x"}:
        np.testing.assert_allclose(run.a[name], stored[f"a {name}"], **CLOSE)


def test_each_format_resumes_as_it_did(script, old, stored):
    fit = dm.train(old.model, old.trials, **script.settings(script.trials(1)), resume=old)
    np.testing.assert_allclose(fit.losses, stored["losses"], **CLOSE)
    for name, value in fit.params.items():
        np.testing.assert_allclose(value, stored[f"final {name}"], **CLOSE)


def test_each_format_resumes_with_its_network_declared_anew(script, old, stored):
    """The connection "drive" has signs and the default init, which is balanced only when it is drawn."""
    model = script.network().compile("heun", substeps=2)
    fit = dm.train(model, old.trials, **script.settings(script.trials(1)), resume=old)
    np.testing.assert_allclose(fit.losses, stored["losses"], **CLOSE)


@pytest.mark.parametrize("version", VERSIONS)
def test_each_format_names_its_solver(version, tmp_path):
    index, entries = opened(FORMATS[version])
    text, path = json.dumps(index), tmp_path / "fit.dynamold"
    assert dm.load(FORMATS[version]).model.solver == "heun"
    path.write_bytes(zipped(text.replace('"solver": "heun"', '"solver": "euler"'), entries))
    assert dm.load(path).model.solver == "euler"
    path.write_bytes(zipped(text.replace('"solver": "heun", ', ""), entries))
    with pytest.raises(dm.DataError):  # no default stands in for it
        dm.load(path)


def test_format_2_keeps_the_held_out_trials():
    assert archive.same(dm.load(FORMATS[2])._held_out._record(), SCRIPTS[2].trials(1)._record())


def test_a_search_of_format_2_loads_whole_and_resumes_as_it_did():
    old, stored = dm.load(SEARCH_2), dict(np.load(SEARCH_2.with_suffix(".npz")))
    assert (old.status, old.epochs, old.optimizer) == ("finished", 8, dm.LevenbergMarquardt(tolerance=1e-12))
    assert (old._progress.settings.shooting, old.step_error) == (5, stored["step_error"])
    assert archive.same(old._held_out._record(), search_2.trials(1)._record())
    fit = search_2.train(old.model, search_2.EPOCHS, resume=old)
    np.testing.assert_allclose(fit.losses, stored["losses"], **CLOSE)
    np.testing.assert_allclose(list(fit.validation.values()), stored["validation"], **CLOSE)


def test_a_search_of_format_2_loads_with_its_counts_as_arrays(tmp_path):
    """That release wrote them so if an LBFGS fit was saved during slow progress."""
    index, entries = opened(SEARCH_2)
    for section, name in (("history", "epochs"), ("progress", "updates")):
        entries[name] = index[section][name].to_bytes(8, "little")
        index[section][name] = {"$array": name, "dtype": "<i8", "shape": []}
    (tmp_path / "fit").write_bytes(zipped(index, entries))
    fit = dm.load(tmp_path / "fit")
    assert (fit.epochs, fit._progress.updates, type(fit.epochs)) == (8, 8, int)


def test_the_events_of_format_3_load_whole():
    old = dm.load(EVENTS_3)
    assert (old.epochs, old.model.solver) == (events_3.SAVED_AT, "auto")
    assert_same_declaration(old.model.network, events_3.network())
    assert archive.same(old.trials._record(), events_3.trials()._record())


@pytest.mark.soak
def test_the_events_of_format_3_resume_as_they_did():
    old, stored = dm.load(EVENTS_3), dict(np.load(EVENTS_3.with_suffix(".npz")))
    fit = events_3.train(old.model, events_3.EPOCHS, resume=old)
    np.testing.assert_allclose(fit.losses, stored["losses"], rtol=1e-6)  # a later solver may take other steps


def test_the_newest_format_has_every_kind_of_node_and_part():
    """A kind that is added belongs in its script, or in a new version's if that one has been released."""
    assert opened(NEWEST)[0]["version"] == archive.VERSION
    text = "".join(json.dumps(opened(path)[0]) for path in (NEWEST, EVENTS_3))
    kinds = {*records._BRANCHES, *records._LEAVES, *records._CONSTANTS, *FAMILY, "Float", "Rational"}
    absent = {kind for kind in kinds if f'["{kind}"' not in text and f'["Str", "{kind}"]' not in text}
    assert absent == {"BooleanFalse"}  # which SymPy folds away
    assert '"events_in_order": true' in text
    parts = opened(NEWEST)[0]["model"]["network"]["parts"]
    wanted = {"inputs", "units", "layer", "state", "connection", "parameter", "data", "event", "output", "observation"}
    assert {part["kind"] for part in parts} == wanted


def test_saving_again_loses_nothing(script, old, tmp_path):
    old.save(tmp_path / "fit")
    again = dm.load(tmp_path / "fit")
    assert_same_declaration(again.model.network, script.network())
    assert_same_bits(again.params, old.params)
    assert again.labels == old.labels
    assert archive.same(vars(again._progress), vars(old._progress))
    assert archive.same(plain(again.trials), plain(old.trials))
    assert (again.validation, list(again.losses)) == (old.validation, list(old.losses))


@pytest.mark.parametrize("integrate", INTEGRALS)
def test_the_other_choices_survive(tmp_path, integrate):
    net = dm.Network("map", discrete=integrate == "final")
    x, h = net.inputs("x", 3), net.units("h", 2, bias=[0.1, 0.2])
    net.connect("w", x, h, rank=2, sign=[1, -1, 0], mask=[[1, 1, 0], [1, 0, 1]])
    pair = net.connect("pair", (x, h), h, sign=1)
    pair.term = pair.w * pair.first.a * pair.second.out ** (0.1 + 0.2) * sp.Rational(1, 3) * 10**20 * 1e-20
    h.start = h.parameter("k", 0.5, bounds=([0, 0.25], [1, np.inf]))
    net.error, net.integrate = dm.errors.position(h, h.data("target")), integrate
    data = {"x": np.ones((1, 3)), "target": np.ones((1, 2))}
    pace = {} if net.discrete else {"step_distance": 0.1, "end": dm.End(settled=1e-3, time=2, error=5)}
    trials = dm.Trials(dt=1, samples=3, count=2, data=data, **pace)
    model = net.compile("euler" if net.discrete else "rk4", dtype="float32")
    # No kernel is built for a fit that has not begun.
    loop = TrainingLoop(
        model, trials, Settings(dm.DeltaBarDelta(), 5, "forward", None, None),
        Monitor(None, None, None, None, 1), Options(), [model.init(1)], [2**63 - 1], [None],
    )  # fmt: skip
    loop.fit(0).save(tmp_path / "fit")
    again = dm.load(tmp_path / "fit")
    assert_same_declaration(again.model.network, net)
    assert_same_bits(again.params, model.init(1))
    assert archive.same(again.trials._record(), trials._record())
    assert (again.seed, again.params["w.left"].dtype, again.model.solver) == (2**63 - 1, np.float32, model.solver)


def test_a_new_process_gives_the_same_bits(tmp_path):
    model, trials = format_1.network().compile("heun", substeps=2), format_1.trials(0)
    fit = dm.train(model, trials, dm.Adam(0.01), epochs=3)
    fit.save(tmp_path / "fit")
    script = (
        "import os, numpy as np, dynamold as dm\n"
        "compiler, os.environ['CC'] = os.environ.get('CC', ''), 'no-compiler'\n"
        "fit = dm.load('fit')\n"
        "os.environ['CC'] = compiler\n"
        "np.savez('run', **fit.model.simulate(fit.params, fit.trials, seed=4).a)\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, env=os.environ | {"PYTHONHASHSEED": "1"})
    with np.load(tmp_path / "run.npz") as there:
        assert_same_bits(dict(there), dict(model.simulate(fit.params, trials, seed=4).a))


def test_the_trials_can_be_left_out(fit, xor_trials, tmp_path):
    fit.save(tmp_path / "fit", trials=False)
    again = dm.load(tmp_path / "fit")
    assert again.trials is None
    resumed = dm.train(xor_network().compile("euler"), xor_trials, epochs=9, resume=again)
    assert_same_bits(resumed.params, dm.train(fit.model, xor_trials, dm.Adam(0.01), epochs=9).params)


def test_a_truncated_file_is_refused(tmp_path):
    whole = FORMAT_1.read_bytes()
    for size in [*range(0, len(whole), 211), len(whole) - 1]:
        (tmp_path / "fit").write_bytes(whole[:size])
        with pytest.raises(dm.DataError, match="truncated"):
            dm.load(tmp_path / "fit")


def test_a_newer_format_is_refused(tmp_path):
    index = {"format": "dynamold fit", "version": archive.VERSION + 1, "weights": {"$array": "x", "dtype": "<f2"}}
    (tmp_path / "fit").write_bytes(zipped(index, {}))
    with pytest.raises(dm.DataError, match=rf"format version {archive.VERSION + 1}.*Upgrade"):
        dm.load(tmp_path / "fit")


def test_a_compressed_file_is_not_unpacked(tmp_path):
    (tmp_path / "fit").write_bytes(zipped(*opened(FORMAT_1), zipfile.ZIP_DEFLATED))
    with pytest.raises(dm.DataError, match="unpack"):
        dm.load(tmp_path / "fit")


def test_what_is_no_file_is_refused(fit, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", tmp_path / "absent" / "fit", tmp_path / ("x" * 300), "", "a\0b", 3, None):
        for attempt in (dm.load, fit.save):
            with pytest.raises(dm.DataError):
                attempt(path)


def test_saving_keeps_a_link_and_the_permissions(fit, tmp_path):
    path, link = tmp_path / ("é" * 120), tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    fit.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert_same_bits(dm.load(path).params, fit.params)
