"""A sweep gives what `train` gives, however often it is stopped."""

import functools
import os
import signal
import subprocess
import sys
import threading

import pandas as pd
import pytest
from networks import assert_same_bits, xor_network
from sweeping import MODEL_FILE, assert_same_sweep

import dynamold as dm
from dynamold.cli import main
from dynamold.runtime.sweeps import work as sweep_work
from dynamold.runtime.sweeps.fingerprints import Fingerprints


@pytest.fixture
def model_file(tmp_path):
    (tmp_path / "model.py").write_text(MODEL_FILE)
    return tmp_path / "model.py"


def defined(text):
    namespace = {"__name__": "typed"}
    exec(text, namespace)
    return namespace


@pytest.fixture
def trained(monkeypatch):
    """The seeds that are really trained."""
    seeds, train_many = [], sweep_work.train_many

    def noting(*arguments, **settings):
        seeds.extend(settings["seeds"])
        return train_many(*arguments, **settings)

    monkeypatch.setattr(sweep_work, "train_many", noting)
    return seeds


def test_each_row_is_what_train_gives(xor_model, xor_trials):
    vary = {"optimizer.rate": [0.05, 0.2], "batch": [None, 3], "h.bias": [0.5, [1, -1]]}
    common = {"until": 0.05, "validation": xor_trials[1:], "every": 10}
    result = dm.sweep(xor_model, xor_trials, dm.Adam(clip=1), 120, seeds=[3, 1, 8], vary=vary, **common)
    assert list(result.table) == [*vary, *"seed status epochs_done loss validation_loss met failure file".split()]  # noqa: SIM905
    assert set(result.table["status"]) == {"met", "finished"}
    grid = [(rate, batch, bias) for rate in (0.05, 0.2) for batch in (None, 3) for bias in ([0.5, 0.5], [1, -1])]
    for row, (rate, batch, bias, seed) in enumerate((*settings, seed) for settings in grid for seed in (3, 1, 8)):
        params = xor_model.init(seed) | {"h.bias": bias}
        fit = dm.train(
            xor_model, xor_trials, dm.Adam(rate, clip=1), 120, seed=seed, params=params, batch=batch, **common
        )
        assert_same_bits(result.fit(row).params, fit.params)
        told = result.table.loc[row]
        assert list(told[["optimizer.rate", "seed", "status"]]) == [rate, seed, fit.status]
        assert (told["epochs_done"], told["loss"]) == (fit.epochs, fit.losses[-1])
        assert told["met"] is pd.NA if fit.met is None else told["met"] == fit.met
        if fit.status == "finished":
            assert told["validation_loss"] == xor_model.loss(fit.params, xor_trials[1:])


def test_functions_take_the_settings_that_they_name(xor_trials):
    made, trials = [], defined(MODEL_FILE)["trials"]

    def network(hidden):
        made.append(hidden)
        net = dm.Network("sized")
        x, h, y = net.inputs("x", 2), net.units("h", hidden), net.layer("y", 1)
        net.connect("w", x, h)
        net.connect("v", h, y)
        net.error = dm.errors.position(y, y.data("target"))
        return net

    vary = [{"hidden": 3, "spread": 0.0, "epochs": 4}, {"hidden": 3, "spread": 0.3}, {"hidden": 0}]
    with pytest.warns(dm.DynamoldWarning, match="1 of 3 runs"):
        result = dm.sweep(network, trials, epochs=6, vary=vary, solver="euler")
    assert made == [3, 0] and list(result.table["epochs_done"][:2]) == [4, 6]
    alone = dm.train(result.fit(1).model, functools.partial(trials, spread=0.3), epochs=6)
    assert_same_bits(result.fit(1).params, alone.params)
    assert alone.params["w"].shape == (3, 2)
    assert "size of 'h'" in result.table["failure"][2]


def test_a_name_has_one_meaning(xor_model, xor_trials):
    taken = dm.sweep(lambda window: xor_model, xor_trials, epochs=2, vary={"window": [3]})
    assert_same_bits(taken.fit(0).params, dm.train(xor_model, xor_trials, epochs=2).params)
    both = dm.sweep(lambda window: xor_model, xor_trials, epochs=2, vary={"window": [3], "train.window": [5]})
    assert_same_bits(both.fit(0).params, dm.train(xor_model, xor_trials, epochs=2, window=5).params)
    net = xor_network()
    net.parameter("batch", 1.0, trainable=False)
    with pytest.raises(dm.DataError, match=r"params\.batch"):
        dm.sweep(net, xor_trials, vary={"batch": [2]})


def test_a_run_that_diverges_or_fails_ends_alone(xor_model, xor_trials, tmp_path):
    def until(fit):
        return 1 / (fit.seed - 1) > 9

    def score(fit):
        return {2: 0.5}[fit.seed]

    settings = {"seeds": range(3), "vary": {"optimizer.rate": [0.1, 1e300]}, "until": until, "every": 10}
    for reused in (0, 5):
        with pytest.warns(dm.DynamoldWarning, match="5 of 6 runs"):
            result = dm.sweep(xor_model, xor_trials, dm.SGD(), 20, **settings, score=score, out=tmp_path)
        table = result.table
        assert list(table["status"]) == ["finished", "failed", "finished", *["diverged"] * 3]
        assert "score failed. KeyError" in table["failure"][0] and "ZeroDivisionError" in table["failure"][1]
        assert "Training stopped" in table["failure"][3] and table["loss"][3:].isna().all()
        assert table["score"].dropna().to_dict() == {2: 0.5}
        assert result.reused == reused
    with pytest.raises(dm.DataError, match="no fit"):
        result.fit(1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"vary": {"epocs": [1]}}, "Did you mean 'epochs'"),
        ({"vary": {"epochs": 5}}, "Use a list"),
        ({"vary": {"epochs": []}}, "Use a list"),
        ({"vary": {"solver": "rk4"}}, "Use a list"),
        ({"vary": {"epochs": [1, -1]}}, "epochs is -1"),
        ({"vary": {"solver": ["euler", "rk5"]}}, "solver is 'rk5'"),
        ({"vary": {"optimizer.rate": [1, -1]}}, "rate is -1"),
        ({"vary": {"optimizer.momentum": [0.9]}}, "has only"),
        ({"vary": {"w": [[1, 2, 3]]}}, "shape"),
        ({"vary": {"seed": [1]}}, "seeds="),
        ({"vary": {1: [1]}}, "not a string"),
        ({"vary": "epochs"}, "vary is"),
        ({"vary": {"epochs": range(10**12)}}, "more than 100,000"),
        ({"seeds": 3}, "seeds is 3"),
        ({"seeds": []}, "empty"),
        ({"score": "loss"}, "score is"),
        ({"params": {"q": 1}}, "'q'"),
        ({"optimizer": "adam"}, "optimizer is"),
        ({"model": "xor"}, "model is"),
        ({"model": lambda: None}, "returned None"),
        ({"model": lambda hidden: None}, "No run.*hidden"),
        ({"trials": [1]}, "trials are"),
        ({"out": 3}, "out is"),
        ({"out": __file__}, "Cannot make"),
        ({"scheduler": 8786}, "scheduler is"),
        ({"scheduler": "absent.json"}, "no file"),
    ],
)
def test_a_mistake_is_refused_before_any_training(xor_model, xor_trials, trained, mistake, message):
    with pytest.raises(dm.DynamoldError, match=message):
        dm.sweep(**{"model": xor_model, "trials": xor_trials} | mistake)
    assert not trained


def test_a_sweep_that_starts_again_trains_only_what_it_lacks(xor_model, xor_trials, tmp_path, trained):
    def again(**changes):
        trained.clear()
        settings = {"model": xor_model, "trials": xor_trials, "epochs": 5, "seeds": range(4), "out": tmp_path}
        return dm.sweep(**settings | changes)

    first = again()
    written = pd.read_csv(tmp_path / "results.csv", converters={"loss": float})
    assert list(written["loss"]) == list(first.table["loss"])
    assert [dm.load(tmp_path / name).seed for name in written["file"]] == [0, 1, 2, 3]
    assert_same_sweep(again(model=xor_network(), solver="euler", trials=xor_trials[:]), first)
    assert trained == []
    assert list(again(score=lambda fit: fit.seed * 2).table["score"]) == [0, 2, 4, 6] and trained == []
    assert again(seeds=range(6), vary={"epochs": [5]}).reused == 4 and trained == [4, 5]

    files = [tmp_path / name for name in written["file"]]
    files[1].write_bytes(files[1].read_bytes()[:-40])
    files[2].write_bytes(files[0].read_bytes())
    files[3].unlink()
    assert_same_sweep(again(), dm.sweep(xor_model, xor_trials, epochs=5, seeds=range(4)))
    assert trained == [1, 2, 3, 0, 1, 2, 3]

    redrawn = dm.Network("xor")  # other first weights, and the same kernel
    x, h, y = redrawn.inputs("x", 2), redrawn.units("h", 2), redrawn.units("y", 1)
    redrawn.connect("w", x, h, init=dm.Normal())
    redrawn.connect("v", h, y)
    y.data("target")
    redrawn.error, redrawn.goal = xor_model.network.error, xor_model.network.goal
    for change in (
        {"model": redrawn, "solver": "euler"}, {"trials": xor_trials[::-1]}, {"optimizer": dm.Adam(0.0100001)},
        {"params": {"v": 0.1}}, {"params": {"v": 0.2}}, {"batch": 2}, {"until": 0.1}, {"validation": xor_trials},
        {"validation": xor_trials[:2]}, {"until": lambda fit: fit.epochs > 1}, {"until": lambda fit: fit.epochs > 2},
        {"epochs": 6},
    ):  # fmt: skip
        assert again(seeds=[0], **change).reused == 0 and trained == [0], change


def test_a_function_is_known_by_its_code_and_what_it_reads():
    text = """
import functools, numpy as np
LEVELS, UNUSED = np.array([0.1, 0.2]), 1
class Task:
    size = 3
    @property
    def scale(self): return 1.5
    def pick(self, rng): return rng.choice(LEVELS) * self.scale * self.size
@functools.cache
def depth(n): return n and depth(n - 1) + 7
def make(gain):
    def trials(rng, kind="a"):
        return [Task().pick(rng) * gain + depth(2) for _ in range(4) if kind in {"a", "b", "c"}]
    return trials
trials = make(9)
"""

    def known(text):
        return Fingerprints()(defined(text)["trials"])

    assert known(text) == known("# a comment\n\n" + text.replace("]), 1", "]), 2"))
    edits = [
        "0.2 0.3",
        "3 4",
        "1.5 2.5",
        "7 8",
        "9 10",
        '="a" ="b"',
        '"c" "d"',
        "choice permutation",
        "range(4 range(5",
    ]
    assert len({known(text), *(known(text.replace(*edit.split())) for edit in edits)}) == 1 + len(edits)


def test_what_cannot_be_known_is_never_reused(xor_model, xor_trials, tmp_path):
    lock = threading.Lock()

    def trials(rng):
        with lock:
            return xor_trials

    for _ in range(2):
        with pytest.warns(dm.DynamoldWarning, match="will be trained again"):
            assert dm.sweep(xor_model, trials, epochs=2, out=tmp_path).reused == 0


def test_trials_that_come_from_a_changed_file_are_not_reused(xor_model, xor_trials, tmp_path):
    def trials(rng):
        return xor_trials[: int((tmp_path / "count").read_text())]

    for count, reused in (("3", 0), ("3", 1), ("4", 0)):
        (tmp_path / "count").write_text(count)
        assert dm.sweep(xor_model, trials, epochs=2, out=tmp_path, save_trials=False).reused == reused


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_loses_nothing_finished(xor_model, xor_trials, tmp_path, monkeypatch, trained, number):
    def until(fit):
        if fit.seed == 5 and fit.epochs == 4 and "STOP" in os.environ:
            signal.raise_signal(number)
        return fit.epochs > 2 + fit.seed % 2 * 4

    settings = {"epochs": 9, "seeds": range(10), "until": until, "threads": 1}
    monkeypatch.setenv("STOP", "yes")
    with pytest.raises((KeyboardInterrupt, SystemExit)) as caught:
        dm.sweep(xor_model, xor_trials, **settings, out=tmp_path)
    monkeypatch.delenv("STOP")
    # Seeds 4 and 6 had ended, beside the two that were still training.
    for table in (caught.value.sweep.table, pd.read_csv(tmp_path / "results.csv")):
        assert list(table["seed"][table["status"] == "waiting"]) == [5, 7, 8, 9]
    trained.clear()
    finished = dm.sweep(xor_model, xor_trials, **settings, out=tmp_path)
    assert trained == [5, 7, 8, 9]
    assert_same_sweep(finished, dm.sweep(xor_model, xor_trials, **settings))


def test_the_command(model_file, tmp_path, capsys, xor_model):
    words = ["sweep", str(model_file), "--out", str(tmp_path / "out"), "--build", "network", "--score", "largest"]
    varied = ["--vary", "optimizer=adam,sgd", "--vary", "spread=0,0.3", "--vary", "integrate=time"]
    assert main([*words, *varied, "--seeds", "0-1,7"]) == 0
    assert "12 runs: 12 finished" in capsys.readouterr().out
    last = pd.read_csv(tmp_path / "out" / "results.csv", converters={"largest": float}).iloc[-1]
    trials = functools.partial(defined(MODEL_FILE)["trials"], spread=0.3)
    fit = dm.train(xor_model, trials, dm.SGD(clip=1), 20, seed=7)
    assert list(last[["optimizer", "seed", "largest"]]) == ["SGD(clip=1.0)", 7, abs(fit.params["w"]).max()]

    command = [sys.executable, "-c", "from dynamold.cli import main; main()", *words, *varied, "--seeds", "7", "8"]
    there = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "5"}
    assert "8 runs: 8 finished (4 of them from before)" in subprocess.check_output(command, env=there, text=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "epochs=1+1"], "epochs is '1+1'"),
        (["--vary", "optimizer=dm.Adam()"], "Use one of"),
        (["--vary", "epochs"], "a name and its values"),
        (["--vary", "batch=1", "--vary", "batch=2"], "twice"),
        (["--seeds", "3-1"], "not a list of seeds"),
        (["--seeds", "0-99999999999999"], "at most"),
        (["--score", "SAMPLES"], "not a function"),
    ],
)
def test_the_command_refuses(model_file, tmp_path, capsys, words, message):
    assert main(["sweep", str(model_file), "--out", str(tmp_path / "out"), *words]) != 0
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_parameter_may_have_the_name_of_a_tolerance():
    net = dm.Network("limited")
    x = net.units("x", 1, bias=False)
    x.dynamics, net.error = net.parameter("max_step", 1.0), dm.sum(x.a)
    settings = {"epochs": 0, "vary": {"max_step": [2.0, 3.0]}, "solver": "euler", "check_step": False}
    sweep = dm.sweep(net, dm.Trials(dt=1, samples=2), dm.SGD(), **settings)
    assert [sweep.fit(row).params["max_step"] for row in range(2)] == [2, 3]
