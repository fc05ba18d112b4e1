"""Trainers for a workload. Each takes a number of epochs, and returns a function that gives the first seed's losses."""

import functools
import itertools
from types import SimpleNamespace

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from workloads import NO_MEMORY, RATE

import dynamold as dm

jax.config.update("jax_enable_x64", True)
torch.set_num_threads(1)


def _namespace(module, **own):
    shared = {name: getattr(module, name) for name in ("tanh", "exp", "expm1", "where", "vstack")}
    return SimpleNamespace(join=lambda parts: module.concatenate(parts, -1), **shared, **own)


JAX = _namespace(jnp, logistic=jax.nn.sigmoid, constant=jnp.asarray, split=lambda x, n: jnp.split(x, n, -1))
TORCH = _namespace(torch, logistic=torch.sigmoid, constant=torch.from_numpy, split=lambda x, n: x.chunk(n, -1))


class Problem:
    """A workload's model, first weights and arrays. Time is the arrays' first axis."""

    def __init__(self, work):
        self.work, self.model = work, work.net.compile(work.solver, dtype=work.dtype)
        self.starts = [self.model.init(seed) for seed in range(work.seeds)]
        self.x, self.y = (np.array(work.trials.data[name].swapaxes(0, 1), work.dtype, order="C") for name in "xy")
        units = sum(self.model.variables.get(name, 0) for name in "hy")
        self.rest = np.zeros((work.trials.count, units), work.dtype)
        self.dt = float(work.trials.times[1])


def ours(problem, epochs):
    how = {"optimizer": dm.Adam(RATE), "epochs": epochs, "params": problem.starts, "progress": False, "threads": 1}
    return lambda: dm.train_many(problem.model, problem.work.trials, check_step=False, **how)[0].losses


def _drive(p, x):
    return x @ p["u"].T + p["h.bias"]


def scan_loss(problem, memory, inside, wrap, p, x, y):
    """With `inside`, the input and the error are part of each step. Otherwise they are taken for all steps at once."""
    work = problem.work
    p = memory.prepare(JAX, work.prepare(JAX, p))

    def step(state, now):
        a, kept = state
        f = work.output(JAX, a)
        drive, kept = memory.step(JAX, p, kept, f, _drive(p, now[0]) if inside else now)
        d = work.velocity(JAX, p, a, f, drive)
        return (a + problem.dt * d, kept), work.error(JAX, p, a, f, d, now[1]).sum() if inside else (a, f, d)

    start = problem.rest + p.get("start", 0), memory.start
    seen = jax.lax.scan(wrap(step), start, (x, y) if inside else _drive(p, x))[1]
    return seen.mean() / len(problem.rest) if inside else work.error(JAX, p, *seen, y).mean()


def _diffrax_loss(problem, p, x, y):
    """Time is counted in samples, so that it indexes the input exactly."""
    work, last = problem.work, len(x) - 1
    p = work.prepare(JAX, p)
    drive = _drive(p, x)
    term = diffrax.ODETerm(
        lambda k, a, _: problem.dt * work.velocity(JAX, p, a, work.output(JAX, a), drive[k.astype(int)])
    )
    a = diffrax.diffeqsolve(
        term,
        diffrax.Euler(),
        *jnp.array([0, last, 1], work.dtype),
        problem.rest + p.get("start", 0),
        saveat=diffrax.SaveAt(t0=True, steps=True),
        max_steps=last,
        adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=last),
    ).ys
    f = work.output(JAX, a)
    return work.error(JAX, p, a, f, work.velocity(JAX, p, a, f, drive), y).mean()


def _jitted(problem, loss, epochs):
    """The whole loop, optimiser included, is one compiled call."""
    adam = optax.adam(RATE)

    def train(p, x, y):
        def epoch(carried, _):
            value, gradient = jax.value_and_grad(loss)(carried[0], x, y)
            updates, state = adam.update(gradient, carried[1])
            return (optax.apply_updates(carried[0], updates), state), value

        return jax.lax.scan(epoch, (p, adam.init(p)), length=epochs)[1]

    many = len(problem.starts) > 1
    p = jax.tree.map(lambda *arrays: jnp.stack(arrays) if many else jnp.asarray(arrays[0]), *problem.starts)
    compiled = jax.jit(jax.vmap(train, (0, None, None)) if many else train)
    x, y = jnp.asarray(problem.x), jnp.asarray(problem.y)
    return lambda: np.asarray(compiled(p, x, y)).reshape(-1, epochs)[0]


def _with_torch(problem, memory, epochs):
    """Eager, with the input and the error taken for all steps at once, and seeds under vmap."""
    work, many = problem.work, len(problem.starts) > 1
    x, y, rest = map(torch.from_numpy, (problem.x, problem.y, problem.rest))

    def loss(p):
        p = memory.prepare(TORCH, work.prepare(TORCH, p))
        a, kept, seen = rest + p.get("start", 0), torch.from_numpy(memory.start), []
        for drive in _drive(p, x).unbind():
            f = work.output(TORCH, a)
            drive, kept = memory.step(TORCH, p, kept, f, drive)
            seen.append((a, f, work.velocity(TORCH, p, a, f, drive)))
            a = torch.add(a, seen[-1][2], alpha=problem.dt)
        return work.error(TORCH, p, *map(torch.stack, zip(*seen, strict=True)), y).mean()

    def train():
        stacked = {name: np.stack([start[name] for start in problem.starts]) for name in problem.starts[0]}
        p = {name: torch.tensor(values if many else values[0], requires_grad=True) for name, values in stacked.items()}
        adam, losses = torch.optim.Adam(p.values(), RATE, fused=True), []
        for _ in range(epochs):
            adam.zero_grad()
            values = torch.vmap(loss)(p) if many else loss(p)[None]
            values.sum().backward()
            adam.step()
            losses.append(values[0].item())
        return np.array(losses)

    return train


def entrants(problem, with_diffrax):
    """Pairs of a library and one way of using it. Diffrax is left out where the state is more than activations."""
    work = problem.work
    wraps = [lambda step: step] + [jax.checkpoint] * work.recomputes
    ways = itertools.product(work.memories, (False, True), wraps)
    losses = [("JAX", functools.partial(scan_loss, problem, *way)) for way in ways]
    if with_diffrax and work.memories[0] is NO_MEMORY:
        losses.append(("Diffrax", functools.partial(_diffrax_loss, problem)))
    return [
        ("dynamold", functools.partial(ours, problem)),
        *((library, functools.partial(_jitted, problem, loss)) for library, loss in losses),
        *(("PyTorch", functools.partial(_with_torch, problem, memory)) for memory in work.memories),
    ]
