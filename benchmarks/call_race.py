"""Times each way of calling a model beside what its users would write instead, and prints the figures as JSON."""

import functools
import json

import numpy as np
from timing import best_times, pin_to_one_core

pin_to_one_core()

import diffrax  # noqa: E402
import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import optax  # noqa: E402
import peers  # noqa: E402
import sympy as sp  # noqa: E402
import torch  # noqa: E402
import workloads  # noqa: E402

import dynamold as dm  # noqa: E402

REPEATS, ROUNDS = 100, 15
TIMES = np.linspace(0.5, 8, 16)
PREY = 2 + np.sin(TIMES)
RATES = {"birth": 1.0, "capture": 0.6, "death": 1.2}


def equation_rows():
    """Steps of gradient descent on the rates of a predator and its prey."""
    net = dm.Network("predation")
    birth, capture, death = (net.parameter(name, rate, scale="linear") for name, rate in RATES.items())
    prey, predator = net.state("prey", start=2.5), net.state("predator", start=1)
    prey.dynamics, predator.dynamics = (birth - capture * predator) * prey, (capture * prey - death) * predator
    net.error, net.integrate = dm.sum((prey.a - net.inputs("seen", 1).a) ** 2), "sum"
    model, trials = net.compile(atol=1e-6), dm.Trials(times=TIMES, t0=0, data={"seen": PREY})
    objective, layer = model.objective(trials), dm.as_jax(model)

    def by_diffrax(k):
        field = diffrax.ODETerm(lambda t, y, _: y * jnp.stack([k[0] - k[1] * y[1], k[1] * y[0] - k[2]]))
        path = diffrax.diffeqsolve(
            *(field, diffrax.Dopri5(), 0, TIMES[-1], None, jnp.array([2.5, 1])),
            saveat=diffrax.SaveAt(ts=TIMES),
            stepsize_controller=diffrax.PIDController(1e-6, 1e-6),
            adjoint=diffrax.ForwardMode(),
        )
        return jnp.sum((path.ys[:, 0] - PREY) ** 2)

    def by_layer(k):
        return jnp.sum((layer(dict(zip(RATES, k, strict=True)), trials)["prey"][0, :, 0] - PREY) ** 2)

    def by_dict(k):
        return np.array(list(model.loss_and_grad(dict(zip(RATES, k, strict=True)), trials)[1].values()))

    def in_python(slope):
        return lambda: functools.reduce(lambda k, _: k - 1e-4 * slope(k), range(REPEATS), objective.x0)

    def in_xla(slope):
        descend = jax.jit(lambda k: jax.lax.scan(lambda k, _: (k - 1e-4 * slope(k), None), k, length=REPEATS)[0])
        return lambda: np.asarray(descend(objective.x0))

    peer = "Diffrax in a jitted loop", in_xla(jax.jacfwd(by_diffrax))
    yield "`objective`", in_python(lambda k: objective.value_and_grad(k)[1]), *peer
    yield "`loss_and_grad`", in_python(by_dict), *peer
    yield "An equation in JAX", in_xla(jax.grad(by_layer)), *peer


def network_rows():
    """Steps of Adam on 32 tanh units, with a new batch in each."""
    problem = peers.Problem(workloads.rate(32, 16, 100))
    model, first, layer = problem.model, problem.starts[0], dm.as_jax(problem.model)
    batches = np.random.default_rng(0).normal(size=(REPEATS, 2, 16, 100, 4)).astype("f")
    adam, clock = optax.adam(workloads.RATE), dm.Trials(dt=problem.dt, samples=100)

    def plain(p, x, y):
        return peers.scan_loss(problem, workloads.NO_MEMORY, False, lambda f: f, p, x.swapaxes(0, 1), y.swapaxes(0, 1))

    def layered(p, x, y):
        return ((layer(p, clock, data={"x": x})["y"] - y) ** 2).sum(-1).mean() / 2

    def stepped(loss):
        @jax.jit
        def step(p, moments, x, y):
            change, moments = adam.update(jax.grad(loss)(p, x, y), moments)
            return optax.apply_updates(p, change), moments

        return lambda: np.asarray(
            functools.reduce(lambda s, b: step(*s, *b), batches, (first, adam.init(first)))[0]["v"]
        )

    def trained():
        feed = (dm.Trials(dt=problem.dt, data={"x": x, "y": y}) for x, y in batches)
        return dm.train(model, feed, dm.Adam(workloads.RATE), REPEATS, params=first, check_step=False).params["v"]

    peer = "A jitted step of plain JAX", stepped(plain)
    yield "A network in JAX", stepped(layered), *peer
    yield "Fresh trials in `train`", trained, *peer


def torch_rows():
    """Forward and backward passes of an Elman network of the same size."""
    theirs, x = torch.nn.RNN(4, 32, bias=False, batch_first=True), torch.randn(16, 100, 4)
    net = dm.Network("elman", discrete=True)
    h = net.units("h", 32, output=dm.identity, bias=False)
    net.connect("weight_ih_l0", net.inputs("x", 4), h)
    net.connect("weight_hh_l0", h, h)
    h.dynamics = sp.tanh(h.net) - h.a
    ours, clock = dm.as_torch(net.compile(dtype="float32"), theirs.state_dict()), dm.Trials(dt=1, samples=100)

    def passes(module, states):
        def run():
            for _ in range(REPEATS):
                module.zero_grad()
                states().square().mean().backward()
            return module.weight_hh_l0.grad.numpy()

        return run

    own = passes(ours, lambda: ours(clock, {"x": x})["h"][:, 1:])
    yield "A network in PyTorch", own, "`torch.nn.RNN`", passes(theirs, lambda: theirs(x)[0][:, :-1])


def main():
    rows = []
    for name, ours, peer, theirs in (*equation_rows(), *network_rows(), *torch_rows()):
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-3, atol=1e-4, err_msg=name)
        own, other = (1e6 * seconds / REPEATS for seconds in best_times([ours, theirs], ROUNDS))
        rows.append({"name": name, "peer": peer, "own": own, "other": other})
    print(json.dumps({"rows": rows}))


if __name__ == "__main__":
    main()
