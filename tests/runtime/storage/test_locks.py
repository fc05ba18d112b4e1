"""Of two writers on one checkpoint or folder, one is refused, and a killed one blocks nobody."""

import errno
import itertools
import os
import signal
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from processes import FORK, forked, wait_for

import dynamold as dm
from dynamold.cli import main
from dynamold.runtime.storage import archive, locks

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

MODEL_FILE = """
import os, pathlib, signal
from networks import xor_network, xor_trials
net, trials, epochs = xor_network(), xor_trials(), 3
def until(fit):
    if "HOLD" in os.environ:
        pathlib.Path("held").touch()
        signal.pause()
"""
WRITERS = {
    "train": ["train", "model.py", "--out", "out", "--resume"],
    "overwrite": ["train", "model.py", "--out", "out", "--overwrite"],
    "sweep": ["sweep", "model.py", "--out", "out"],
}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("words", WRITERS.values(), ids=WRITERS)
def test_a_second_command_is_refused_until_the_first_is_killed(
    words, xor_model, xor_trials, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, path, **_: path.touch())
    Path("model.py").write_text(MODEL_FILE)
    dm.train(xor_model, xor_trials, epochs=1)

    def hold():
        os.environ["HOLD"] = "yes"
        main(words)

    with forked(hold) as first:
        wait_for(lambda: Path("held").exists() or not first.is_alive())
        before = contents("out")
        assert main(words) == 1 and "Another run is writing" in capsys.readouterr().err
        assert contents("out") == before
    assert first.exitcode == -signal.SIGKILL
    assert main(words) == 0
    assert not list(Path("out").glob(".*"))


@pytest.mark.parametrize("resume", [False, True])
def test_a_checkpoint_has_one_trainer_by_any_of_its_names(xor_model, xor_trials, tmp_path, resume):
    (tmp_path / "link").symlink_to("fit")

    def second(fit):
        for name in ("fit", "link"):
            with pytest.raises(dm.DataError, match="Another run is writing"):
                dm.train(xor_model, xor_trials, epochs=5, checkpoint=tmp_path / name, resume=resume)

    dm.train(xor_model, xor_trials, epochs=2, checkpoint=tmp_path / "fit", callback=second)
    assert dm.load(tmp_path / "fit").epochs == 2 and contents(tmp_path).keys() == {"fit", "link"}


def test_a_run_that_ends_while_another_starts_is_kept(xor_model, xor_trials, tmp_path):
    def trials(rng):
        dm.train(xor_model, xor_trials, epochs=2, seed=5, checkpoint=tmp_path / "fit", resume=True)
        return xor_trials

    with pytest.raises(dm.DataError, match="Another run wrote"):
        dm.train(xor_model, trials, epochs=1, checkpoint=tmp_path / "fit")
    assert dm.load(tmp_path / "fit").seed == 5


def test_long_names_that_begin_alike_are_apart(tmp_path):
    with locks.claimed(tmp_path / ("é" * 120 + "1")), locks.claimed(tmp_path / ("é" * 120 + "2")):
        assert len(contents(tmp_path)) == 2
    assert not contents(tmp_path)


def test_a_child_that_outlives_a_killed_writer_holds_no_lock(tmp_path):
    child = FORK.RawValue("i")

    def write():
        with locks.claimed(tmp_path / "fit"):
            if os.fork() == 0:
                child.value = os.getpid()
            signal.pause()

    try:
        with forked(write):
            wait_for(lambda: child.value)
            with pytest.raises(dm.DataError, match="Another run"), locks.claimed(tmp_path / "fit"):
                pass
        with locks.claimed(tmp_path / "fit"):
            pass
    finally:
        if child.value:
            os.kill(child.value, signal.SIGKILL)


def test_racing_writers_never_hold_a_claim_together(tmp_path):
    (tmp_path / "count").write_text("0")

    def add():
        done = 0
        while done < 200:
            try:
                with locks.claimed(tmp_path / "count"):
                    (tmp_path / "count").write_text(str(int((tmp_path / "count").read_text()) + 1))
                done += 1
            except dm.DataError:
                pass

    with forked(add) as one, forked(add) as other:
        add()
        one.join()
        other.join()
    assert contents(tmp_path) == {"count": b"600"}


def failing_locks(monkeypatch, number):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_still_trains(xor_model, xor_trials, tmp_path, monkeypatch, number):
    failing_locks(monkeypatch, number)
    dm.train(xor_model, xor_trials, epochs=2, checkpoint=tmp_path / "fit")
    assert contents(tmp_path).keys() == {"fit"}


def test_a_lock_held_over_smb_refuses_the_second_writer(xor_model, xor_trials, tmp_path, monkeypatch):
    failing_locks(monkeypatch, errno.EACCES)
    with pytest.raises(dm.DataError, match="Another run is writing"):
        dm.train(xor_model, xor_trials, epochs=2, checkpoint=tmp_path / "fit")
    assert not (tmp_path / "fit").exists()


def test_a_share_that_gives_a_new_inode_each_time_saves_and_resumes(xor_model, xor_trials, tmp_path, monkeypatch):
    fit, inodes = dm.train(xor_model, xor_trials, epochs=2), itertools.count(1)

    def renumbered(real):
        def call(*arguments, **options):
            fields, named = real(*arguments, **options).__reduce__()[1]
            inode = next(inodes)
            assert inode < 10_000, "the writer is in an endless loop"
            return os.stat_result((fields[0], inode, *fields[2:]), named)

        return call

    with monkeypatch.context() as share:
        for name in ("stat", "lstat", "fstat"):
            share.setattr(os, name, renumbered(getattr(os, name)))
        fit.save(tmp_path / "fit")
        dm.train(xor_model, xor_trials, epochs=4, checkpoint=tmp_path / "fit", resume=True)
    assert dm.load(tmp_path / "fit").epochs == 4 and contents(tmp_path).keys() == {"fit"}


@pytest.mark.parametrize("saver", ["callback", "thread", "process"])
def test_saving_onto_the_checkpoint_of_a_running_fit_is_refused(xor_model, xor_trials, tmp_path, saver):
    path, other = tmp_path / "fit", dm.train(xor_model, xor_trials, epochs=1, seed=5)

    def refused():
        with pytest.raises(dm.DataError, match="Another run is writing"):
            other.save(path)

    def callback(fit):
        if saver == "callback":
            refused()
        elif saver == "thread":
            with ThreadPoolExecutor() as pool:
                pool.submit(refused).result()
        else:
            with forked(refused) as process:
                process.join()
            assert process.exitcode == 0
        assert dm.load(path).seed == 0
        fit.save(tmp_path / "copy")

    dm.train(xor_model, xor_trials, epochs=1, checkpoint=path, callback=callback)
    other.save(path)
    assert dm.load(path).seed == 5 and contents(tmp_path).keys() == {"fit", "copy"}


def test_a_file_without_write_permission_is_not_replaced(xor_model, xor_trials):
    fit = dm.train(xor_model, xor_trials, epochs=1)

    def as_a_user():
        if os.getuid() == 0:  # root may write any file
            os.setuid(65534)
        fit.save(folder / "new")
        with pytest.raises(PermissionError):
            (folder / "kept").open("wb")
        with pytest.raises(dm.DataError, match="Permission denied"):
            fit.save(folder / "kept")

    with tempfile.TemporaryDirectory() as name:  # only its owner can reach tmp_path
        (folder := Path(name)).chmod(0o777)
        dm.train(xor_model, xor_trials, epochs=2).save(folder / "kept")
        (folder / "kept").chmod(0o444)
        with forked(as_a_user) as user:
            user.join()
        assert user.exitcode == 0 and dm.load(folder / "kept").epochs == 2
        assert contents(folder).keys() == {"kept", "new"}


def test_a_new_file_has_the_usual_permissions_and_no_folder_is_made_for_it(tmp_path):
    (tmp_path / "usual").touch()
    with archive.replacing(tmp_path / "fit"):
        pass
    assert len({stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}) == 1
    with pytest.raises(dm.DataError, match="folder exists"), archive.replacing(tmp_path / "missing" / "fit"):
        pass
    assert not (tmp_path / "missing").exists()


def test_what_killed_writers_leave_does_not_pile_up(tmp_path):
    def die_writing():
        with archive.replacing(tmp_path / "fit") as file:
            file.write(b"half" * 10_000)
            os.kill(os.getpid(), signal.SIGKILL)

    for _ in range(3):
        with forked(die_writing) as writer:
            writer.join()
        assert sorted(path.suffix for path in tmp_path.iterdir()) == [".lock", ".partial"]
    with archive.replacing(tmp_path / "fit") as file:
        file.write(b"whole")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"fit": b"whole"}


def test_two_writers_at_once_do_not_mix(tmp_path):
    path = tmp_path / "fit"
    with archive.replacing(path) as first:
        first.write(b"fir")
        with archive.replacing(path) as second:
            second.write(b"second")
        assert path.read_bytes() == b"second"
        first.write(b"st")
    assert path.read_bytes() == b"first" and list(tmp_path.iterdir()) == [path]
