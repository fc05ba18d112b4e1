"""The tables with which flights.pxi delays spikes."""

from __future__ import annotations

import itertools

import numpy as np

from ..ir.system import System


def flight_tables(system: System) -> dict[str, np.ndarray]:
    """Each route's first sender and its event's first unit, and each sender's delays beyond the route's lag."""
    sizes = {name: system.arrays[event.holds].size for name, event in system.events.items()}
    units = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
    counts, delays = [], []
    for route in system.routes.values():
        size = sizes[route.event]
        counts.append(np.bincount(route.each.sources, minlength=size) if route.each else np.ones(size, int))
        delays.append(route.each.delays if route.each else np.zeros(size))
    return {
        "route_units": np.array([units[route.event] for route in system.routes.values()]),
        "route_senders": np.cumsum([0, *map(len, counts)]),
        "sender_firsts": np.cumsum(np.concatenate([[0], *counts])),
        "sender_delays": np.concatenate(delays).view(np.int32),  # a float64 takes two of a table's words
    }
