"""Print the result and the CPU time of every fit in docs/real-data.md.

Give the folder that holds the data files. With --select-only, it instead repeats the choice of the tanks' settings,
which uses the training record alone.
"""

import argparse
import itertools
import runpy
import time
from pathlib import Path

import numpy as np

import dynamold as dm

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "real_data"
FILES = {
    "theophylline": "theoph.csv",
    "stat5": "measurements.tsv",
    "lynx_hare": "hudson-bay-lynx-hare.csv",
    "tanks": "dataBenchmark.csv",
}
FOLDS = 8
NETWORK_GRID = [
    {"noise": noise, "penalty": penalty}
    for noise, penalty in itertools.product((0, 0.1, 0.3, 1), (0, 1e-4, 1e-3, 1e-2))
]
GREY_BOX_GRID = [
    {"offsets": offsets, "losses": losses, "curved": curved}
    for offsets, losses, curved in ((0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0), (1, 1, 1))
]
SELECTION_SEEDS, TEST_SEEDS = range(100, 103), range(10)


class Example:
    """An example's model, trained on one thread with the example's own settings."""

    def __init__(self, name, by=None):
        self.file = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        self.read = self.file["read_trials"]
        net = self.file["declare"](by) if by else self.file["net"]
        self.model = net.compile(**{key: self.file[key] for key in ("solver", "dtype") if key in self.file})
        self.seconds = 0.0  # the CPU time of the last call of `train`

    def train(self, trials, params, seeds=None):
        def fits(epochs):
            options = {"params": params, "seeds": seeds, "progress": False, "threads": 1}
            return dm.train_many(self.model, trials, self.file.get("optimizer"), epochs, **options)

        if not self.seconds:
            fits(1)  # this builds the kernels, which is not timed
        began = time.process_time()
        found = fits(self.file.get("epochs"))
        self.seconds = time.process_time() - began
        return found

    def fits(self, trials, settings=({},), seeds=(0,)):
        """A fit for each of the settings and each seed, in that order."""
        params = [self.model.init(seed, trials) | setting for setting in settings for seed in seeds]
        return self.train(trials, params, list(seeds) * len(settings))

    def best(self, trials, setting):
        """The best fit from the example's random starts, and a sentence on how many reached it."""
        fits = self.fits(trials, [setting], range(self.file["starts"]))
        losses = {fit: self.model.loss(fit.params, trials, seed=0) for fit in fits if not fit.failure}
        best = min(losses, key=losses.get)
        reached = sum(loss < losses[best] + 0.05 for loss in losses.values())
        return (
            best,
            f"{reached} of {len(fits)} starts reach a loss of {losses[best]:.3f}, and {len(fits) - len(losses)} fail",
        )

    def levels(self, fits, trials):
        """Free runs without noise, `(fits, samples)`."""
        return np.array([self.model.simulate(fit.params, trials, noise=False)["level"][0, :, 0] for fit in fits])


def target(trials):
    """The name under which an example of the tanks reads the measured level."""
    (name,) = trials.data.keys() - {"pump"}
    return name


def rmse(levels, trials, samples=slice(None)):
    return np.sqrt(np.mean((levels - trials.data[target(trials)][0, :, 0])[..., samples] ** 2, axis=-1))


def folds(trials):
    """Stretches of samples, each with the trials in which its targets are hidden. The pump's voltage stays."""
    # The first few targets are never hidden, since the start is learned from them.
    for stretch in np.array_split(np.arange(trials.samples // 32, trials.samples), FOLDS):
        measured = trials.data[target(trials)].copy()
        measured[:, stretch] = np.nan
        yield stretch, trials.replace(data=trials.data | {target(trials): measured})


def held_out_rmse(example, trials, train):
    """The RMSE on hidden targets, pooled over the folds, for each fit that `train(trials)` returns."""
    squares = [rmse(example.levels(train(masked), trials), trials, stretch) ** 2 for stretch, masked in folds(trials)]
    return np.sqrt(np.mean(squares, axis=0))


def select(example, trials, grid, seeds=None):
    """The setting with the least held-out RMSE.

    With `seeds`, a setting's score is the median over them. Without, each fold begins from the best fit to all targets.
    """
    if seeds:
        scores = held_out_rmse(example, trials, lambda masked: example.fits(masked, grid, seeds))
        scores = np.median(scores.reshape(len(grid), len(seeds)), axis=1)
    else:
        params = [example.best(trials, setting)[0].params for setting in grid]
        scores = held_out_rmse(example, trials, lambda masked: example.train(masked, params))
    for setting, score in zip(grid, scores, strict=True):
        print(f"  held-out RMSE {score:.3f} with {setting}")
    print(f"  chosen: {grid[scores.argmin()]}")
    return grid[scores.argmin()]


def select_for_tanks(path):
    for name, grid, seeds in (
        ("tanks_grey_box", GREY_BOX_GRID, None),
        ("cascaded_tanks", NETWORK_GRID, SELECTION_SEEDS),
    ):
        example = Example(name)
        print(example.model.name.capitalize())
        select(example, example.read(path, "Est"), grid, seeds)


def print_intervals(title, example, path, rows):
    (fit,) = example.fits(example.read(path))
    print(f"{title}: {len(fit.losses)} iterations in {example.seconds:.3f} CPU seconds")
    found = dm.analysis.uncertainty(fit)
    for row in rows:
        low, high = found.interval(row)
        print(f"  {row} {np.ravel(fit.params[row.partition('[')[0]])[0]:#.4g} ({low:#.3g} to {high:#.3g})")


def theophylline(path):
    pooled = Example("theophylline")
    names, first = pooled.file["NAMES"], pooled.read(path).labels[0]
    print_intervals("Theophylline, pooled", pooled, path, names)
    print_intervals(
        "Theophylline, by subject", Example("theophylline", "subject"), path, [f"{n}[{first}]" for n in names]
    )


def stat5(path):
    example = Example("stat5")
    fit, summary = example.best(example.read(path), {})
    print(f"STAT5: {summary}, in {example.seconds:.1f} CPU seconds")
    print("  " + ", ".join(f"{name} {value:.5g}" for name, value in fit.params.items()))


def lynx_hare(path):
    print_intervals("Lynx and hare", Example("lynx_hare"), path, ("alpha", "beta", "gamma", "delta"))


def tanks(path, picture=None):
    network, grey_box = Example("cascaded_tanks"), Example("tanks_grey_box")

    def scored(title, example, fits):
        training, test = example.read(path, "Est"), example.read(path, "Val")
        levels = example.levels(fits, test)
        errors, trained = rmse(levels, test), np.median(rmse(example.levels(fits, training), training))
        spread = f" (medians; test {errors.min():.3f} to {errors.max():.3f})" * (len(fits) > 1)
        print(f"Tanks, {title}, in {example.seconds:.1f} CPU seconds")
        print(f"  training RMSE {trained:.3f}, test RMSE {np.median(errors):.3f}{spread}")
        return levels

    # An empty setting leaves the example's own, which is the one that the selection chose.
    for title, setting in (("plain network", NETWORK_GRID[0]), ("network with noise and a penalty", {})):
        fits = network.fits(network.read(path), [setting], TEST_SEEDS)
        learned = scored(f"{title}: {len(TEST_SEEDS)} seeds", network, fits)
    for title, setting in (("textbook grey box", GREY_BOX_GRID[0]), ("chosen grey box", {})):
        fit, summary = grey_box.best(grey_box.read(path), setting)
        physical = scored(f"{title}: {summary}", grey_box, [fit])
    if picture:
        draw(network.read(path, "Val"), learned, physical, picture)


def draw(test, network, grey_box, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5.5), layout="constrained")
    *axes, pump = figure.subplots(3, sharex=True, height_ratios=(2, 2, 1))
    panels = ((network, f"recurrent network, {len(network)} seeds", "#0072B2"), (grey_box, "grey box", "#D55E00"))
    for ax, (levels, label, colour) in zip(axes, panels, strict=True):
        lines = ax.plot(test.times, levels.T, color=colour, linewidth=1.2, alpha=len(levels) ** -0.5)
        (measured,) = ax.plot(test.times, test.data["measured"][0], color="black", linewidth=1)
        ax.legend([measured, lines[0]], ["measured", label], ncols=2, loc="upper right", frameon=False)
        ax.set(ylabel="level (V)", ylim=(1, 12.5))
    axes[0].set_title("Free runs on the test record")
    pump.plot(test.times, test.data["pump"][0], color="grey", linewidth=1)
    pump.set(xlabel="time (s)", ylabel="pump (V)")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help=f"holds {', '.join(FILES.values())}, at any depth")
    for name, file in FILES.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="FILE", help=f"the path of {file}")
    parser.add_argument("--select-only", action="store_true", help="choose the tanks' settings, and fit nothing else")
    parser.add_argument("--picture", metavar="PNG", help="draw the free runs on the tanks' test record")
    arguments = parser.parse_args()
    paths = {name: getattr(arguments, name) for name in FILES}
    for name, file in FILES.items() if arguments.folder else ():
        paths[name] = paths[name] or next(arguments.folder.rglob(file), None)
        if not paths[name]:
            print(f"There is no {file} in {arguments.folder}, so its fits are left out.")
    if not (paths["tanks"] if arguments.select_only else any(paths.values())):
        parser.error("there is no data file to fit; give its folder or its path")
    try:
        if arguments.select_only:
            select_for_tanks(paths["tanks"])
            return
        for fit in (theophylline, stat5, lynx_hare):
            if path := paths[fit.__name__]:
                fit(path)
        if paths["tanks"]:
            tanks(paths["tanks"], arguments.picture)
    except dm.DynamoldError as problem:
        parser.exit(1, f"{problem}\n")


if __name__ == "__main__":
    main()
