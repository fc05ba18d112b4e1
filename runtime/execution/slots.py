"""Maps the packed parameters to a kernel: which packed value fills each slot, and where each gradient is summed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...codegen.emit.structs import offsets, stored
from ...codegen.ir.arrays import Array
from ...codegen.kernel import Kernel
from ...dsl.description import Description
from ..data.rows import matched
from ..data.trials import Trials
from .interface import Direction, RowSlot, Sums, array_of, fill
from .packing import Packing


def slot_members(network: Description, kernel: Kernel, packing: Packing) -> dict[str, Any]:
    """The members of a Job that describe the parameters."""
    structs = kernel.structs
    slots = [places_of(network, array, packing) for array in structs.weights]
    sources, first = np.concatenate([np.empty(0, np.int32), *slots]), offsets(structs.weights)
    sums = [
        Sums(
            each.vectors_before, each.weights_before, each.in_lanes, first[each.parameter.name], stored(each.parameter)
        )
        for each in structs.sums
    ]
    return {
        "weights_at": structs.weights_at,
        "trained": packing.trained,
        "first_shared": packing.first_shared,
        "slots": len(sources),
        "sources": sources,
        "in_order": np.array_equal(sources, packing.first_shared + np.arange(len(sources))),
        "sums": array_of(Sums, sums),
        "sums_count": len(sums),
    }


def trial_rows(packing: Packing, trials: Trials) -> dict[str, np.ndarray]:
    """For each `by=`, the row of each trial."""
    return {by: matched(by, trials._rows.get(by), trials.count, *axis) for by, axis in packing.axes.items()}


def row_members(packing: Packing, rows: dict[str, np.ndarray]) -> dict[str, Any]:
    slots = [
        fill(RowSlot(place, packing.places[name][0].size), rows=rows[parameter.by])
        for name, parameter in packing.parameters.items()
        if parameter.by
        for place in packing.places[name][0].reshape(-1).tolist()
    ]
    return {"row_slots": array_of(RowSlot, slots), "row_slot_count": len(slots)}


def direction_places(packing: Packing) -> tuple[np.ndarray, np.ndarray]:
    """For each direction of the forward sensitivities, its index in the packed vector and its row slot, or −1.

    A parameter with rows has directions only for its first row, which stands for all of them.
    """
    firsts = [packing.places[name][0].reshape(-1) for name, parameter in packing.parameters.items() if parameter.by]
    rows, shared = np.concatenate([np.empty(0, int), *firsts]), np.arange(packing.first_shared, packing.trained)
    trained = np.flatnonzero(rows < packing.first_shared)
    return np.concatenate([rows[trained], shared]), np.concatenate([trained, np.full(len(shared), -1)])


def direction_members(sources: np.ndarray, packing: Packing, moving: np.ndarray | None = None) -> dict[str, Any]:
    """The members of a Job that give a direction for each trained value, with all the slots that the value fills.

    For a parameter with rows, one direction perturbs every lane's own row at once.
    """
    slots, (places, row_slots) = np.argsort(sources, kind="stable").astype(np.int32), direction_places(packing)
    directions = np.zeros(len(places), np.dtype(Direction))
    directions["place"], directions["row_slot"] = places, row_slots
    directions["first"] = np.searchsorted(sources[slots], places, "left")
    directions["end"] = np.searchsorted(sources[slots], places, "right")
    directions = directions if moving is None else directions[moving[places]]
    return {"directions": directions, "direction_count": len(directions), "direction_slots": slots}


def places_of(network: Description, array: Array, packing: Packing) -> np.ndarray:
    """The index in the packed vector of each entry that a parameter's array stores."""
    places, owner = packing.places[array.label], network.parameters[array.label].owner
    if structure := network.structures.get(owner or ""):
        if structure.tie is not None and array.label == owner:
            places = np.append(places, np.int32(packing.trained))[structure.tie]
        if array.mask:
            places = structure.listed(places)
            if structure.transposed:  # follow the order of the connection whose weights it shares
                places = places[np.lexsort(structure.coordinates)]
    return places.reshape(-1) if array.size else np.array([packing.trained], np.int32)
