"""The limits that `ulimit`, containers and SLURM set on memory and cores are respected."""

import contextlib
import resource
import sys

import numpy as np
import psutil
import pytest

import dynamold as dm
from dynamold.runtime import resources

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v and -d")


@contextlib.contextmanager
def room_for(megabytes, kind, counted):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), counted) + megabytes * 10**6, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@pytest.mark.parametrize(
    "limit",
    [(resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data"), (resource.RLIMIT_RSS, "rss")],
    ids=["-v", "-d", "-m"],
)
@pytest.mark.parametrize(("megabytes", "count"), [(20, 15_000), (200, 200_000)])
def test_a_run_past_the_limit_is_refused_and_one_within_it_runs(xor_model, xor_trials, limit, megabytes, count):
    params, many = xor_model.init(0), xor_trials[np.arange(count) % 4]
    expected = xor_model.simulate(params, xor_trials).a["y"]
    with room_for(megabytes, *limit):
        with pytest.raises(dm.DataError, match="ulimit"):
            xor_model.simulate(params, many)
        found = xor_model.simulate(params, many[:1000], threads=1).a["y"]
    np.testing.assert_array_equal(found[:4], expected)


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A function that puts this process in the cgroups given, on a machine with 64 cores."""

    def forget():
        resources._cgroup_memory.cache_clear()
        resources._cpu_quota.cache_clear()

    def enter(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        forget()

    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv("DYNAMOLD_THREADS", raising=False)
    yield enter
    forget()


@pytest.mark.parametrize(
    ("own", "limited", "unlimited"),
    [
        ("0::/", "memory.max", {}),
        ("4:memory:/docker/1f\n0::/", "memory/memory.limit_in_bytes", {}),
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max", {"slurm/job_7/step_0/memory.max": "max"}),
        (
            "4:memory:/job_7/step_0",
            "memory/job_7/memory.limit_in_bytes",
            {"memory/memory.limit_in_bytes": 2**63 - 4096},
        ),
    ],
    ids=["Docker v2", "Docker v1", "SLURM v2", "SLURM v1"],
)
def test_a_run_past_a_cgroups_memory_is_refused(xor_model, xor_trials, cgroups, own, limited, unlimited):
    params, many = xor_model.init(0), xor_trials[np.arange(200_000) % 4]
    cgroups(own, {limited: psutil.Process().memory_info().rss + 50 * 10**6, **unlimited})
    with pytest.raises(dm.DataError, match="MB is free"):
        xor_model.simulate(params, many)
    xor_model.simulate(params, xor_trials)


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/one", {"pod/cpu.max": "50000 100000", "pod/one/cpu.max": "400000 100000"}, 1),
        ("3:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_the_threads_stay_within_a_cpu_quota(cgroups, own, files, cores):
    cgroups(own, files)
    assert resources.threads(None) == cores and resources.threads(8) == min(cores, 8)
