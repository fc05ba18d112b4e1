"""Runs nutpie's chains on an objective, with no Python between the sampler and the kernel."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...dsl.exceptions import DataError, DivergenceError
from ..build import cache, toolchain
from ..execution.interface import DRIVER
from ..execution.objective import CEntry, Objective

VALUES = "values"  # nutpie records one vector, in the user's units
_JITTER = 0.5  # of a start, in the unbounded coordinates
_STOP = 4  # its index in a Posterior


class Coordinates:
    """What density.pyx needs to map the real line to each value's range, and the inverse of that map."""

    def __init__(self, objective: Objective, flat_in_logs: bool) -> None:
        packing, places, logarithms = objective._packing, objective._places, objective._logarithms
        lower, self.upper = packing.ranges[:, places].astype(float)
        self.lower, self.sizes = np.where(logarithms, np.maximum(lower, 0), lower), packing.declared_sizes()[places]
        if (pinned := self.lower >= self.upper).any():
            raise DataError(f"The bounds of {objective.names[pinned.argmax()]!r} are equal. Hold it with fixed=.")
        with_priors = [name for name in packing.trainable if packing.parameters[name].prior]
        flat = logarithms & flat_in_logs & packing.moving(with_priors)[places]
        self.entries = np.stack([self.lower, self.upper, self.sizes, logarithms, flat], axis=1)

    def near(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a random point near these values. One that is on a bound first moves a little way inside."""
        inset = np.minimum(self.sizes, self.upper - self.lower) / 10
        above, below = (np.where(gap > 0, gap, inset) for gap in (values - self.lower, self.upper - values))
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        above, below = np.log(np.where(has_lower, above, 1)), np.log(np.where(has_upper, below, 1))
        z = np.where(has_lower, above - below, np.where(has_upper, below, values / self.sizes))
        return z + rng.uniform(-_JITTER, _JITTER, len(z))


def run_chains(
    objective: Objective, coordinates: Coordinates, start: Callable[[int], np.ndarray], cores: int, **settings: Any
) -> Any:
    """`start` gives the values near which a chain begins, from a seed. `settings` are those of `nutpie.sample`."""
    import nutpie
    from nutpie.compile_pymc import CompiledPyMCModel  # its class for any model that is a pair of C functions

    size, library = len(objective.x0), _library()
    calls, vectors = [objective.c_entry() for _ in range(cores)], np.zeros((cores, size))
    slots = np.array([[0, call.context, x.ctypes.data] for call, x in zip(calls, vectors, strict=True)], np.uintp)
    posterior = np.array([calls[0].function, coordinates.entries.ctypes.data, slots.ctypes.data, cores, 0], np.uintp)

    def function(name: str) -> Any:
        return SimpleNamespace(address=ctypes.cast(getattr(library, name), ctypes.c_void_p).value)

    compiled = CompiledPyMCModel(
        dims={},
        compiled_logp_func=function("log_density"),
        compiled_expand_func=function("expand"),
        initial_point_func=lambda seed: coordinates.near(start(seed % 2**63), np.random.default_rng(seed)),
        shared_data={"kept alive": (calls, vectors, slots, coordinates)},
        user_data=posterior,
        n_expanded=size,
        shape_info=([VALUES], [slice(0, size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={VALUES: (size,)},
        _coords={},
    )
    sampler = nutpie.sample(compiled, cores=cores, save_warmup=False, blocking=False, **settings)
    try:
        result = sampler.wait()
    except RuntimeError as failure:
        _raise_if_aborted(calls[0], posterior)
        raise DivergenceError(
            f"The sampler stopped ({str(failure).splitlines()[0]}). Pass params= near the posterior, such as a fit's."
        ) from None
    except BaseException:
        posterior[_STOP] = True
        sampler.cancel()
        raise
    _raise_if_aborted(calls[0], posterior)
    return result


def _raise_if_aborted(entry: CEntry, posterior: np.ndarray) -> None:
    if lender := entry._call.libraries.lender:
        lender.raise_failure()
    if posterior[_STOP]:
        raise DataError("The chains ran out of memory. Use fewer threads.")


@functools.cache
def _library() -> ctypes.CDLL:
    source = Path(__file__).with_name("density.pyx").read_text(encoding="utf-8")
    return cache.load(toolchain.find(), cache.Compilation(source, ("-O2",), (DRIVER,)))[0]
