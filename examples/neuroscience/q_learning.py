"""Q-learning of choices between two arms, with each subject's learning rate as a random effect.

Sixty simulated subjects each make 40 choices. Fitted alone, a subject's rate is noisy, and may be far off. As a
random effect, it borrows strength from the population.
"""

from pathlib import Path

import numpy as np

import dynamold as dm

SUBJECTS, CHOICES = 60, 40
TRUTH = {"mean": -1.0, "spread": 0.8, "sharpness": 4.0}  # the mean and the spread are those of the rate's logit


def declare(population=True):
    net = dm.Network("q learning", discrete=True)
    chosen, reward = net.inputs("chosen", 2), net.inputs("reward", 1)
    if population:
        prior = dm.Normal(net.parameter("mean", 0.0), net.parameter("spread", 1.0, scale="log"))
        rate = dm.logistic(net.parameter("logit", 0.0, by="subject", prior=prior))
    else:
        rate = net.parameter("rate", 0.5, by="subject", bounds=(0, 1))
    value = net.state("value", 0.5, size=2)
    value.dynamics = rate * chosen * (reward - value)
    net.observe("choice", dm.Categorical(logits=net.parameter("sharpness", 1.0, scale="log") * value))
    return net


def play(rates, rng):
    """One arm pays 80% of the time and the other 20%, and they swap after 20 choices."""
    values, history = np.full((SUBJECTS, 2), 0.5), []
    for step in range(CHOICES):
        choice = (TRUTH["sharpness"] * values + rng.gumbel(size=values.shape)).argmax(axis=1, keepdims=True)
        chosen, reward = choice == [0, 1], rng.random(choice.shape) < np.where(choice == step // 20, 0.8, 0.2)
        values = values + rates[:, None] * chosen * (reward - values)
        history.append((choice, chosen, reward))
    data = [np.stack(each, axis=1).astype(float) for each in zip(*history, strict=True)]
    return dm.Trials(
        dt=1, data=dict(zip(("choice", "chosen", "reward"), data, strict=True)), by={"subject": range(SUBJECTS)}
    )


rng = np.random.default_rng(0)
rates = 1 / (1 + np.exp(-rng.normal(TRUTH["mean"], TRUTH["spread"], SUBJECTS)))
net, trials = declare(), play(rates, rng)

if __name__ == "__main__":
    from matplotlib.figure import Figure

    fit, alone = (dm.train(each.compile(), trials) for each in (net, declare(population=False)))
    print(dm.analysis.uncertainty(fit))
    estimates = {"each alone": alone.params["rate"], "as a random effect": 1 / (1 + np.exp(-fit.params["logit"]))}

    figure = Figure(figsize=(7, 3.7), layout="constrained")
    for ax, (name, found) in zip(figure.subplots(1, 2, sharey=True), estimates.items(), strict=True):
        ax.axline((0, 0), (1, 1), color="0.7")
        ax.plot(rates, found, "o", markersize=4)
        ax.set(xlabel="true learning rate", title=f"{name}: RMS error {np.sqrt(np.mean((found - rates) ** 2)):.2f}")
    figure.supylabel("estimated learning rate", fontsize="medium")
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/q_learning.png", dpi=90)
    print("Saved out/q_learning.png")
