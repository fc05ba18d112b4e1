"""The notes printed below a network's formulas. Each note appears only if the network has that feature."""

from __future__ import annotations

from collections.abc import Mapping

from ...dsl.description import Description
from ...dsl.symbols import Frozen
from ..ir.arrays import refs
from ..ir.functions import Exprel, Larger, ReciprocalExprel, Smaller, written_out
from .composition import Composer, Equation, Kink
from .costates import Costates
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


def remarks(
    network: Description,
    composer: Composer,
    names: Names,
    definitions: Mapping[str, Equation],
    costates: Costates | None,
) -> list[str]:
    system = composer.system
    read = {ref.array for equation in definitions.values() for ref in refs(equation.right)}
    sizes = ", ".join(f"{name} has {size}" for name, size in network.sizes.items() if size != 1)
    found = [f"Units: {sizes}."] if sizes else []
    if system.velocities:
        meaning = "changes Δ in one step" if network.discrete else "velocities"
        found.append(
            f"In the headings, A stands for the states, D for their {meaning}, and w for the trained parameters. "
            "Partials that are not listed are 0."
        )
    if system.error and names.of[system.error] != "E":
        found.append(f"In the headings and these notes, E is the {names.of[system.error]}.")
    if system.error:
        held = " Its partials treat A, D and w as independent." * bool(system.velocities)
        found.append(f"A trial's loss is {_LOSSES[system.integrate]}.{held}")
    if costates:
        found.append(_about_adjoint(composer, names, costates))
    if any(parameter.prior for parameter in network.parameters.values()):
        found.append(
            "P is the negative logarithm of the priors. The loss adds it once, with one term for each row and each "
            "independent value. The rescaling of a prior to its bounds is shown only where it is one moving term."
        )
    for array in names.changed:
        kind, label = array.role.name.lower(), array.label.partition("#")[0]
        found.append(f"{names.of[array.name]} is the {kind} that was declared as {label.removesuffix('.a')}.")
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
    if missing := [names.of[name] for name in system.data.values() if name in system.has_missing and name in read]:
        found.append(f"Where {' or '.join(missing)} is NaN, that unit drops out of the sum and of its partials.")
    if any(equation.right.has(Larger, Smaller, Kink) for equation in definitions.values()):
        found.append("step(z) is 1 above 0, 0 below it, and 1/2 at 0.")
    if any(written_out(equation.right).has(Exprel, ReciprocalExprel) for equation in definitions.values()):
        found.append("exprel(z) is (exp(z) − 1)/z, which is 1 at 0.")
    for name in system.clamps.values():
        if name in read:
            found.append(
                f"{names.of[name]} is 1 where the trial clamps a unit. There the velocity and its partials are 0."
            )
    if any(equation.right.has(Frozen) for equation in definitions.values()):
        found.append("frozen(x) has the value of x, and counts as a constant in every partial.")
    if system.noises:
        found.append(
            "Each step adds the noise amplitude times the square root of the step size times a standard normal draw."
        )
    if system.ahead:
        found.append(
            "elapsed is the time since the last sample, interval is the time between that sample and the next, and "
            "last and next are the data at those two samples."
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
    if system.timers:
        found.append("A state whose name ends in __refractory is what is left of each unit's refractory period.")
    for arrived, route in system.routes.items():
        wait = "each connection's own delay" if route.each else names.of[route.lag]
        found.append(f"{names.of[arrived]} is the firing of {route.event!r} after {wait}.")
    if system.routes:
        found.append("reached is the activation after delayed spikes arrive.")
    if any(event._queue for event in network.events.values()):
        found.append(
            "A trigger waits in a slot of its event's queue. age is 0 in a free slot, and otherwise counts the "
            "triggers from its own on. due is when it takes effect, and kept holds a value from the trigger."
        )
    return found


def _about_adjoint(composer: Composer, names: Names, costates: Costates) -> str:
    loss, weight = names.of[costates.loss.array], names.of[costates.weight.array]
    if composer.discrete:
        meaning = (
            f"{weight} is each sample's weight in it. λ is its slope by the next sample's state, Δλ is λ less its "
            "value one sample earlier, and λ(0) is its slope by the start"
        )
    else:
        meaning = (
            f"{weight} is an impulse at each sample, whose area is that sample's weight in it. λ is its slope by a "
            "state, and λ(0) includes the first sample's impulse"
        )
    return (
        f"{loss} is a trial's loss, and {meaning}. λ is solved backwards from 0 after the last sample. The trials' "
        "gradients are combined as their losses are, and any priors add their own."
    )
