"""Times spiking networks beside Brian2's compiled Cython target, and a neuron's gradient beside Jaxley.

It prints the CPU seconds as JSON. The networks are benchmarks 1 to 3 of Brette et al. (2007). Brian2 needs an older
NumPy than the other peers, so this script may be run by the Python of another environment, which needs Brian2, Jaxley
and dynamold's own dependencies. Arguments choose some of the rows by name.
"""

import functools
import json
import sys
import time
from dataclasses import dataclass, field
from importlib.metadata import version

import brian2
import numpy as np
import scipy.sparse
import sympy as sp
from timing import pin_to_one_core

import dynamold as dm

UNITS, DT, ROUNDS = 4000, 0.1, 3  # time is in ms
RNG = np.random.default_rng(0)
WIRED, EXCITES = RNG.random((UNITS, UNITS)) < 0.02, np.arange(UNITS) < 0.8 * UNITS


@dataclass
class Workload:
    """Both simulators read the same formulas."""

    dynamics: dict[str, str]
    weights: tuple[float, float]  # added to ge and to gi
    start: dict[str, np.ndarray] = field(default_factory=lambda: {"v": RNG.uniform(-60, -50, UNITS)})
    threshold: float = -50
    reset: float | None = -60
    refractory: float = 5
    longest_delay: float = 0  # each connection has its own
    solver: str = "euler"
    duration: float = 1000

    def synapses(self):
        """For each kind, its variable, its mask, its weight and its delays."""
        for name, mask, weight in zip(("ge", "gi"), (WIRED & EXCITES, WIRED & ~EXCITES), self.weights, strict=True):
            delays = np.random.default_rng(1).uniform(0, self.longest_delay, mask.sum())
            yield name, mask, weight, delays if self.longest_delay else None


DECAYS = {"ge": "-ge / 5", "gi": "-gi / 10"}
CURRENTS = {"v": "(ge + gi - v - 49) / 20", **DECAYS}
CHANNELS = {
    "v": "(-10 * (v + 60) - ge * v - gi * (v + 80) - 20000 * m**3 * h * (v - 50) - 6000 * n**4 * (v + 90)) / 200",
    "m": "1.28 / exprel(-(v + 50) / 4) * (1 - m) - 1.4 / exprel((v + 23) / 5) * m",
    "h": "0.128 * exp(-(v + 46) / 18) * (1 - h) - 4 / (1 + exp(-(v + 23) / 5)) * h",
    "n": "0.16 / exprel(-(v + 48) / 5) * (1 - n) - 0.5 * exp(-(v + 53) / 40) * n",
    **DECAYS,
}
ACTIVE = {"v": RNG.normal(-65, 5, UNITS), "ge": RNG.normal(40, 15, UNITS), "gi": RNG.normal(200, 120, UNITS)}
WORKLOADS = {
    "CUBA": Workload(CURRENTS, (1.62, -9)),
    "CUBA, a delay for each synapse": Workload(CURRENTS, (1.62, -9), longest_delay=5),
    "COBA": Workload({"v": "(-40 - v - ge * v - gi * (v + 80)) / 20", **DECAYS}, (0.6, 6.7)),
    "COBAHH": Workload(CHANNELS, (6, 67), ACTIVE, -20, None, 3, solver="exponential-euler", duration=200),
}


def least_seconds(call):
    """The least CPU time of a call after the first, which compiles, and its last result."""
    took = []
    for _ in range(ROUNDS + 1):
        began = time.process_time()
        result = call()
        took.append(time.process_time() - began)
    return min(took[1:]), result


def by_dynamold(work):
    net = dm.Network("spiking")
    states = {name: net.state(name, size=UNITS) for name in work.dynamics}
    names = {name: state.a for name, state in states.items()} | {"exprel": dm.exprel}
    for name, formula in work.dynamics.items():
        states[name].dynamics = sp.sympify(formula, names)
    reset = {} if work.reset is None else {states["v"]: work.reset}
    spike = net.event("spike", states["v"] > work.threshold, reset, refractory=work.refractory)
    for name, mask, weight, delays in work.synapses():
        net.connect(f"to_{name}", spike, states[name], scipy.sparse.csr_array(mask), init=weight, delay=delays)
    model = net.compile(work.solver)
    start = {name: values[None] for name, values in work.start.items()}
    params, trials = model.init(0), dm.Trials(dt=DT, samples=round(work.duration / DT) + 1, start=start)
    seconds, run = least_seconds(lambda: model.simulate(params, trials, last=True))
    return seconds, len(run.events["spike"])


def by_brian2(work):
    """Only its loop over time counts: the time of a run of one step is taken off."""
    brian2.prefs.codegen.target, brian2.defaultclock.dt, ms = "cython", DT * brian2.ms, brian2.ms
    held = {} if work.reset is None else {"v": " (unless refractory)"}
    cells = brian2.NeuronGroup(
        UNITS,
        "\n".join(f"d{name}/dt = ({formula}) / ms : 1{held.get(name, '')}" for name, formula in work.dynamics.items()),
        method=work.solver.replace("-", "_"),
        threshold=f"v > {work.threshold}",
        reset=None if work.reset is None else f"v = {work.reset}",
        refractory=work.refractory * ms,
    )
    cells.set_states(work.start)
    network = brian2.Network(cells, monitor := brian2.SpikeMonitor(cells))
    for name, mask, weight, delays in work.synapses():
        network.add(synapses := brian2.Synapses(cells, cells, on_pre=f"{name} += {weight}"))
        targets, sources = np.nonzero(mask)
        synapses.connect(i=sources, j=targets)
        if delays is not None:
            synapses.delay = delays * ms
    whole = least_seconds(lambda: network.run(work.duration * ms, namespace={}))[0]
    spikes = int(np.sum(monitor.t < (work.duration - DT / 2) * ms))
    return whole - least_seconds(lambda: network.run(DT * ms, namespace={}))[0], spikes


def race(name):
    work = WORKLOADS[name]
    (own, spikes), (peer, theirs) = by_dynamold(work), by_brian2(work)
    np.testing.assert_allclose(spikes, theirs, rtol=0.15, err_msg=f"The two models of {name} differ.")
    row = {"name": name, "units": UNITS, "synapses": int(WIRED.sum()), "simulated_ms": work.duration}
    return row | {"dynamold": own, "brian2": peer, "spikes": spikes, "brian2_spikes": theirs}


# A cortical cell: a binary tree of tapering branches, with Jaxley's Na, K, Km and Leak in every compartment. A current
# enters the root, and the loss reads a tip. Each compartment has its own four conductances.
PARENTS, PER_BRANCH, LENGTH, RESISTIVITY = np.arange(-1, 14) // 2, 8, 20, 150  # in µm and Ω cm
RADII = np.repeat(2 * 0.7 ** np.floor(np.log2(np.arange(len(PARENTS)) + 1)), PER_BRANCH)
CONDUCTANCES = {"Na_gNa": 50, "K_gK": 5, "Km_gKm": 0.07, "Leak_gLeak": 0.1}  # mS/cm²
CABLE_DT, REST = 0.025, -70  # Jaxley's default step, and mV
TIMES = CABLE_DT * np.arange(3841)  # it ends between two spikes, where the loss is smooth in their times
CURRENT = 0.4 * (TIMES >= 10)  # nA


def coupling():
    """The conductances between compartments, in mS. The halves of those at a fork meet in a point without capacity."""
    half = 1e-1 * np.pi * RADII**2 / (RESISTIVITY * LENGTH / 2)
    found = np.zeros((len(RADII),) * 2)
    for branch, first in enumerate(range(0, len(RADII), PER_BRANCH)):
        last = first + PER_BRANCH - 1
        fork = [last, *(PER_BRANCH * np.flatnonzero(branch == PARENTS))]
        for meeting in [*([n, n + 1] for n in range(first, last)), fork]:
            found[np.ix_(meeting, meeting)] += np.outer(half[meeting], half[meeting]) / half[meeting].sum()
    return found - np.diag(found.diagonal())


def cell_by_dynamold():
    net, size, area = dm.Network("cell"), len(RADII), 2e-8 * np.pi * RADII * LENGTH  # cm²
    v = net.units("v", size, output=dm.identity, bias=False)
    axial = net.connect("axial", v, v, init=scipy.sparse.csr_array(coupling() / area[:, None]), trainable=False)
    axial.term = axial.w * (axial.pre.a - axial.post.a)
    rates = {
        "m": (1.28 / dm.exprel(-(v + 47) / 4), 1.4 / dm.exprel((v + 20) / 5)),
        "h": (0.128 * sp.exp(-(v + 43) / 18), 4 * dm.logistic((v + 20) / 5)),
        "n": (0.16 / dm.exprel(-(v + 45) / 5), 0.5 * sp.exp(-(v + 50) / 40)),
    }
    speed, steady = (3.3 * sp.exp((v + 35) / 20) + sp.exp(-(v + 35) / 20)) / 4000, dm.logistic((v + 35) / 10)
    rates["p"] = speed * steady, speed * (1 - steady)
    m, h, n, p = gates = [v.state(name) for name in rates]
    for gate, (opening, closing) in zip(gates, rates.values(), strict=True):
        gate.dynamics = opening * (1 - gate) - closing * gate
        gate.start = (opening / (opening + closing)).subs(v.a, REST)
    g_na, g_k, g_m, g_leak = (v.parameter(name, float(value)) for name, value in CONDUCTANCES.items())
    ionic = g_na * m**3 * h * (v - 50) + (g_k * n**4 + g_m * p) * (v + 90) + g_leak * (v - REST)
    electrode = v.parameter("electrode", 1e-3 * np.eye(size)[0] / area, trainable=False)
    v.dynamics, v.start = v.net + electrode * net.inputs("current", 1) - ionic, REST
    net.error = dm.unit(v, size - 1) ** 2
    return net, dm.Trials(times=TIMES, data={"current": CURRENT[None, :, None]})


def cell_by_jaxley():
    """The CPU time of a gradient, that gradient, and the voltage at the tip."""
    import jax
    import jaxley
    from jaxley import channels

    jax.config.update("jax_enable_x64", True)
    cell = jaxley.Cell(jaxley.Branch(jaxley.Compartment(), ncomp=PER_BRANCH), parents=PARENTS.tolist())
    for channel in (channels.Na, channels.K, channels.Km, channels.Leak):
        cell.insert(channel())
    settings = {"radius": RADII, "length": LENGTH, "axial_resistivity": RESISTIVITY, "v": REST}
    for name, value in (settings | {name: value / 1000 for name, value in CONDUCTANCES.items()}).items():
        cell.set(name, 1.0 * value)
    cell.init_states()
    cell.set("Km_p", channels.Km.p_gate(REST, 4000)[0].item())  # which init_states does not put at rest
    cell.branch(0).comp(0).stimulate(jax.numpy.asarray(CURRENT[:-1]), verbose=False)
    cell.branch(len(PARENTS) - 1).comp(PER_BRANCH - 1).record(verbose=False)
    for name in CONDUCTANCES:
        cell.branch("all").comp("all").make_trainable(name, verbose=False)

    def loss(params):
        tip = jaxley.integrate(cell, params=params, delta_t=CABLE_DT)[0]
        return (tip**2).mean(), tip

    gradient, params = jax.jit(jax.grad(loss, has_aux=True)), cell.get_parameters()
    seconds, (slopes, tip) = least_seconds(lambda: jax.block_until_ready(gradient(params)))
    return seconds, {name: np.asarray(x) / 1000 for each in slopes for name, x in each.items()}, np.asarray(tip)


def spike_times(voltage):
    before = np.flatnonzero((voltage[:-1] < 0) & (voltage[1:] >= 0))
    return TIMES[before] + CABLE_DT * voltage[before] / (voltage[before] - voltage[before + 1])


def cable_race(name):
    """dynamold takes the loosest tolerance that matches Jaxley's spike times, and then also its gradient."""
    net, trials = cell_by_dynamold()
    exact = net.compile("stiff", rtol=1e-8)
    params = exact.init(0)
    true_times = spike_times(exact.simulate(params, trials, record=["v"])["v"][0, :, -1])
    true_slopes = exact.loss_and_grad(params, trials)[1]

    def time_error(voltage):
        found = spike_times(voltage)
        return abs(found - true_times).max() if len(found) == len(true_times) else np.inf

    def gradient_error(slopes):
        """Relative, and by the logarithms of the conductances."""
        found, true = (np.array([own[name] * g for name, g in CONDUCTANCES.items()]) for own in (slopes, true_slopes))
        return np.linalg.norm(found - true) / np.linalg.norm(true)

    peer, their_slopes, their_tip = cell_by_jaxley()
    assert time_error(their_tip) < 2, f"The two models of {name} differ."
    theirs = {"seconds": peer, "spike_error_ms": time_error(their_tip), "gradient_error": gradient_error(their_slopes)}
    row = {"name": name, "compartments": len(RADII), "parameters": len(CONDUCTANCES) * len(RADII)}
    row |= {"simulated_ms": TIMES[-1], "spikes": len(true_times), "jaxley": theirs}
    for rtol in (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6):
        model = net.compile("stiff", rtol=rtol)
        seconds, (_, slopes) = least_seconds(functools.partial(model.loss_and_grad, params, trials))
        tip = model.simulate(params, trials, record=["v"])["v"][0, :, -1]
        own = {"seconds": seconds, "spike_error_ms": time_error(tip), "gradient_error": gradient_error(slopes)}
        if own["spike_error_ms"] <= theirs["spike_error_ms"]:
            row.setdefault("equal_spike_times", own | {"rtol": rtol})
            if own["gradient_error"] <= theirs["gradient_error"]:
                return row | {"equal_gradient": own | {"rtol": rtol}}
    raise AssertionError(f"No tolerance solves {name} as accurately as Jaxley does.")


if __name__ == "__main__":
    pin_to_one_core()
    results = {peer: version(peer) for peer in ("brian2", "jaxley")} | {"rounds": ROUNDS}
    for kind, names, run in (("networks", WORKLOADS, race), ("cables", ["branched cell"], cable_race)):
        results[kind] = [run(name) for name in names if name in sys.argv[1:] or not sys.argv[1:]]
    print(json.dumps(results))
