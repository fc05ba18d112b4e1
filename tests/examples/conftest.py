"""What the tests of the examples share."""

import runpy
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest
from project import example_path

import dynamold as dm


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """Runs an example's main, and gives its names with the first fit that it made."""

    def run(name):
        fits, train = [], dm.train
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(dm, "train", lambda *args, **settings: fits.append(train(*args, **settings)) or fits[-1])
        names = runpy.run_path(str(example_path(name)), run_name="__main__")
        assert plt.imread(f"out/{name}.png").std() > 0
        fit = fits[0]
        return SimpleNamespace(**names, fit=fit, simulate=lambda trials: fit.model.simulate(fit.params, trials, seed=0))

    yield run
    plt.close("all")
