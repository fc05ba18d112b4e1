"""A sweep on a real Dask cluster gives the local results, and loses nothing when the cluster fails."""

import contextlib
import functools
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cohort
import numpy as np
import psutil
import pytest
from processes import wait_for
from sweeping import MODEL_FILE, assert_same_sweep

import dynamold as dm
from dynamold.cli import main
from dynamold.runtime.sweeps import dispatch


def test_without_dask_the_remedy_is_named(xor_model, xor_trials, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(dm.DataError, match=r"dynamold\[dask\]"):
        dm.sweep(xor_model, xor_trials, dm.Adam(0.01), scheduler="scheduler.json")


def test_a_scheduler_that_does_not_answer(xor_model, xor_trials):
    import dask
    import distributed  # noqa: F401 - which sets its defaults

    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(dm.DataError, match="No Dask scheduler answers"):
            dm.sweep(xor_model, xor_trials, dm.Adam(0.01), scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")


HASTE = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s",  # for which a dead worker is tried
    "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1",  # each one is a worker to start again
    "DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD": "forkserver",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


class Cluster:
    """`dask scheduler`, and a `dask worker` for each dict of environment variables. They lack the tests' modules."""

    def __init__(self, folder, stack, environments, nanny=False):
        from distributed import Client

        self.folder, self._stack, self.file = folder, stack, folder / "scheduler.json"
        self.scheduler = self._start({}, "scheduler", "--port", "0", "--scheduler-file", str(self.file))
        self.address = wait_for(self._address)
        options = ("--nthreads", "1", "--nanny" if nanny else "--no-nanny", "--local-directory", str(folder))
        self.workers = [self._start(environment, "worker", self.address, *options) for environment in environments]
        self.client = stack.enter_context(Client(self.address, set_as_default=False))
        self.client.wait_for_workers(len(environments), timeout=240)

    def worker_with(self, variable):
        (address,) = (address for address, value in self.client.run(os.getenv, variable).items() if value)
        return address

    def _address(self):
        with contextlib.suppress(OSError, ValueError):
            return json.loads(self.file.read_text())["address"]

    def _start(self, environment, *words):
        # Even with no dashboard there is a listener for HTTP.
        loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        command, environment = [sys.executable, "-m", "dask", *words, *loopback], os.environ | HASTE | environment
        process = subprocess.Popen(command, cwd=self.folder, env=environment, process_group=0)
        self._stack.callback(process.wait)
        self._stack.callback(self._stop, process)
        return process

    @staticmethod
    def _stop(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # with a nanny's worker


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """For the tests that leave it whole. Its workers have none of the tests' kernels."""
    folder = tmp_path_factory.mktemp("cluster")
    with contextlib.ExitStack() as stack:
        yield Cluster(folder, stack, [{"DYNAMOLD_CACHE": str(folder / "kernels")}] * 2)


@pytest.fixture
def own_cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield functools.partial(Cluster, tmp_path_factory.mktemp("cluster"), stack)


def test_a_cluster_gives_the_local_results(cluster, xor_model, xor_trials):
    for process in (cluster.scheduler, *cluster.workers):
        assert {link.laddr.ip for link in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
    many = xor_trials[np.arange(50_000) % 4].replace(samples=2)  # large enough to be sent on its own
    vary = [{"optimizer.rate": 0.5}, {"optimizer.rate": 1e300}, {"batch": 2, "w": 0.3}, {"trials": many, "epochs": 1}]
    settings = {"seeds": range(6), "vary": vary, "until": "goal", "score": lambda fit: fit.params["v"].sum()}
    settings["check_step"] = False  # some of these weights grow large
    with pytest.warns(dm.DynamoldWarning, match="6 of 24 runs"):
        here, there = (
            dm.sweep(xor_model, xor_trials, dm.DeltaBarDelta(), 200, **settings, scheduler=scheduler)
            for scheduler in (None, cluster.client)
        )
    assert_same_sweep(there, here)
    assert there.fit(0).trials is xor_trials and cluster.client.status == "running"
    assert list((cluster.folder / "kernels").glob("*/*.so"))


def test_rows_labels_and_sparse_masks_reach_the_workers(cluster):
    settings = {"epochs": 2, "seeds": [0, 1], "params": {"drive": cohort.fit().params["drive"]}, "fixed": ["drive"]}
    settings |= {"optimizer": dm.Adam(0.01), "check_step": False}  # each further kernel is built on both workers
    here, there = (
        dm.sweep(cohort.model(), cohort.trials()[[3, 0]], **settings, scheduler=scheduler)
        for scheduler in (None, cluster.client)
    )
    assert_same_sweep(there, here)
    assert there.fit(1).labels == {"subject": ("bo", "ann")}


def test_a_model_files_functions_reach_the_workers(cluster, tmp_path):
    model_file = tmp_path / "model.py"
    model_file.write_text(MODEL_FILE)
    words = ["sweep", str(model_file), "--seeds", "0-2", "--vary", "spread=0,0.3", "--score", "largest", "--out"]
    assert main([*words, str(tmp_path / "here")]) == 0
    assert main([*words, str(tmp_path / "there"), "--scheduler", str(cluster.file)]) == 0
    here, there = ({path.name: path.read_bytes() for path in (tmp_path / side).iterdir()} for side in ("here", "there"))
    assert here == there and len(here) == 7


def test_a_standard_library_behind_a_link_is_not_sent_to_the_workers(
    cluster, xor_model, xor_trials, tmp_path, monkeypatch
):
    library = Path(statistics.__file__).parent
    (tmp_path / "linked").symlink_to(library)
    for module in list(sys.modules.values()):
        file = vars(module).get("__file__") if type(module) is type(sys) else None
        if file and Path(file).is_relative_to(library):
            monkeypatch.setattr(module, "__file__", str(tmp_path / "linked" / Path(file).relative_to(library)))
    settings = {"epochs": 2, "score": lambda fit: statistics.fmean(fit.losses), "optimizer": dm.Adam(0.01)}
    here, there = (dm.sweep(xor_model, xor_trials, **settings, scheduler=where) for where in (None, cluster.client))
    assert_same_sweep(there, here)


def test_what_cannot_travel_is_named(cluster, xor_model, xor_trials):
    lock = threading.Lock()
    with pytest.raises(dm.DataError, match="cannot be sent"):
        dm.sweep(xor_model, xor_trials, dm.Adam(0.01), score=lambda fit: lock.locked(), scheduler=cluster.client)


def held_from(seed, folder):
    """A score that keeps a worker busy, for as long as a file exists, once it reaches this seed."""
    client = os.getpid()
    (folder / "hold").touch()

    def score(fit):
        if fit.seed >= seed and os.getpid() != client:
            (folder / f"held-{os.getpid()}").touch()
            while (folder / "hold").exists():
                time.sleep(0.02)
        return fit.losses.sum()

    return score


def test_ctrl_c_cancels_what_the_cluster_has_left(cluster, xor_model, xor_trials, tmp_path):
    settings = {"epochs": 10, "seeds": range(40), "score": held_from(36, tmp_path), "out": tmp_path / "out"}

    def interrupt():
        try:
            wait_for(lambda: list(tmp_path.glob("out/*.dynamold")))
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt) as caught:
        pool.submit(interrupt)
        dm.sweep(xor_model, xor_trials, **settings, scheduler=cluster.client)
    (tmp_path / "hold").unlink()
    wait_for(lambda: not any(cluster.client.processing().values()))
    ended = (caught.value.sweep.table["status"] == "finished").sum()
    assert 0 < ended == dm.sweep(xor_model, xor_trials, **settings).reused < 40


@pytest.mark.soak
def test_a_worker_killed_half_way(own_cluster, xor_model, xor_trials, tmp_path):
    cluster = own_cluster([{}, {}])
    settings = {"optimizer": dm.Adam(0.01), "epochs": 100, "seeds": range(40), "score": held_from(20, tmp_path)}
    victim = cluster.workers[0]

    def kill():
        try:
            wait_for(lambda: (tmp_path / f"held-{victim.pid}").exists() and list(tmp_path.glob("out/*.dynamold")))
            victim.kill()
            return victim.wait(), len(list(tmp_path.glob("out/*.dynamold")))
        finally:
            (tmp_path / "hold").unlink()

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill)
        there = dm.sweep(xor_model, xor_trials, **settings, out=tmp_path / "out", scheduler=cluster.address)
    status, saved_before = killing.result()
    assert status == -signal.SIGKILL and 0 < saved_before <= 20
    assert_same_sweep(there, dm.sweep(xor_model, xor_trials, **settings))


def test_a_lost_scheduler_costs_nothing_finished(own_cluster, xor_model, xor_trials, tmp_path):
    import dask

    cluster = own_cluster([{}, {}])
    settings = {"epochs": 10, "seeds": range(40), "score": held_from(36, tmp_path), "out": tmp_path / "out"}

    def kill():
        try:
            wait_for(lambda: len(list(tmp_path.glob("out/*.dynamold"))) >= 4)
        finally:
            cluster.scheduler.kill()

    cluster.client.close()
    with ThreadPoolExecutor() as pool, dask.config.set({"distributed.comm.timeouts.connect": "3s"}):
        pool.submit(kill)
        with pytest.raises(dm.DataError, match="scheduler was lost"):
            dm.sweep(xor_model, xor_trials, **settings, scheduler=cluster.address)
    assert 4 <= dm.sweep(xor_model, xor_trials, **settings).reused < 40


@pytest.mark.soak
def test_the_runs_of_a_faulty_worker_finish_on_the_other(own_cluster, xor_model, xor_trials, monkeypatch):
    cluster = own_cluster([{}, {"CC": "no-such-compiler", "FAULTY": "yes"}])
    settings, faulty = {"epochs": 10, "seeds": range(160)}, cluster.worker_with("FAULTY")
    with pytest.warns(dm.DynamoldWarning, match=f"on {faulty} were.*C compiler"):
        there = dm.sweep(xor_model, xor_trials, **settings, scheduler=cluster.client)
    assert_same_sweep(there, dm.sweep(xor_model, xor_trials, **settings))

    (sound,) = cluster.client.nthreads().keys() - {faulty}
    cluster.client.retire_workers([sound], close_workers=True)
    monkeypatch.setattr(dispatch, "_GRACE_SECONDS", 0)
    with pytest.raises(dm.DataError, match=f"No worker could begin it. On {faulty}: .*C compiler"):
        dm.sweep(xor_model, xor_trials, **settings, scheduler=cluster.client)


def test_a_file_that_one_worker_lacks_fails_no_run(own_cluster, xor_model, xor_trials):
    def until(fit):
        if "FAULTY" in os.environ:
            raise FileNotFoundError("criteria.csv")
        return 1 / (fit.seed - 3) > 9

    cluster = own_cluster([{}, {"FAULTY": "yes"}])
    with pytest.warns(dm.DynamoldWarning) as caught:
        table = dm.sweep(
            xor_model, xor_trials, dm.Adam(0.01), epochs=2, seeds=range(32), until=until, scheduler=cluster.client
        ).table
    assert list(table["seed"][table["status"] != "finished"]) == [3]
    told = str(caught.pop(dm.DynamoldWarning).message)
    assert cluster.worker_with("FAULTY") in told and "criteria.csv" in told


@pytest.mark.soak
def test_a_seed_that_kills_its_worker_fails_alone(own_cluster, xor_model, xor_trials):
    client = os.getpid()

    def until(fit):
        if fit.seed == 5 and os.getpid() != client:
            os._exit(1)

    held_out = xor_trials[np.arange(50_000) % 4].replace(samples=2)  # large enough to be sent on its own
    settings = {"epochs": 2, "seeds": range(16), "until": until, "validation": held_out}
    with pytest.warns(dm.DynamoldWarning, match="1 of 16 runs.*Run 5: Its worker died"):
        there = dm.sweep(xor_model, xor_trials, **settings, scheduler=own_cluster([{}, {}], nanny=True).client)
    here = dm.sweep(xor_model, xor_trials, **settings)
    assert there.table["loss"].dropna().equals(here.table["loss"].drop(5))


def test_a_worker_without_dynamold_is_named(own_cluster, xor_model, xor_trials, tmp_path):
    (tmp_path / "dynamold.py").write_text("raise ImportError('not installed here')")
    cluster = own_cluster([{}, {"PYTHONPATH": str(tmp_path), "FAULTY": "yes"}])
    with pytest.warns(dm.DynamoldWarning, match=f"on {cluster.worker_with('FAULTY')} were.*not installed here"):
        there = dm.sweep(xor_model, xor_trials, dm.Adam(0.01), epochs=2, seeds=range(32), scheduler=cluster.client)
    assert set(there.table["status"]) == {"finished"}


@pytest.mark.filterwarnings("ignore:Runs that failed on")  # it is named only if Dask gave up on a pack
def test_a_worker_that_dies_of_every_run_fails_none(own_cluster, xor_model, xor_trials):
    def until(fit):
        if "FAULTY" in os.environ:
            os._exit(1)

    client = own_cluster([{}, {"FAULTY": "yes"}], nanny=True).client
    there = dm.sweep(xor_model, xor_trials, dm.Adam(0.01), epochs=2, seeds=range(8), until=until, scheduler=client)
    assert set(there.table["status"]) == {"finished"}
