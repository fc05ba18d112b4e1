"""`train_many` resumes each member to the bits of an unbroken run, wherever each had got to."""

import os
import signal
import threading

import numpy as np
import pytest
from networks import assert_same_bits

import dynamold as dm
from dynamold.runtime.storage import archive

SEEDS = [3, 1, 4, 15, 9]


def noisy_xor(rng):
    bits = rng.integers(0, 2, (4, 2))
    return dm.Trials(dt=0.25, samples=20, data={"x": bits + rng.normal(0, 0.1, (4, 2)), "target": bits[:, :1]})


ITEMS = [noisy_xor(np.random.default_rng(seed)) for seed in range(7)]
RUNS = {
    "Adam": {},
    "a loss that the driver tests": {"optimizer": dm.Adam(0.2), "until": 0.5},
    "minibatches and patience": {"batch": 3, "validation": ITEMS[1], "patience": 4, "every": 2},
    "online": {"window": 5},
    "a function": {"trials": noisy_xor},
    "a list": {"trials": ITEMS, "batch": 2, "until": 1e-9},
    "LBFGS": {"optimizer": dm.LBFGS(tolerance=0.5), "validation": ITEMS[1], "every": 4},
}


def assert_same_runs(fits, others):
    for one, other in zip(fits, others, strict=True):
        assert (one.status, one.epochs, one.validation) == (other.status, other.epochs, other.validation)
        assert (one.seed, one.step_error) == (other.seed, other.step_error)
        assert_same_bits(one.params, other.params)
        np.testing.assert_array_equal(one.losses, other.losses)
        assert archive.same(vars(one._progress), vars(other._progress))


@pytest.mark.filterwarnings("ignore::dynamold.DynamoldWarning")
@pytest.mark.parametrize("name", RUNS)
def test_members_resume_from_different_epochs(xor_model, name):
    settings = {"trials": ITEMS[0], "epochs": 20} | RUNS[name]
    unbroken = dm.train_many(xor_model, **settings, seeds=SEEDS)
    assert_same_runs(unbroken, [dm.train(xor_model, **settings, seed=seed) for seed in SEEDS])
    parts = [
        dm.train(xor_model, **settings | {"epochs": n}, seed=s) for n, s in zip([8, 20, 0, 4], SEEDS, strict=False)
    ]
    assert_same_runs(dm.train_many(xor_model, **settings, seeds=SEEDS, resume=parts), unbroken)


@pytest.mark.filterwarnings("ignore::dynamold.DynamoldWarning")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
@pytest.mark.parametrize("name", RUNS)
def test_a_signal_leaves_a_folder_to_resume_from(xor_model, tmp_path, name, number):
    settings = {"trials": ITEMS[0], "epochs": 20, "seeds": SEEDS} | RUNS[name]
    unbroken, folder = dm.train_many(xor_model, **settings), tmp_path / "fits"

    def interrupt(fit):
        if fit.seed == SEEDS[2]:
            signal.raise_signal(number)

    with pytest.raises((KeyboardInterrupt, SystemExit)) as caught:
        dm.train_many(xor_model, **settings, checkpoint=folder, resume=True, callback=interrupt)
    assert_same_runs([dm.load(path) for path in sorted(folder.iterdir())], caught.value.fits)
    assert_same_runs(dm.train_many(xor_model, **settings, resume=caught.value.fits), unbroken)
    for _ in range(2):
        assert_same_runs(dm.train_many(xor_model, **settings, checkpoint=folder, resume=True), unbroken)
    assert_same_runs([dm.load(folder / f"{at}.dynamold") for at in range(len(SEEDS))], unbroken)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_inside_the_driver(xor_model, tmp_path, threads):
    settings = {"trials": ITEMS[0], "seeds": range(21), "batch": 3, "threads": threads, "check_step": False}
    dm.train_many(xor_model, **settings, epochs=1)  # the kernel is built before the timer starts
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as caught:
        timer.start()
        dm.train_many(xor_model, **settings, epochs=10**8, checkpoint=tmp_path)
    settings["epochs"] = max((fit.epochs for fit in caught.value.fits), default=0) + 3
    resumed = dm.train_many(xor_model, **settings, checkpoint=tmp_path, resume=True)
    assert_same_runs(resumed, dm.train_many(xor_model, **settings))


def test_more_seeds_may_join_and_the_settings_are_remembered(xor_model, tmp_path):
    dm.train_many(xor_model, ITEMS[0], dm.SGD(0.3), 6, seeds=range(2), checkpoint=tmp_path)
    resumed = dm.train_many(xor_model, ITEMS[0], seeds=range(4), resume=tmp_path)
    assert_same_runs(resumed, dm.train_many(xor_model, ITEMS[0], dm.SGD(0.3), 6, seeds=range(4)))


def test_a_member_that_diverged_does_so_again(xor_model, tmp_path):
    good = xor_model.init(0)
    settings = {"epochs": 5, "params": [good | {"y.bias": [1e200]}, good], "checkpoint": tmp_path, "resume": True}
    with pytest.warns(dm.DynamoldWarning, match="1 of 2"):
        assert_same_runs(*(dm.train_many(xor_model, ITEMS[0], **settings) for _ in range(2)))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"resume": False}, "exists"), ({"seeds": [0, 2]}, "another seed"), ({"trials": ITEMS[1]}, "set of trials"),
     ({"resume": []}, "overwritten"), ({"resume": 3}, "a list with a fit"), ({"resume": "absent"}, "no fits"),
     ({"resume": [None] * 3}, "at most 2"), ({"checkpoint": None}, "checkpoint="), ({"checkpoint": 3}, "a folder")],
)  # fmt: skip
def test_another_run_does_not_resume(xor_model, tmp_path, change, message):
    settings = {"trials": ITEMS[0], "epochs": 3, "seeds": [0, 1], "checkpoint": tmp_path, "resume": True}
    dm.train_many(xor_model, **settings)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(dm.DataError, match=message):
        dm.train_many(xor_model, **settings | change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_folder_has_one_writer_and_is_written_at_intervals(xor_model, tmp_path):
    settings, saved = {"epochs": 3, "seeds": [0, 1], "checkpoint": tmp_path, "resume": True}, []

    def look(fit):
        saved.append(dm.load(tmp_path / f"{fit.seed}.dynamold").epochs)
        if len(saved) == 1:
            with pytest.raises(dm.DataError, match="Another run is writing"):
                dm.train_many(xor_model, ITEMS[0], **settings)
            with pytest.raises(dm.DataError, match=r"Another run is writing .*1\.dynamold"):
                fit.save(tmp_path / "1.dynamold")
            fit.save(tmp_path / "best.dynamold")

    dm.train_many(xor_model, ITEMS[0], **settings, checkpoint_every=0, callback=look)
    assert saved == [1, 1, 2, 2, 3, 3]
    dm.load(tmp_path / "0.dynamold").save(tmp_path / "1.dynamold")


def test_a_run_is_not_finished_until_its_last_epoch_is_judged(xor_model):
    def until(fit):
        if fit.seed == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        dm.train_many(xor_model, ITEMS[0], epochs=1, seeds=range(3), until=until)
    assert [fit.status for fit in caught.value.fits] == ["finished", "interrupted", "interrupted"]
