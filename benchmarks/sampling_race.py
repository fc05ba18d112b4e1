"""Samples the influenza posterior beside NumPyro over Diffrax. Prints the effective draws a CPU second as JSON."""

import json
import runpy
import time
from pathlib import Path

import arviz
import numpy as np
from timing import pin_to_one_core

import dynamold as dm

CHAINS, DRAWS, TUNE, ACCEPT, RTOL = 4, 1000, 1000, 0.9, 1e-6
NAMES = ("beta", "gamma", "scatter")
example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "real_data" / "influenza.py"))


def ours():
    model = example["net"].compile(rtol=RTOL)

    def sample():
        how = {"tune": TUNE, "target_accept": ACCEPT, "predictive": False, "progress": False}
        return dm.sample(model, example["trials"], DRAWS, CHAINS, **how).posterior

    sample()  # builds the kernels
    return sample


def with_numpyro():
    """Each chain, with its adaptation, is one call of a function that is compiled beforehand."""
    import diffrax
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions, infer

    numpyro.enable_x64()
    boys, cases, days = example["BOYS"], np.array(example["CASES"]), np.array(example["trials"].times)

    def velocity(_, y, rates):
        infections = rates[0] * y[0] * y[1] / boys
        return jnp.stack([-infections, infections - rates[1] * y[1]])

    def model():
        beta = numpyro.sample("beta", distributions.TruncatedNormal(2, 1, low=0))
        gamma = numpyro.sample("gamma", distributions.TruncatedNormal(0.4, 0.5, low=0))
        scatter = numpyro.sample("scatter", distributions.Exponential(5))
        path = diffrax.diffeqsolve(
            diffrax.ODETerm(velocity),
            diffrax.Tsit5(),
            0.0,
            days[-1],
            None,
            jnp.array([boys - 1.0, 1.0]),
            (beta, gamma),
            saveat=diffrax.SaveAt(ts=days),
            stepsize_controller=diffrax.PIDController(RTOL, RTOL),
            adjoint=diffrax.ForwardMode(),  # with two rates, nearly three times as fast as its adjoint
            max_steps=1024,
            throw=False,
        ).ys
        counts = distributions.NegativeBinomial2(path[:, 1], 1 / scatter, validate_args=False)
        numpyro.sample("cases", counts, obs=cases)

    def chain(key):
        nuts = infer.NUTS(
            model, target_accept_prob=ACCEPT, init_strategy=infer.init_to_median, forward_mode_differentiation=True
        )
        sampler = infer.MCMC(nuts, num_warmup=TUNE, num_samples=DRAWS, progress_bar=False)
        sampler.run(key)
        return sampler.get_samples()

    keys = jax.random.split(jax.random.PRNGKey(0), CHAINS)
    compiled = jax.jit(chain).lower(keys[0]).compile()

    def sample():
        chains = [compiled(key) for key in keys]
        return {name: np.stack([each[name] for each in chains]) for name in NAMES}

    return sample


def measured(sample):
    began = time.process_time()
    posterior = sample()
    seconds, draws = time.process_time() - began, np.array([posterior[name] for name in NAMES])
    effective = min(arviz.ess(each) for each in draws)
    return {"seconds": seconds, "effective": effective, "rate": effective / seconds}, draws.reshape(len(NAMES), -1)


def main():
    (own, draws), (peer, its_draws) = map(measured, (ours(), with_numpyro()))
    np.testing.assert_array_less(abs(its_draws.mean(1) - draws.mean(1)), 0.15 * draws.std(1))
    np.testing.assert_allclose(its_draws.std(1), draws.std(1), rtol=0.15)
    settings = {"chains": CHAINS, "draws": DRAWS, "tune": TUNE, "rtol": RTOL}
    return {"rows": {"dynamold": own, "NumPyro over Diffrax": peer}, "lead": own["rate"] / peer["rate"], **settings}


if __name__ == "__main__":
    pin_to_one_core()
    print(json.dumps(main()))
