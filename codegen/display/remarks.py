"""The notes printed below a network's formulas. Each note appears only if the network has that feature."""

from __future__ import annotations

from collections.abc import Mapping

from ...dsl.description import Description
from ...dsl.symbols import Frozen
from ..ir.arrays import Role, refs
from .composition import Composer, Equation
from .naming import Names

_LOSSES = {
    "mean": "the mean of E over its samples, and the loss weights the trials by their numbers of samples",
    "time": "the mean of E over time",
    "samples": "the mean of E over its samples",
    "sum": "the sum of E over its samples, and the loss is the sum over the trials",
    "final": "E at its last sample",
    "length": "the mean of E along its path, that is, weighted by the speed |D|",
    "frozen-length": "the mean of E weighted by the speed |D|, with no gradient through that weight",
}


def remarks(network: Description, composer: Composer, names: Names, definitions: Mapping[str, Equation]) -> list[str]:
    system = composer.system
    read = {ref.array for equation in definitions.values() for ref in refs(equation.right)}
    found = ["Units: " + ", ".join(f"{name} has {size}" for name, size in network.sizes.items()) + "."]
    if system.velocities:
        meaning = "its change in one step" if network.discrete else "its velocity da/dt"
        found.append(f"a is an activation and d {meaning}. Partials that are not listed are 0.")
    if system.error:
        held = " Its partials treat A, D and w as independent." * bool(system.velocities)
        found.append(f"A trial's loss is {_LOSSES[system.integrate]}.{held}")
    if any(parameter.prior for parameter in network.parameters.values()):
        found.append(
            "P is the negative logarithm of the priors. The loss adds it once, with one term for each row and each "
            "independent value. The rescaling of a prior to its bounds is shown only where it is one moving term."
        )
    for array in names.changed:
        kind = "parameter" if array.role is Role.PARAMETER else "data"
        found.append(f"{names.of[array.name]} is the {kind} that was declared as {array.label.partition('#')[0]}.")
    for name, structure in network.structures.items():
        if structure.tie is not None:
            found.append(f"Each entry of {name} is one of its tied values, whose gradient is the sum over its entries.")
    for by in dict.fromkeys(parameter.by for parameter in network.parameters.values() if parameter.by):
        own = ", ".join(name for name, parameter in network.parameters.items() if parameter.by == by)
        found.append(f"Each trial reads the row of its {by} in {own}. A row's gradient is the sum over its trials.")
    if system.means:
        found.append(
            "over_time(x) is the mean of x over the trial. ∂E/∂A includes a sample's effect, through that mean, on E "
            "at every sample."
        )
    for name, mask in ((name, mask) for name, mask in system.masks.items() if not network.structures[name].shared):
        found.append(f"{names.of[mask.array]} is 1 where {name} has a connection, and 0 elsewhere.")
    for name, parameter in network.parameters.items():
        if parameter.symmetric and parameter.trainable:
            found.append(
                f"{name} is symmetric. If these partials give the gradient G, training uses G + Gᵀ off the diagonal."
            )
    for name in system.data.values():
        if name in system.has_missing and name in read:
            found.append(f"Where {names.of[name]} is NaN, that unit drops out of the sum and of its partials.")
    for name in system.clamps.values():
        if name in read:
            found.append(f"{names.of[name]} is 1 where the trial clamps a unit. There d and its partials are 0.")
    if any(equation.right.has(Frozen) for equation in definitions.values()):
        found.append("frozen(x) has the value of x, and counts as a constant in every partial.")
    if system.noises:
        found.append(
            "Each step adds the noise amplitude times the square root of the step size times a standard normal draw."
        )
    if system.ahead:
        found.append(
            "elapsed is the time since the last sample, interval is the time between that sample and the next, and "
            "next is the data at the next sample."
            + " A curvature is the second derivative of the spline through the samples."
            * bool(system.curvatures)
        )
    for delay in system.delays:
        present, lag, past = (names.of[array] for array in (delay.present, delay.lag, delay.past))
        lag = "each connection's own lag" if delay.fixed.any() else lag
        found.append(f"{past} is {present} delayed by {lag}.")
    if any(delay.trained for delay in system.delays):
        found.append("slope is the rate of change of the delayed value.")
    if system.impulses:
        found.append("pushed is the activation after the impulse that follows a sample.")
    if system.events:
        found.append(
            "holds is 1 where an event's condition is true. armed is 1 where it was false before, and firing is 1 "
            "where it has just become true. jumped is the activation after the resets, and spiked is the activation "
            "after the spikes arrive. fired is the value of spike that the targets receive. With error control, "
            "spike equals firing, and the gradient includes the shift in the time of firing."
        )
    if any(event._queue for event in network.events.values()):
        found.append(
            "A trigger waits in a slot of its event's queue. age is 0 in a free slot, and otherwise counts the "
            "triggers from its own on. due is when it takes effect, and kept holds a value from the trigger."
        )
    return found
