"""However training stops, it resumes to the bits of an unbroken run."""

import contextlib
import os
import random
import resource
import signal
import sys
import threading
import time
import traceback

import numpy as np
import pytest
from networks import assert_same_bits
from processes import FORK, forked, wait_for
from saved_files import format_1

import dynamold as dm
from dynamold.runtime.storage import archive

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def fresh(rng, count=6):
    bits = rng.integers(0, 2, (count, 2))
    data = {"x": bits + rng.normal(0, 0.2, bits.shape), "target": bits[:, :1] ^ bits[:, 1:]}
    return dm.Trials(dt=0.25, samples=20, data=data)


SOME = fresh(np.random.default_rng(0), 11)
HELD_OUT = fresh(np.random.default_rng(1))
# Its targets are the opposite, so its loss soon rises.
CONTRARY = SOME.replace(data=SOME.data | {"target": 1 - SOME.data["target"]})
RUNS = {
    "SGD": {"optimizer": dm.SGD(0.1, momentum=0.9)},
    "delta-bar-delta": {"optimizer": dm.DeltaBarDelta()},
    "Adam": {"optimizer": dm.Adam(0.1, clip=0.1)},
    "cosine": {"optimizer": dm.Adam(0.1, schedule=dm.Cosine(warmup=5))},
    "steps": {"optimizer": dm.SGD(schedule=dm.Steps([10, 25]))},
    "exponential": {"optimizer": dm.DeltaBarDelta(schedule=dm.Exponential(9))},
    "minibatches": {"batch": 4},
    "fresh trials": {"trials": fresh, "batch": 4},
    "held out": {"optimizer": dm.Adam(0.01), "validation": HELD_OUT, "every": 3},
    "early stopping": {"optimizer": dm.Adam(0.1), "validation": CONTRARY, "patience": 20, "epochs": 500},
    "online": {"window": 3},
    "online minibatches of fresh trials": {"trials": fresh, "window": 7, "batch": 4},
}


def assert_same_run(one, other):
    assert (one.status, one.epochs, one.validation) == (other.status, other.epochs, other.validation)
    assert_same_bits(one.params, other.params)
    np.testing.assert_array_equal(one.losses, other.losses)
    assert archive.same(vars(one._progress), vars(other._progress))


def broken_at(breaks, model, path, **settings):
    """Train with a Ctrl-C at each of these epochs, and nothing but the file to go on from."""
    for epoch in breaks:

        def interrupt(fit, epoch=epoch):
            if fit.epochs >= epoch:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt) as caught:
            dm.train(model, **settings, checkpoint=path, resume=True, callback=interrupt)
        assert dm.load(path).epochs == caught.value.fit.epochs >= epoch
    return dm.train(dm.load(path).model, **settings, checkpoint=path, resume=True)


@pytest.mark.parametrize("name", RUNS)
def test_resuming_gives_the_same_bits(xor_model, tmp_path, name):
    settings = {"trials": SOME, "epochs": 40, "seed": 3} | RUNS[name]
    unbroken = dm.train(xor_model, **settings)
    assert unbroken.status == ("stopped early" if "patience" in settings else "finished")
    assert_same_run(broken_at([1, 8, 17], xor_model, tmp_path / "fit", **settings), unbroken)
    assert_same_run(dm.train(xor_model, **settings, resume=tmp_path / "fit"), unbroken)


def test_resuming_draws_the_same_noise(tmp_path):
    model, trials = format_1.network().compile("heun", substeps=2), format_1.trials(0)
    settings = format_1.settings(format_1.trials(1))
    unbroken = dm.train(model, trials, **settings)
    assert_same_run(broken_at([2, 7], model, tmp_path / "fit", trials=trials, **settings), unbroken)
    quiet = dm.train(model, trials, **settings, params=model.init(settings["seed"]) | {"sigma": 0})
    assert quiet.losses[0] != unbroken.losses[0]


def test_a_fit_that_has_the_latest_weights_still_knows_the_best(xor_model, tmp_path):
    settings = {"optimizer": dm.Adam(0.1), "validation": CONTRARY, "epochs": 60}
    unbroken = dm.train(xor_model, SOME, **settings)
    assert min(unbroken.validation, key=unbroken.validation.get) < 50
    dm.train(xor_model, SOME, **settings, until=lambda fit: fit.epochs == 50).save(tmp_path / "fit")
    assert_same_run(dm.train(xor_model, SOME, **settings, resume=tmp_path / "fit"), unbroken)


def test_a_run_that_ended_stays_as_it_was(xor_model, xor_trials, tmp_path):
    settings = {"optimizer": dm.DeltaBarDelta(), "until": "goal", "checkpoint": tmp_path / "fit", "resume": True}
    first = dm.train(xor_model, xor_trials, **settings)
    assert first.status == "met"
    assert_same_run(dm.train(xor_model, xor_trials, **settings), first)


def test_a_run_diverges_alike_wherever_it_was_broken(xor_model, xor_trials, tmp_path):
    settings = {"trials": xor_trials, "optimizer": dm.SGD(1e4), "epochs": 1000}
    with pytest.raises(dm.DivergenceError) as unbroken:
        dm.train(xor_model, **settings)
    last_good = unbroken.value.fit
    with pytest.raises(dm.DivergenceError) as resumed:
        broken_at([last_good.epochs], xor_model, tmp_path / "fit", **settings)
    assert_same_run(resumed.value.fit, last_good)
    assert_same_run(dm.load(tmp_path / "fit"), last_good)


@pytest.mark.parametrize(
    ("change", "named"),
    [({"seed": 1}, "seed"), ({"optimizer": dm.Adam(0.2)}, "optimizer"), ({"batch": 2}, "batch"),
     ({"trials": CONTRARY}, "trials"), ({"validation": HELD_OUT}, "validation"), ({"resume": False}, "exists")],
)  # fmt: skip
def test_another_run_does_not_resume(xor_model, tmp_path, change, named):
    settings = {"trials": SOME, "epochs": 3, "checkpoint": tmp_path / "fit", "resume": True}
    dm.train(xor_model, **settings)
    before = (tmp_path / "fit").read_bytes()
    with pytest.raises(dm.DataError, match=named):
        dm.train(xor_model, **settings | change)
    assert (tmp_path / "fit").read_bytes() == before


def test_resuming_goes_on_to_the_epochs_that_the_run_was_given(xor_model):
    def interrupt(fit):
        raise KeyboardInterrupt

    settings = {"optimizer": dm.Adam(schedule=dm.Cosine()), "epochs": 30}
    with pytest.raises(KeyboardInterrupt) as caught:
        dm.train(xor_model, SOME, **settings, callback=interrupt, every=10)
    assert_same_run(dm.train(xor_model, SOME, resume=caught.value.fit), dm.train(xor_model, SOME, **settings))
    with pytest.raises(dm.DataError, match="for 5 more, give 15"):
        dm.train(xor_model, SOME, epochs=5, resume=caught.value.fit)


def test_resuming_does_not_undo_an_edit(xor_model):
    fit = dm.train(xor_model, SOME, dm.Adam(0.01), epochs=3)
    fit.params["w"][0] = 0
    with pytest.raises(dm.DataError, match="edited"):
        dm.train(xor_model, SOME, epochs=6, resume=fit)


def test_resuming_from_elsewhere_overwrites_no_work(xor_model, tmp_path):
    path = tmp_path / "fit"
    dm.train(xor_model, SOME, dm.Adam(0.01), epochs=10, checkpoint=path)
    before = path.read_bytes()
    for other in ({"epochs": 5}, {"epochs": 15, "seed": 1}):
        with pytest.raises(dm.DataError, match="overwritten"):
            dm.train(
                xor_model, SOME, epochs=20, checkpoint=path, resume=dm.train(xor_model, SOME, dm.Adam(0.01), **other)
            )
    assert path.read_bytes() == before
    dm.train(xor_model, SOME, epochs=20, checkpoint=path, resume=dm.train(xor_model, SOME, dm.Adam(0.01), epochs=15))
    assert_same_run(dm.load(path), dm.train(xor_model, SOME, dm.Adam(0.01), epochs=20))


def test_a_checkpoint_stays_put_when_the_folder_changes(xor_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plots").mkdir()
    dm.train(xor_model, SOME, dm.Adam(0.01), epochs=1, checkpoint="fit", callback=lambda fit: os.chdir("plots"))
    assert dm.load(tmp_path / "fit").epochs == 1


def test_other_held_out_trials_are_noticed(xor_model):
    fit = dm.train(xor_model, SOME, dm.Adam(0.01), epochs=3, validation=HELD_OUT)
    with pytest.warns(dm.DynamoldWarning, match="not comparable"):
        dm.train(xor_model, SOME, epochs=6, validation=CONTRARY, resume=fit)


def test_a_trainer_killed_at_twenty_moments(xor_model, tmp_path):
    settings = {"optimizer": dm.Adam(0.05, schedule=dm.Cosine()), "epochs": 60, "batch": 4}
    settings |= {"validation": HELD_OUT, "every": 7, "seed": 5}
    unbroken, path, rng = dm.train(xor_model, fresh, **settings), tmp_path / "fit", random.Random(0)
    draws, reached = FORK.RawValue("i"), set()

    def counted(rng):
        draws.value += 1
        return fresh(rng)

    def work():
        # It writes after every epoch, so many of the kills land within a write.
        dm.train(xor_model, counted, **settings, checkpoint=path, checkpoint_every=0)
        signal.pause()

    for _ in range(20):
        path.unlink(missing_ok=True)
        draws.value = 0
        with forked(work) as trainer:
            wait_for(lambda wanted=rng.randrange(2, 40): draws.value >= wanted)  # noqa: B008
            time.sleep(rng.uniform(0, 0.005))
        assert trainer.exitcode == -signal.SIGKILL
        assert len(list(tmp_path.iterdir())) <= 3  # the fit, its lock and a partial file
        reached.add(dm.load(path).epochs)
        assert_same_run(dm.train(xor_model, fresh, **settings, resume=path), unbroken)
    assert min(reached) < unbroken.epochs and len(reached) > 1


def test_ctrl_c_at_any_call(xor_model, tmp_path):
    settings = {"trials": SOME, "optimizer": dm.Adam(0.05), "epochs": 30, "batch": 4, "window": 6}
    settings |= {"validation": HELD_OUT, "every": 2}
    unbroken, rng, path = dm.train(xor_model, **settings), random.Random(0), tmp_path / "fit"

    def count_down(frame, event, argument):
        nonlocal left
        # Python drops whatever a finaliser raises.
        if event in ("call", "c_return") and (left := left - 1) <= 0 and not in_finaliser(frame):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    def in_finaliser(frame):
        return any(f.f_code.co_name in ("__del__", "_remove", "<genexpr>") for f, _ in traceback.walk_stack(frame))

    for _ in range(40):
        path.unlink(missing_ok=True)
        left, saving = rng.randrange(1500), {"checkpoint": path, "checkpoint_every": rng.choice([0, 60, 60])}
        try:
            with pytest.raises(KeyboardInterrupt):
                dm.train(xor_model, **settings, **saving, callback=lambda fit: sys.setprofile(count_down))
        finally:
            sys.setprofile(None)
        assert list(tmp_path.iterdir()) == [path]
        assert_same_run(dm.train(xor_model, **settings, resume=path), unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_ends_an_epoch_that_would_take_hours(xor_model, xor_trials, tmp_path, number):
    endless = dm.Trials(dt=0.25, samples=10**5, count=10**7, data={"x": [[0, 1]], "target": [[1]]})
    path, seen = tmp_path / "fit", []

    def trials(rng):
        seen.append(rng)
        if len(seen) <= 3:
            return xor_trials
        threading.Timer(0.3, os.kill, (os.getpid(), number)).start()
        return endless

    def work():
        with contextlib.suppress(KeyboardInterrupt):
            dm.train(xor_model, trials, dm.Adam(0.01), epochs=9, checkpoint=path)

    unbroken = dm.train(xor_model, xor_trials, dm.Adam(0.01), epochs=9)
    with forked(work) as trainer:
        trainer.join(120)
        assert trainer.exitcode == (0 if number == signal.SIGINT else 128 + signal.SIGTERM)
    saved = dm.load(path)
    assert (saved.status, saved.epochs) == ("interrupted", 3)
    assert_same_run(dm.train(xor_model, xor_trials, epochs=9, resume=saved), unbroken)


@contextlib.contextmanager
def room_for(size):
    """Writes fail past this size, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("room", [0, 100, 5000])
def test_a_full_disk_costs_only_the_new_checkpoint(xor_model, tmp_path, room):
    path, last = tmp_path / "fit", []

    def fill_the_disk(fit):
        if fit.epochs == 4:
            last.append(path.read_bytes())
            disk.enter_context(room_for(room))

    with pytest.warns(UserWarning, match="No checkpoint was written"), contextlib.ExitStack() as disk:
        fit = dm.train(
            xor_model, SOME, dm.Adam(0.01), epochs=8, checkpoint=path, checkpoint_every=0, callback=fill_the_disk
        )
        with pytest.raises(dm.DataError, match="unchanged"):
            fit.save(path)
    assert fit.status == "finished" and [path.read_bytes()] == last
    assert list(tmp_path.iterdir()) == [path]
    assert_same_run(dm.train(xor_model, SOME, epochs=8, resume=path), fit)


def test_a_path_that_cannot_be_written_is_found_before_training(xor_model, tmp_path):
    with pytest.raises(dm.DataError, match="Cannot write"):
        dm.train(xor_model, SOME, dm.Adam(0.01), checkpoint=tmp_path / "absent" / "fit", callback=pytest.fail)
