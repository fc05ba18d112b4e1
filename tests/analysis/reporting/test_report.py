"""The report as a colleague sees it: in headless Chromium, at a desk and on a phone, with no network."""

import dataclasses
import html
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import rotor
from fitting.measurements import TRIALS, rise
from matplotlib.figure import Figure
from project import example_path

import dynamold as dm
from dynamold.analysis import plots, report
from dynamold.analysis.reporting import dynamics as report_dynamics
from dynamold.analysis.reporting.behaviour import _raster
from dynamold.analysis.reporting.blocks import Note, Table
from dynamold.analysis.reporting.maths import mathml
from dynamold.analysis.reporting.symbols import symbolic
from dynamold.analysis.reporting.trials import Condition, conditions, excerpt

SECTIONS = ["Network", "Equations", "Training", "Fit", "State machine", "Dynamics", "Weights", "Derivatives", "Code"]
DESKTOP, PHONE = 1280, 360

# A part that fails only warns, which here must not go unnoticed.
pytestmark = pytest.mark.filterwarnings(r"error:.*lacks \d+ part")


@pytest.fixture(scope="module")
def xor(xor_model, xor_trials):
    return dm.train(xor_model, xor_trials, dm.DeltaBarDelta(), epochs=2000)


@pytest.fixture(scope="module")
def reports(tmp_path_factory, xor):
    folder = tmp_path_factory.mktemp("reports")
    task = runpy.run_path(str(example_path("three_functions")))
    functions = dm.train(task["net"].compile("euler"), task["trials"], task["optimizer"], task["epochs"], window=1)
    report(xor, folder / "xor.html")
    report(functions, folder / "functions.html", symbols=task["SYMBOLS"], answers={"F": 0.1, "T": 0.9})
    # This one has nothing but the saved file.
    rotor.fit().save(folder / "rotor.fit")
    command = [sys.executable, "-m", "dynamold", "report", "rotor.fit", "--out", "rotor.html"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def visit(browser, reports):
    """Opens a report, and holds it to loading nothing and logging nothing."""
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))  # what the page's policy blocks is logged
    page.on("pageerror", events.append)

    def opened(name, width=DESKTOP):
        address = (reports / f"{name}.html").as_uri()
        events.clear()
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(address)
        page.evaluate("document.querySelector('details').open = true; document.fonts.ready")
        assert events == [address]
        return page

    return opened


def rows(page, section):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"#{section} tbody tr").evaluate_all(script)


def numbers(cell):
    return [float(word) for word in cell.replace("−", "-").split(", ")]


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
@pytest.mark.parametrize("name", ["xor", "rotor", "functions"])
def test_the_page_is_whole_and_fits_its_window(visit, name, width):
    page = visit(name, width)
    assert page.locator("h2").all_text_contents() == SECTIONS
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    assert page.locator("script, .failed").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for section in ("network", "training", "fit", "dynamics", "weights"):
        assert page.locator(f"#{section} img").count()
    # Each picture was decoded, and is shown near its own size, so its text can be read.
    scales = page.evaluate("[...document.images].map(image => image.naturalWidth && image.width / image.naturalWidth)")
    assert min(scales) > 0.45 and max(scales) < 1.25
    assert page.evaluate("[...document.fonts].map(font => font.status)") == ["loaded"]
    above, below = (page.locator("#derivatives mfrac").first.locator("> *").nth(at).bounding_box() for at in (0, 1))
    assert above["y"] + above["height"] <= below["y"]


def test_xor_shows_its_answers_and_its_code(visit, xor, xor_trials):
    page, run = visit("xor"), xor.model.simulate(xor.params, xor_trials)
    misses = run.a["y"] - xor_trials.data["target"]
    ((_, throughout, last),) = rows(page, "fit")
    assert numbers(throughout) == pytest.approx([np.mean(misses**2) ** 0.5], rel=5e-3)
    assert numbers(last) == pytest.approx([np.mean(misses[:, -1] ** 2) ** 0.5], rel=5e-3)
    rests = {held: numbers(state)[-1] for _, held, kind, state, _ in rows(page, "dynamics") if kind == "stable"}
    assert rests == pytest.approx({f"x = ({a}, {b})": a ^ b for a in (0, 1) for b in (0, 1)}, abs=0.1)
    assert "no state machine" in page.inner_text("#state-machine")
    assert page.text_content("#code code").splitlines() == xor.model.source.splitlines()


def test_the_cycle_and_its_source_are_found(visit):
    page = visit("rotor")
    assert f"a stable cycle of period {np.pi:.5g}" in page.inner_text("#dynamics")
    assert "rk4 steps of 0.05, which give a period of 3.14 and an orbit 1.00 times" in page.inner_text("#dynamics")
    ((_, kind, _, eigenvalues),) = rows(page, "dynamics")
    assert (kind, eigenvalues) == ("unstable", "1 ± 2i")
    assert page.locator("dl div", has_text="Trained values").locator("dd").inner_text() == "4"


def test_names_stay_text(visit):
    page = visit("rotor")
    assert page.text_content("h1") == rotor.NAME and page.title().startswith(rotor.NAME)
    assert page.locator("b").count() == 0
    assert {"τ", "速度", "_script", "frac", "b_c"} <= set(page.locator("#equations mi").all_text_contents())
    assert {"a_b_c", "τ", "_script"} <= {row[0] for row in rows(page, "network")}


def test_the_machine_in_the_table_computes_the_three_functions(visit):
    page = visit("functions")
    symbols = page.locator("#state-machine thead th").all_text_contents()[2:]
    table = {state: (answer, dict(zip(symbols, to, strict=True))) for state, answer, *to in rows(page, "state-machine")}
    assert len(table) == 6
    for function, expected in {"AND": "TTFF", "OR": "TTTT", "XOR": "TFFT"}.items():
        state, answers = table["S0"][1][function], ""
        for argument in "1101":
            state = table[state][1][argument]
            answers += table[state][0]
        assert answers == expected
    assert len(page.locator("#state-machine img").all()) == 5
    assert "input XOR" in page.inner_text("#dynamics")


def section(path, name):
    return html.unescape(re.search(f'<section id="{name}">(.*?)</section>', path.read_text("utf-8"), re.DOTALL)[1])


def test_parts_that_fail_say_so_and_the_rest_appears(tmp_path, monkeypatch):
    def broken(*_, **__):
        raise RuntimeError("<out of luck>")

    monkeypatch.setattr(report_dynamics, "fixed_points", broken)
    monkeypatch.setattr(plots, "weights", broken)
    with pytest.warns(dm.DynamoldWarning, match="lacks 3 parts"):
        path = report(rotor.fit(), tmp_path / "report.html")
    assert "The search for fixed points failed. RuntimeError: <out of luck>" in section(path, "dynamics")
    assert "<out of luck>" not in path.read_text("utf-8")
    assert "failed" in section(path, "weights") and "<table>" in section(path, "weights")
    assert "<img" in section(path, "fit") and "<math" in section(path, "derivatives")


def test_a_fit_without_trials_or_epochs(tmp_path, xor):
    bare = dataclasses.replace(xor, trials=None, losses=np.zeros(0), epochs=0, status="diverged", failure="It ran off.")
    path = report(bare, tmp_path / "report.html")
    assert "It ran off." in section(path, "training") and "no training curve" in section(path, "training")
    assert "without its trials" in section(path, "fit")
    assert "held at zero" in section(path, "dynamics") and "1 fixed point" in section(path, "dynamics")


def test_the_report_tells_how_far_long_steps_stray_from_the_cycle():
    # An Euler step multiplies by 1 + dt (1 − r² + 2i), which on the orbit is a pure turn.
    dt, turning = 0.1, rotor.fit()
    euler = turning.model.network.compile("euler")
    fit = dataclasses.replace(turning, model=euler, trials=dm.Trials(dt=dt, samples=2, start={"τ": [[1, 0]]}))
    (note,) = [block.text for block in report_dynamics.dynamics(fit) if isinstance(block, Note)]
    angle = np.arcsin(2 * dt)
    period, radius = 2 * np.pi * dt / angle, (1 + (1 - np.cos(angle)) / dt) ** 0.5
    assert f"period of {period:.3g} and an orbit {radius:.2f} times as wide" in note


def test_a_raster_has_a_row_for_each_unit_and_its_targets_in_rings():
    ax = Figure().subplots()
    _raster(ax, rotor.fit(), "τ", rotor.trials())
    cells, rings = ax.collections
    wanted = rotor.trials().data["速度"][0].T
    np.testing.assert_allclose(cells.get_array(), wanted, atol=1e-4)
    np.testing.assert_array_equal(rings.get_array(), wanted.ravel())
    assert cells.get_clim() == rings.get_clim() == pytest.approx((-2, 2), abs=1e-3)


def test_long_decimals_are_rounded_in_equations():
    markup = "".join(mathml("0.0141421356237 + 1234567 + 0.5"))
    assert re.findall("<mn>(.*?)</mn>", markup) == ["0.0141421", "1234567", "0.5"]


def test_a_long_bracket_is_broken_in_equations():
    parts = mathml(r"\dot{x} = k \, \left(" + " - ".join([r"\mathrm{leak}"] * 30) + r"\right)")
    counts = [part.count(">leak<") for part in parts]
    assert sum(counts) == 30 and max(counts) < 15 and "<mover" in parts[0]


def test_an_excerpt_spans_trials_that_are_sorted_by_condition(xor, xor_trials):
    trials, phrase = excerpt(dataclasses.replace(xor, trials=xor_trials[np.repeat(range(4), 100)]), 4, 10)
    np.testing.assert_array_equal(trials.data["x"], xor_trials.data["x"][:, :10])
    assert phrase == " (4 of 400, evenly spaced; the first 10 of 40 samples)"


def test_inputs_are_held_at_their_own_values_or_at_their_median(xor_model):
    def held(x):
        return [str(found) for found in conditions(xor_model, dm.Trials(dt=1, data={"x": [x]}), 2)[0]]

    assert held([[1, 0], [0, 2], [0, 2], [0, 2], [3, 3], [3, 3], [9, 9]]) == ["x = (0, 2)", "x = (3, 3)"]
    assert held(np.arange(102.0)[:, None] * [1, -1]) == ["x = (50, −50)"]


def test_held_inputs_that_differ_have_labels_that_differ(xor_model):
    trials = dm.Trials(dt=1, data={"x": [[[1.00001, 0], [1.00002, 0], [0, 0]]]})
    assert [str(found) for found in conditions(xor_model, trials, 2)[0]] == ["input 1", "input 2"]
    assert str(Condition({"x": np.eye(7)[5]}, {})) == "x[5] = 1 alone"


def test_steps_of_input_with_graded_targets_get_no_state_machine(xor):
    steps = np.repeat([[[0, 0], [1, 0]]], 20, axis=1)
    trials = dm.Trials(dt=0.25, data={"x": steps, "target": np.linspace(0, 1, 40).reshape(1, -1, 1)})
    (note,) = symbolic(dataclasses.replace(xor, trials=trials), None, None)
    assert "graded" in note.text


def test_a_network_that_predicts_a_grammar_shows_that_grammar():
    # After "a" comes "b" or "c", and after those "a".
    words = ["".join("a" + end for end in ends) for ends in np.random.default_rng(0).choice(["b", "c"], (16, 6))]
    trials = dm.sequence_trials([w[:-1] for w in words], [w[1:] for w in words], symbols="abc", answers="abc")
    fit = dm.train(dm.elman(3, 3, 3).compile(), trials, dm.Adam(0.1), epochs=300)
    book = dict(zip("abc", np.eye(3)[:, None], strict=True))
    machine = next(block for block in symbolic(fit, book, book) if isinstance(block, Table))
    assert sorted(row[1] for row in machine.rows) == ["a", "b c"]


def test_bad_arguments_are_refused_and_nothing_is_written(tmp_path, xor):
    saved = tmp_path / "xor.fit"
    xor.save(saved)
    for fit, path, message in [
        (xor.model, tmp_path / "report.html", "dm.train"),
        (tmp_path / "absent.fit", tmp_path / "report.html", "absent.fit"),
        (saved, saved, "overwrite"),
        (xor, tmp_path / "absent" / "report.html", "Cannot write"),
        (xor, None, "name of a file"),
    ]:
        with pytest.raises(dm.DynamoldError, match=message):
            report(fit, path)
    assert list(tmp_path.iterdir()) == [saved] and dm.load(saved).epochs == xor.epochs


@pytest.mark.parametrize("patience", [None, 100])
def test_held_out_trials_are_credited_only_if_they_chose_the_weights(patience, tmp_path):
    early = dm.train(rise(), TRIALS, dm.LevenbergMarquardt(), epochs=2).params
    held_out = TRIALS.replace(data={"seen": rise().simulate(early, TRIALS).a["y"]})
    fit = dm.train(rise(), TRIALS, dm.LevenbergMarquardt(), validation=held_out, patience=patience)
    report(fit, tmp_path / "fit.html")
    assert ("The weights are those of epoch 2," in (tmp_path / "fit.html").read_text("utf-8")) == bool(patience)
