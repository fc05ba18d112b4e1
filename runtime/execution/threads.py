"""Runs the driver's jobs on threads."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dsl.exceptions import DataError
from .. import resources
from .libraries import Libraries


def execute(driver: Libraries, jobs: Sequence[Any], threads: int, brief: bool) -> None:
    """Run one job on all its workers, or several jobs on this many threads.

    Unless the work is `brief`, it is done on other threads, so that the calling thread can receive Ctrl-C and stop it.
    """
    size = max(driver.memory_needed(ctypes.addressof(job)) for job in jobs)
    resources.require(
        size * threads,
        "The kernel's working memory",
        "Use fewer units, substeps or threads, a lower memory=, or method='adjoint'.",
    )
    waiting = list(reversed(jobs))

    def work(worker: int, memory: np.ndarray) -> None:
        aligned = memory.ctypes.data + -memory.ctypes.data % 64
        if jobs[0].workers > 1:
            driver.run(ctypes.addressof(jobs[0]), aligned, worker)
            return
        while waiting:
            try:
                job = waiting.pop()
            except IndexError:  # another thread took the last job
                return
            driver.run(ctypes.addressof(job), aligned, 0)

    memories = [np.empty(size + 64, np.uint8) for _ in range(threads)]

    def stop() -> None:
        waiting.clear()
        for job in jobs:
            job.stop = True

    if brief and threads == 1:
        work(0, memories[0])
    else:
        _together([functools.partial(work, *pair) for pair in enumerate(memories)], stop)
    if driver.lender:
        driver.lender.raise_failure()


def _together(works: list[Callable[[], None]], stop: Callable[[], None]) -> None:
    """Run each function on its own thread. Return or raise only when all have ended or can no longer begin."""
    turn, failures = threading.Lock(), []
    work = functools.partial(_with_helpers, works) if works[1:] else works[0]

    def lead() -> None:
        try:
            if turn.acquire(blocking=False):
                work()
        except Exception as failure:
            failures.append(failure)

    leader = _Thread(lead)
    try:
        leader.start()
        leader.join()
    except BaseException:
        stop()
        if not turn.acquire(blocking=False):
            leader.join()
        raise
    if failures:
        raise failures[0]


def _with_helpers(works: list[Callable[[], None]]) -> None:
    """Run the first function here, and the others on new threads.

    A job's workers wait for one another, so none of them begins until every thread has been started.
    """
    ready = threading.Barrier(len(works))

    def assist(work: Callable[[], None]) -> None:
        with contextlib.suppress(threading.BrokenBarrierError):
            ready.wait()
            work()

    helpers = [_Thread(functools.partial(assist, work)) for work in works[1:]]
    try:
        for helper in helpers:
            helper.start()
    except Exception:
        ready.abort()
        raise
    assist(works[0])
    for helper in helpers:
        helper.join()


class _Thread:
    """A bare thread. To start and join a threading.Thread takes as long as the whole run of a small model."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._running, self._ended = work, threading.Lock(), False
        self._running.acquire()

    def start(self) -> None:
        try:
            _thread.start_new_thread(self._run, ())
        except RuntimeError as problem:
            raise DataError(
                f"A thread could not be started ({problem}). Lower threads=, or raise `ulimit -u`."
            ) from None

    def join(self) -> None:
        while not self._ended:
            self._running.acquire(timeout=0.1)  # a wait without a timeout could miss Ctrl-C

    def _run(self) -> None:
        try:
            self._work()
        finally:
            self._ended = True
            self._running.release()
