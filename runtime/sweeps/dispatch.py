"""Chooses the worker that retries a pack, so that a faulty worker or a crashing run does not fail other runs.

Dask places the first attempt. It cannot be told to avoid a worker, and it blames a worker's death on every task that
was waiting there. Later attempts therefore go to a worker that is chosen here.
"""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import dataclasses
import itertools
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...dsl.exceptions import DataError, DynamoldError
from .plan import Pack, Setup, error_text
from .work import Deliver, RunResult

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 10  # how long to wait for a healthy worker once all the present ones have failed
_FETCH_SECONDS = 5  # the first timeout for fetching a result; it doubles with each retry
_DEATHS_ALONE = 2  # a single death may be unrelated to the run, as when a node is pre-empted
_LOOK_AHEAD = 1000  # the most attempts that are matched to workers at a time


@dataclass(frozen=True)
class Report:
    """A worker's answer: the outcomes by their keys, or the `fault` that kept it from starting."""

    worker: str
    outcomes: dict[str, RunResult]
    fault: str | None = None


@dataclass(frozen=True)
class _Attempt:
    pack: Pack
    worker: str | None = None  # None leaves the choice to Dask
    deaths: int = 0  # how many workers died with it; after the first, the run gets a worker to itself
    failed_on: str | None = None  # the worker where this run failed, and how
    failure: str = ""


class Dispatcher:
    """Runs packs on a cluster. `submit(pack, worker)` returns a Dask future, and `read(pack, result)` a `Report`."""

    def __init__(self, client: Any, submit: Callable[..., Any], read: Callable[..., Report], deliver: Deliver) -> None:
        self._client, self._submit, self._read, self._deliver = client, submit, read, deliver
        self._tasks: dict[Any, _Attempt] = {}
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._waiting: collections.deque[_Attempt] = collections.deque()
        self._unfit: dict[Setup, dict[str, str]] = collections.defaultdict(dict)
        self._stranded: dict[Setup, float] = {}  # the time since which no worker could run each setup
        self._faulty: dict[str, str] = {}
        self._proven: set[str] = set()  # the workers that have finished a pack

    def run(self, packs: list[Pack]) -> dict[str, str]:
        """Deliver an outcome for each run. Returns the faulty workers, with what went wrong on each."""
        try:
            for pack in packs:
                self._start(_Attempt(pack))
            while self._tasks or self._waiting:
                with contextlib.suppress(queue.Empty):
                    self._collect(self._ended.get(timeout=_POLL_SECONDS))
                if self._ended.empty():
                    self._place()
        finally:
            # Collect the results that finished while this process was stopped or busy.
            for task in [task for task in self._tasks if task.status == "finished"]:
                with contextlib.suppress(DynamoldError):
                    self._collect(task)
            if self._tasks and self._client.status == "running":
                with contextlib.suppress(OSError):
                    self._client.cancel(list(self._tasks))
        return self._faulty

    def _start(self, attempt: _Attempt) -> None:
        task = self._submit(attempt.pack, attempt.worker)
        self._tasks[task] = attempt
        task.add_done_callback(self._ended.put)

    def _collect(self, task: Any) -> None:
        from distributed import KilledWorker

        if (attempt := self._tasks.get(task)) is None:
            return
        try:
            report = self._fetch(task, attempt)
        except Exception as problem:
            if task.status not in ("error", "finished") or isinstance(problem, concurrent.futures.CancelledError):
                raise _lost(problem) from problem
            if isinstance(problem, KilledWorker) and problem.task == task.key:
                self._died(attempt)
            elif attempt.worker and not isinstance(problem, KilledWorker):
                self._take(attempt, Report(attempt.worker, {}, error_text(problem)))
            else:  # Dask does not say where the task failed, or the failure was in sending a large value
                self._waiting.append(attempt)
        else:
            if report:
                self._take(attempt, report)
            else:
                self._died(attempt)
        del self._tasks[task]
        task.release()

    def _fetch(self, task: Any, attempt: _Attempt) -> Report | None:
        """Fetch the report, or return None if the chosen worker died holding it, since Dask would wait for ever."""
        for doublings in itertools.count():
            try:
                return self._read(attempt.pack, task.result(attempt.worker and _FETCH_SECONDS * 2**doublings))
            except TimeoutError:
                if task.status == "error":
                    raise
                if attempt.worker and attempt.worker not in self._workers():
                    break
        return None

    def _take(self, attempt: _Attempt, report: Report) -> None:
        if report.fault:
            self._unfit[attempt.pack.setup][report.worker] = report.fault
            self._faulty.setdefault(report.worker, report.fault)
            self._waiting.append(attempt)
            return
        self._proven.add(report.worker)
        final = {key: outcome for key, outcome in report.outcomes.items() if outcome.fit or attempt.failed_on}
        for key, outcome in report.outcomes.items():
            if key not in final:  # the error may be specific to that machine, such as a missing file
                alone = attempt.pack.alone(key)
                self._waiting.append(_Attempt(alone, None, attempt.deaths, report.worker, outcome.failure or ""))
            elif outcome.fit and attempt.failed_on:
                self._faulty.setdefault(attempt.failed_on, attempt.failure)
        self._deliver(final)

    def _died(self, attempt: _Attempt) -> None:
        if attempt.deaths < _DEATHS_ALONE:
            if attempt.deaths:  # the run was alone on the worker, which is to blame if it succeeds elsewhere
                attempt = dataclasses.replace(attempt, failed_on=attempt.worker, failure="The worker died.")
            alone = map(attempt.pack.alone, attempt.pack.starts)
            self._waiting += (dataclasses.replace(attempt, pack=pack, deaths=attempt.deaths + 1) for pack in alone)
        else:
            self._fail(
                attempt,
                f"Its worker died each time that it ran, most recently {attempt.worker}. That worker's log may say "
                "why. If it ran out of memory, lower memory= or raise its --memory-limit.",
            )

    def _fail(self, attempt: _Attempt, failure: str) -> None:
        self._deliver(dict.fromkeys(attempt.pack.starts, RunResult(None, failure)))

    def _place(self) -> None:
        placed = {task: attempt for task, attempt in self._tasks.items() if attempt.worker}
        # While Dask is still placing tasks, no worker can be reserved for one run.
        quiet = len(self._tasks) == len(placed)
        threads = self._workers() if placed or self._waiting else {}
        for task in [task for task in placed if placed[task].worker not in threads]:
            self._died(self._tasks.pop(task))
            task.release()
        load = collections.Counter(attempt.worker for attempt in placed.values())
        reserved = {attempt.worker for attempt in placed.values() if attempt.deaths}
        for _ in range(min(len(self._waiting), _LOOK_AHEAD) if threads else 0):
            attempt = self._waiting.popleft()
            if not (eligible := self._eligible_workers(attempt, threads)):
                self._wait_or_fail(attempt, min(threads))
                continue
            # Two tasks for each thread keep it busy while a result is being transferred.
            room = {worker: int(quiet) if attempt.deaths else 2 * threads[worker] for worker in eligible}
            if free := [worker for worker in eligible if load[worker] < room[worker] and worker not in reserved]:
                worker = min(free, key=lambda worker: (worker in self._faulty, load[worker] / threads[worker]))
                self._start(dataclasses.replace(attempt, worker=worker))
                load[worker] += 1
                reserved |= {worker} if attempt.deaths else set()
            else:
                self._waiting.append(attempt)

    def _eligible_workers(self, attempt: _Attempt, threads: dict[str, int]) -> list[str]:
        setup = attempt.pack.setup
        eligible = [worker for worker in threads if worker not in self._unfit[setup] and worker != attempt.failed_on]
        if eligible:
            self._stranded.pop(setup, None)
        if attempt.deaths == _DEATHS_ALONE:  # the last attempt must not go to a worker on which every run dies
            return [worker for worker in eligible if worker in self._proven] or eligible
        return eligible

    def _wait_or_fail(self, attempt: _Attempt, worker: str) -> None:
        """Fail an attempt that no worker can run, unless a new worker may still join."""
        setup = attempt.pack.setup
        if attempt.failed_on:
            self._fail(attempt, attempt.failure)
        elif time.monotonic() - self._stranded.setdefault(setup, time.monotonic()) >= _GRACE_SECONDS:
            self._fail(attempt, f"No worker could begin it. On {worker}: {self._unfit[setup][worker]}")
        else:
            self._waiting.append(attempt)

    def _workers(self) -> dict[str, int]:
        """Return the number of threads of each connected worker, by its address."""
        try:
            return self._client.nthreads()
        except Exception as problem:
            raise _lost(problem) from problem


def _lost(problem: Exception) -> DataError:
    return DataError(
        f"The Dask scheduler was lost, or cancelled the work ({error_text(problem)}). Start the sweep again: "
        "with an output folder, it skips what is finished."
    )
