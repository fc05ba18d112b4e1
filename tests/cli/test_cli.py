"""The command line, in this process wherever the process itself is not what is tested."""

import io
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from networks import assert_same_bits, xor_network
from project import ROOT, code_blocks, example_path

import dynamold as dm
from dynamold.cli import main

XOR = (example_path("xor")).read_text(encoding="utf-8")
COMMANDS = ("derive", "emit", "train", "simulate", "report", "export", "sweep")
PROGRAM = [sys.executable, "-m", "dynamold"]
READER = """
del trials
def read_trials(path):
    return dm.Trials.read(path, data={"x": ["p", "q"], "target": "answer"}, dt=0.25, trial="case")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("xor.py").write_text(XOR, encoding="utf-8")


@pytest.fixture
def run(capsys):
    """Run a command, check its status, and give what it printed."""

    def run(command, status=0):
        found = main(shlex.split(command))
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture
def no_plot(monkeypatch):
    """Drawing takes longer than training XOR."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, path, **_: path.touch())


@pytest.fixture
def fit(xor_model, xor_trials):
    fit = dm.train(xor_model, xor_trials, dm.DeltaBarDelta(), 300)
    fit.save("saved.dynamold")
    return fit


def model_file(more):
    Path("model.py").write_text(XOR + more, encoding="utf-8")


def table(name, answers=(0, 1, 1, 0)):
    cases = {"case": list("abcd"), "p": [0, 0, 1, 1], "q": [0, 1, 0, 1], "answer": answers}
    pd.DataFrame(cases).loc[np.repeat(range(4), 40)].to_csv(name, index=False)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_shows(text, run):
    shown = pd.read_csv(io.StringIO(text), dtype=str).drop(columns="trial").map(float)
    expected = run.to_frame().drop(columns="trial")
    pd.testing.assert_frame_equal(shown, expected, check_exact=True)


def test_help_needs_nothing_heavy():
    script = (
        "import sys; from dynamold.cli import main\n"
        f"assert not any(main([*words, '--help']) for words in [[], *zip({COMMANDS})])\n"
        "assert not {'numpy', 'sympy', 'jinja2', 'pandas', 'matplotlib'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"usage: dynamold {command}" in done.stdout for command in COMMANDS)


def test_version_and_usage(run):
    assert run("--version").out == f"dynamold {dm.__version__}\n"
    assert "examples:" in run("").out
    assert "invalid choice" in run("tran xor.py", 2).err
    assert "--out" in run("train xor.py", 2).err
    assert "neither a loss" in run("train xor.py --out out --until soon", 2).err


def test_derive_takes_a_model_file_or_a_fit_and_needs_no_compiler(run, fit, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    derivatives = xor_network().derivatives()
    assert run("derive xor.py").out == run("derive saved.dynamold").out == f"{derivatives}\n"
    assert run("derive xor.py --latex").out == f"{derivatives.latex()}\n"
    chosen = derivatives.latex({"h": "x", "w": "W"}, ["Dynamics", "∂D/∂w"], 40)
    assert (
        run("derive xor.py --symbol h=x --symbol w=W --section Dynamics --section dD/dw --width 40").out
        == f"{chosen}\n"
    )
    assert run("derive xor.py --adjoint --section Gradient").out.startswith("Gradient\n  ∂L/∂")


def test_emit_writes_a_folder_that_builds(run, xor_model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("CC", "no-such-compiler")
        run("emit xor.py --out a/kernel")
        run("emit xor.py --out a/kernel --method forward --solver rk4")
    assert Path("a/kernel/xor.pyx").read_text("utf-8") == xor_model.source
    assert "rk4" in (forward := Path("a/kernel/xor_forward.pyx").read_text("utf-8")) and "dynamics_tangent" in forward
    assert Path("a/kernel/xor_derivatives.txt").read_text("utf-8") == run("derive xor.py").out
    subprocess.run([sys.executable, "-m", "cython", "xor.pyx"], cwd="a/kernel", check=True)
    flags = ["-fsyntax-only", "-w", "-DREAL_BITS=64", "-DLAYOUT=ACROSS_TRIALS", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(["cc", *flags, "xor.c"], cwd="a/kernel", check=True)


def test_emit_replaces_its_own_files_and_no_others(run):
    run("emit xor.py --out kernel")
    first = everything()
    run("emit xor.py --out kernel --solver rk4")
    assert everything() != first
    run("emit xor.py --out kernel")
    assert everything() == first
    for path in Path("kernel").iterdir():
        path.write_text("mine")
        before = everything()
        assert "nothing was written" in run("emit xor.py --out kernel --solver rk4", 1).err
        assert everything() == before
        path.write_bytes(first[path])


def test_emit_keeps_derivatives_that_lie_beside_no_kernel(run):
    Path("xor_derivatives.txt").write_text(run("derive xor.py").out + "My notes.", encoding="utf-8")
    assert "xor_derivatives.txt exists" in run("emit xor.py --out .", 1).err


def test_a_network_s_name_cannot_choose_where_emit_writes(run):
    Path("model.py").write_text(XOR.replace('Network("xor")', 'Network("2/../../τ")'), encoding="utf-8")
    run("emit model.py --out kernel")
    assert [str(path) for path in Path().rglob("*.pyx")] == ["kernel/net_2_______tau.pyx"]


def test_train_gives_what_the_library_gives(run, xor_model, xor_trials):
    assert "finished at epoch 2000" in run("train xor.py --out out/xor").out
    expected = dm.train(xor_model, xor_trials, dm.DeltaBarDelta(), 2000, seed=0)
    assert_same_bits(dm.load("out/xor/fit.dynamold").params, expected.params)
    history = pd.read_csv("out/xor/history.csv", dtype=str).map(float)
    np.testing.assert_array_equal(history["loss"], expected.losses)
    assert Path("out/xor/plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("no_plot")
class TestTrain:
    def test_flags_override_the_file(self, run, xor_model, xor_trials, fit):
        model_file("optimizer = dm.SGD(1, momentum=0.5, schedule=dm.Cosine())\nbatch = 2")
        assert run("train model.py --out a --epochs 7 --seed 3 --optimizer adam --rate .2 --clip 2 --quiet") == ("", "")
        optimizer = dm.Adam(0.2, clip=2, schedule=dm.Cosine())
        expected = dm.train(xor_model, xor_trials, optimizer, 7, seed=3, batch=2)
        assert_same_bits(dm.load("a/fit.dynamold").params, expected.params)

        run("train model.py --out b --epochs 0 --optimizer sgd --rate 0.3 --params saved.dynamold")
        assert dm.load("b/fit.dynamold").optimizer == dm.SGD(0.3, momentum=0.5, schedule=dm.Cosine())
        assert_same_bits(dm.load("b/fit.dynamold").params, fit.params)

    def test_it_says_whether_the_criterion_was_met(self, run):
        assert "met its criterion" in run("train xor.py --out a --until goal").out
        assert "without meeting" in run("train xor.py --out b --until 1e-9 --epochs 5").out

    def test_data_and_held_out_trials_come_through_read_trials(self, run, fit):
        model_file(READER)
        table("xor.csv")
        table("opposite.csv", (1, 0, 0, 1))
        assert "--data" in run("train model.py --out a", 1).err
        run("train model.py --out a --data xor.csv --epochs 300")
        assert_same_bits(dm.load("a/fit.dynamold").params, fit.params)
        printed = run("train model.py --out b --data xor.csv --validation opposite.csv --patience 20")
        assert "stopped early" in printed.out
        assert "validation" in pd.read_csv("b/history.csv")

    def test_an_earlier_result_is_kept_unless_a_new_one_replaces_it(self, run):
        def contents():
            return {path.name: path.read_bytes() for path in Path("out").iterdir()}

        run("train xor.py --out out --epochs 5")
        before = contents()
        assert "--overwrite" in run("train xor.py --out out", 1).err
        assert "epochs" in run("train xor.py --out out --overwrite --epochs -1", 1).err
        assert "another seed" in run("train xor.py --out out --resume --seed 1", 1).err
        assert contents() == before
        run("train xor.py --out out --overwrite --epochs 3")
        assert dm.load("out/fit.dynamold").epochs == 3
        assert contents().keys() == before.keys()
        Path("out/fit.dynamold").unlink()
        assert "history.csv exists" in run("train xor.py --out out --resume", 1).err

    def test_resuming_gives_the_bits_of_an_unbroken_run(self, run, fit):
        assert "afresh" in run("train xor.py --out out --epochs 100 --resume").err
        run("train xor.py --out out --epochs 300 --resume")
        assert_same_bits(dm.load("out/fit.dynamold").params, fit.params)

    def test_ctrl_c_keeps_the_run(self, run, fit):
        model_file("import signal\ndef until(fit):\n    if fit.epochs == 50: signal.raise_signal(signal.SIGINT)")
        assert "--resume in place of --overwrite" in run("train model.py --out out --overwrite", 130).err
        assert len(pd.read_csv("out/history.csv")) == 50
        assert "unfinished: interrupted at epoch 50" in run("simulate out --last").err
        run("train xor.py --out out --epochs 300 --resume")
        assert_same_bits(dm.load("out/fit.dynamold").params, fit.params)

    def test_a_second_ctrl_c_costs_only_the_plot(self, run, monkeypatch):
        model_file("import signal\ndef until(fit):\n    if fit.epochs == 50: signal.raise_signal(signal.SIGINT)")
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        assert "weights of epoch 50" in run("train model.py --out out", 130).err
        assert dm.load("out/fit.dynamold").epochs == 50

    def test_sigterm_before_the_new_run_begins_keeps_the_earlier_result(self, run):
        model_file(
            "import signal\ndef trials(rng):\n"
            "    assert callable(signal.getsignal(signal.SIGTERM))\n    signal.raise_signal(signal.SIGTERM)"
        )
        run("train xor.py --out out --epochs 5")
        before = everything()
        run("train model.py --out out --overwrite", 143)
        assert everything() == before

    def test_the_weights_of_another_network_are_refused(self, run, fit):
        model_file("net.connect('skip', x, y)")
        assert "the parameter 'skip'" in run("train model.py --out out --params saved.dynamold", 1).err

    def test_divergence_keeps_the_last_good_weights(self, run):
        assert "Training stopped" in run("train xor.py --out out --optimizer sgd --rate 1e6", 1).err
        fit = dm.load("out/fit.dynamold")
        assert fit.status == "diverged"
        assert np.isfinite(fit.model.loss(fit.params, fit.trials))

    def test_a_misspelt_setting_is_pointed_out(self, run):
        model_file("del optimizer\noptimiser = dm.SGD()\nBATCH = 2")
        printed = run("train model.py --out out --epochs 1")
        assert "Did you mean `optimizer`?" in printed.err and "Did you mean `batch`?" in printed.err

    def test_without_a_compiler_nothing_is_written(self, run, monkeypatch):
        monkeypatch.setenv("CC", "no-such-compiler")
        assert "C compiler" in run("train xor.py --out out", 1).err
        assert not Path("out").exists()


def test_sigterm_keeps_the_run(xor_model, xor_trials):
    xor_model.loss(xor_model.init(), xor_trials)  # so that the child finds its kernel built
    command = [*PROGRAM, *shlex.split("train xor.py --out out --epochs 50000000 --checkpoint-every 0")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            while child.poll() is None and not (
                Path("out/fit.dynamold").exists() and dm.load("out/fit.dynamold").epochs
            ):
                time.sleep(0.05)
            child.terminate()
            said = child.communicate(timeout=120)[1]
        finally:
            child.kill()
    assert child.returncode == 128 + signal.SIGTERM, said
    fit = dm.load("out/fit.dynamold")
    assert fit.status == "interrupted" and f"epoch {fit.epochs}" in said
    assert_same_bits(fit.params, dm.train(xor_model, xor_trials, dm.DeltaBarDelta(), fit.epochs).params)


def test_simulate_runs_a_fit_or_a_model_file(run, fit, xor_model, xor_trials):
    assert_shows(run("simulate saved.dynamold").out, xor_model.simulate(fit.params, xor_trials))
    assert run("simulate saved.dynamold --samples 90 --last --out runs/last.csv").out == ""
    longer = xor_model.simulate(fit.params, xor_trials.replace(samples=90), last=True)
    assert_shows(Path("runs/last.csv").read_text(), longer)
    model_file("print('chatter')")
    assert_shows(run("simulate model.py --seed 4").out, xor_model.simulate(xor_model.init(4), xor_trials))


def test_simulate_takes_other_trials(run, fit, xor_model, xor_trials):
    fit.save("bare.dynamold", trials=False)
    assert "--table" in run("simulate bare.dynamold", 1).err
    model_file(READER)
    table("xor.csv")
    for flags in ("--trials xor.py", "--trials model.py --data xor.csv", "--table xor.csv --input x=p,q --trial case"):
        given = xor_trials.replace(data={"x": xor_trials.data["x"]}) if "--table" in flags else xor_trials
        expected = xor_model.simulate(fit.params, given)
        assert_shows(run(f"simulate bare.dynamold {flags} --dt 0.25").out, expected)

    Path("odd.csv").write_text("t;p;q;y\ns;V;V;V\n0;1;0,5;2\n0,5;1;0,5;lost\n2;0;0;lost\n")
    printed = run(
        "simulate bare.dynamold --table odd.csv --input x=p,q --clamp y=y --time t --skip-rows 2 --missing lost"
    )
    trials = dm.Trials(
        times=[0, 0.5, 2], data={"x": [[[1, 0.5], [1, 0.5], [0, 0]]]}, clamp={"y": [[[2], [np.nan], [np.nan]]]}
    )
    assert_shows(printed.out, xor_model.simulate(fit.params, trials))


@pytest.mark.filterwarnings("default:.*runs diverged or failed")
def test_a_sweep_fails_for_a_fault_and_not_for_divergence(run):
    model_file("def broken(fit):\n    return fit.nope")
    assert "1 diverged" in run("sweep model.py --out out --epochs 9 --vary optimizer.rate=0.1,1e300").out
    assert "nope" in run("sweep model.py --out out --epochs 9 --score broken", 1).err
    assert list(pd.read_csv("out/results.csv")["status"]) == ["finished"]


def test_flags_are_not_offered_for_a_call_in_the_model_file(run):
    model_file(READER.replace('dt=0.25, trial="case"', 'time="p"'))
    table("xor.csv")
    said = run("simulate model.py --data xor.csv", 1).err
    assert "trial=" in said and "--trial" not in said


def test_report_and_export_write_their_files(run, fit):
    run("report saved.dynamold --out pages/report.html --symbols left=1,0 right=0,1")
    assert "input left" in Path("pages/report.html").read_text("utf-8")
    assert "gate.h" in run("export saved.dynamold --out c --name gate").out
    assert "gate_step" in Path("c/gate.c").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("derive xor.py --symbol q=x", "unknown name 'q'"),
        ("derive absent.py", "Cannot read absent.py"),
        ("simulate absent", "no file absent"),
        ("simulate runs", "no file runs/fit.dynamold"),
        ("simulate .", "such as saved.dynamold"),
        ("derive xor.csv", "not a dynamold fit"),
        ("train saved.dynamold --out out", "not a model file"),
        ("train xor.csv --out out", "not a model file"),
        ("derive xor", "Did you mean xor.py?"),
        ("simulate saved.dynamold --out xor.py", "left alone"),
        ("simulate xor.py --out saved.dynamold", "left alone"),
        ("simulate xor.py --out run.xlsx", "no .xlsx file"),
        ("simulate xor.py --out runs/xor.fit", "is a fit"),
        ("train xor.py --out out --patience 3", "validation= is --validation"),
        ("simulate xor.py --table xor.csv --time p", "trial= is --trial"),
        ("report xor.py --out report.html", "dynamold train"),
        ("report saved.dynamold --out report.html --symbols a b c", "3 unit"),
        ("report saved.dynamold --out report.html --symbols a=0,1 b", "all as NAME=V1,V2"),
        ("report saved.dynamold --out report.html --symbols a=0,1 a=1,0", "each name once"),
        ("report saved.dynamold --out report.html --answers no=0,0 yes=1,1", "one value for each unit"),
        ("train xor.py --out xor.csv", "Cannot make the folder"),
        ("train xor.py --out out --data xor.csv", "read_trials"),
        ("train xor.py --out out --rate nan", "rate"),
        ("emit xor.py --out out --solver rk5", "rk4"),
        ("simulate xor.py --seed -1", "seed"),
        ("simulate xor.py --out xor.py", "overwritten"),
        ("simulate xor.py --out .", "is a folder"),
        ("report saved.dynamold --out saved.dynamold", "overwritten"),
        ("simulate saved.dynamold --data xor.csv", "--trials"),
        ("simulate saved.dynamold --input x=p,q", "--table"),
        ("simulate saved.dynamold --table xor.csv --input x=p,q", "--dt"),
        ("simulate saved.dynamold --table xor.csv --dt 1 --input x=p --input x=q", "twice"),
        ("simulate saved.dynamold --table xor.csv --dt 1 --input x=p,nothing", "nothing"),
        (f"simulate {'long' * 100}", "long"),
    ],
    ids=lambda value: value[:50],
)
def test_a_mistake_gets_a_message(run, fit, command, told):
    table("xor.csv")
    Path("runs").mkdir()
    fit.save("runs/xor.fit")
    before = everything()
    printed = run(command, 1)
    assert everything() == before
    assert printed.err.startswith("dynamold: error: ") and told in printed.err
    assert printed.out == ""


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("x = 1\ny = (", "model.py, line 2: SyntaxError"),
        ("def f():\n    return 1 / 0\nf()", "model.py, line 2: ZeroDivisionError: division by zero\n    return 1 / 0"),
        ("import dynamold as dm\nnet = dm.Network('n')\nnet.units('h', -1)", "model.py, line 3: The size of 'h'"),
        ("import absent_module", "model.py, line 1: ModuleNotFoundError"),
        ("raise SystemExit(0)", "exits while it is being loaded"),
        ("", "defines no `net`"),
        ("net = 3", "sets `net` to 3"),
        (XOR + "trials = [1]", "sets `trials`"),
        (XOR + "del trials", "has no trials"),
        (XOR + "optimizer = 'adam'", "dm.Adam"),
        (XOR + "def trials(rng):\n    return rng.nope", f"model.py, line {XOR.count(chr(10)) + 2}: AttributeError"),
        (XOR + "def trials():\n    pass", "generator"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_in_the_model_file_is_told_with_its_place(run, text, told):
    Path("model.py").write_text(text, encoding="utf-8")
    assert told in run("train model.py --out out", 1).err


def test_the_traceback_is_there_for_whoever_asks():
    Path("model.py").write_text("1 / 0")
    with pytest.raises(dm.DataError) as caught:
        main(["derive", "model.py", "--traceback"])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_only_a_file_named_py_is_run(run):
    Path("fit.dynamold").write_text("open('ran', 'w')")
    run("simulate fit.dynamold", 1)
    assert not Path("ran").exists()


def test_a_model_file_can_import_its_neighbour(run):
    Path("lab").mkdir()
    Path("lab/xor_of_the_lab.py").write_text(XOR, encoding="utf-8")
    Path("lab/model.py").write_text("from xor_of_the_lab import net")
    assert run("derive lab/model.py").out == run("derive xor.py").out


def test_a_closed_pipe_is_quiet_even_where_the_terminal_is_ascii():
    reading, writing = os.pipe()
    os.close(reading)
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*PROGRAM, "derive", "xor.py"], stdout=writing, stderr=subprocess.PIPE, env=environment)
    os.close(writing)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


@pytest.mark.usefixtures("no_plot")
def test_the_manual_s_commands_run(run):
    page = ROOT / "docs" / "reference" / "command-line.md"
    Path("model.py").write_text(code_blocks(page)[0], encoding="utf-8")
    Path("inputs.csv").write_text("left,right\n" + "0,1\n" * 40)
    for command in re.findall(r"^dynamold (.*)", page.read_text(encoding="utf-8"), flags=re.MULTILINE):
        run(command)
    assert dm.load("out/xor/fit.dynamold").epochs == 3000
    assert pd.read_csv("run.csv")["y.a[0]"].iloc[-1] == pytest.approx(1, abs=0.1)
