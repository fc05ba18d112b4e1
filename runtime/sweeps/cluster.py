"""Runs a sweep's packs on a Dask cluster. The tasks carry everything, so workers need no shared file system."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import pickle
import secrets
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ...dsl import values
from ...dsl.exceptions import BuildError, DataError
from .dispatch import Dispatcher, Report
from .fingerprints import is_users
from .plan import Pack, Setup, error_text
from .work import Deliver, RunResult, Scorer, scored, train_pack

Answer = tuple[str, bytes | None, str | None]  # a worker's address, and its pickled outcomes or its fault

_LARGE = 2**20  # a value of more bytes than this is sent once, for all the tasks that need it
_model = functools.lru_cache(16)(pickle.loads)  # so that a worker does not derive the kernel again for each pack


@contextlib.contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """Yield a Dask client. One that the caller passed is left open."""
    try:
        import distributed
    except ImportError:
        raise DataError(
            "A sweep on a cluster needs Dask. Install it with `pip install 'dynamold[dask]'`, or drop the scheduler."
        ) from None
    if isinstance(scheduler, distributed.Client):
        if scheduler.status != "running" or scheduler.asynchronous:
            raise DataError("The Dask client is closed or asynchronous. Pass an open, ordinary one, or an address.")
        yield scheduler
        return
    if not isinstance(scheduler, str | os.PathLike) or not str(scheduler):
        raise DataError(
            f"scheduler is {values.shown(scheduler)}. Give a distributed.Client, an address such as "
            "'tcp://host:8786', or a scheduler's .json file."
        )
    in_file = isinstance(scheduler, os.PathLike) or scheduler.endswith(".json")
    if in_file and not os.path.isfile(scheduler):  # noqa: PTH113 - unlike Path.is_file, this never raises
        raise DataError(f"There is no file {scheduler}. Wait until `dask scheduler --scheduler-file` has written it.")
    try:
        client = distributed.Client(
            **{"scheduler_file" if in_file else "address": str(scheduler)}, set_as_default=False
        )
    except Exception as problem:
        raise DataError(
            f"No Dask scheduler answers at {scheduler} ({error_text(problem)}). Start one with `dask scheduler`, and "
            "give the address that it prints."
        ) from problem
    with client:
        yield client


def run_packs(
    client: Any, packs: list[Pack], running: dict[str, Any], score: Scorer | None, deliver: Deliver
) -> dict[str, str]:
    """Deliver an outcome for each run. Returns the faulty workers, with what went wrong on each."""
    with _pickling() as pickled:
        parts = {
            setup: [pickled(part) for part in (setup.model, setup.trials, score, *setup.training.values())]
            for setup in dict.fromkeys(pack.setup for pack in packs)
        }
    sent: dict[int, Any] = {}
    task = _task()

    def send(content: bytes) -> Any:
        if len(content) <= _LARGE:
            return content
        # Unlike scattered data, a task's result is recomputed if the worker that holds it dies.
        if id(content) not in sent or sent[id(content)].status == "error":
            sent[id(content)] = client.submit(bytes, content, key=f"send-{secrets.token_hex(16)}")
        return sent[id(content)]

    def submit(pack: Pack, worker: str | None) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            order = (tuple(pack.setup.training), running, pickle.dumps(pack.starts), *map(send, parts[pack.setup]))
            return client.submit(task, *order, key=f"train-{secrets.token_hex(16)}", workers=worker)

    return Dispatcher(client, submit, _read, deliver).run(packs)


@contextlib.contextmanager
def _pickling() -> Iterator[Callable[[Any], bytes]]:
    """Yield a function that pickles a value, with the user's own functions and classes by value and not by name."""
    import cloudpickle

    known: dict[int, bytes] = {}

    def pickled(value: Any) -> bytes:
        if id(value) not in known:
            try:
                known[id(value)] = cloudpickle.dumps(value)
            except Exception as problem:
                raise DataError(
                    f"{values.shown(value)} cannot be sent to the workers ({error_text(problem)}). "
                    "Let it read only data and other functions, and open any file within it."
                ) from problem
        return known[id(value)]

    with contextlib.ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            if type(module) is type(sys) and name == module.__name__ not in registered and is_users(vars(module)):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield pickled


def _task() -> Callable[..., Answer]:
    """Make the task a local function, which is pickled by value. By name, it would kill a worker without dynamold."""
    module = __name__

    def task(*order: Any) -> Answer:
        import importlib

        import distributed

        worker = distributed.get_worker().address
        try:
            return worker, importlib.import_module(module)._work(*order), None
        except Exception as problem:
            return worker, None, f"{type(problem).__name__}: {problem}"

    return task


def _work(names: tuple[str, ...], running: dict[str, Any], starts: bytes, model: bytes, *parts: bytes) -> bytes:
    """Train a pack. This raises only if the worker is at fault, as when it lacks a library or a compiler."""
    trials, score, *training = map(pickle.loads, parts)
    setup = Setup(_model(model), trials, dict(zip(names, training, strict=True)))
    outcomes: dict[str, RunResult] = {}
    train_pack(Pack(setup, pickle.loads(starts)), running, outcomes.update)
    if fault := next((outcome.failure for outcome in outcomes.values() if outcome.unbuilt), None):
        raise BuildError(fault)
    known = dict.fromkeys(_known(setup))
    return pickle.dumps({key: _with(scored(outcome, score), known) for key, outcome in outcomes.items()})


def _read(pack: Pack, answer: Answer) -> Report:
    worker, result, fault = answer
    outcomes = pickle.loads(result) if result else {}
    return Report(worker, {key: _with(outcome, _known(pack.setup)) for key, outcome in outcomes.items()}, fault)


def _known(setup: Setup) -> dict[str, Any]:
    """The parts of each fit that the client has already, and that a worker does not send back."""
    return {"model": setup.model} | ({} if callable(setup.trials) else {"trials": setup.trials})


def _with(outcome: RunResult, parts: dict[str, Any]) -> RunResult:
    return dataclasses.replace(outcome, fit=outcome.fit and dataclasses.replace(outcome.fit, **parts))
