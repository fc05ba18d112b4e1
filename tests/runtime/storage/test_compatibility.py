"""The sweep folders and checkpoints of version 0.1 are still taken up."""

import copy
import json
import runpy
import shutil

import networks
import numpy as np
import pytest
from saved_files import FIXTURES

import dynamold as dm
from dynamold.runtime.sweeps.fingerprints import Fingerprints


def xor_network():
    """With the default weighting of version 0.1."""
    net = networks.xor_network()
    net.integrate = "time"
    return net


@pytest.fixture
def xor_model():
    return xor_network().compile("euler")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES)
    return runpy.run_path(str(FIXTURES / "make_version_0_1.py"))


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURES / "version_0_1", tmp_path / "old")


def test_a_sweep_folder_is_reused(script, old, xor_model, xor_trials):
    for model, compiling in ((xor_network(), {"solver": "euler"}), (xor_model, {})):
        result = script["sweep"](model, xor_trials, old / "sweep", **compiling)
        assert result.reused == len(result.table) == 3


def test_a_checkpoint_resumes(script, old, xor_model, xor_trials):
    settings, path = script["CHECKPOINT"] | {"epochs": 12}, old / "checkpoint.dynamold"
    seen = []
    fit = dm.train(xor_model, xor_trials, **settings, checkpoint=path, resume=True, callback=seen.append)
    assert seen[0].epochs >= 5
    np.testing.assert_allclose(fit.losses, dm.train(xor_model, xor_trials, **settings).losses, rtol=1e-8)


def test_a_checkpoint_of_the_old_default_says_to_name_euler(script, old, xor_trials):
    settings, path = script["CHECKPOINT"] | {"epochs": 6}, old / "checkpoint.dynamold"
    before = path.read_bytes()
    with pytest.raises(dm.DataError, match="Compile with solver='euler'"):
        dm.train(xor_network().compile(), xor_trials, **settings, checkpoint=path, resume=True)
    with pytest.raises(dm.DataError, match=r"Set net\.integrate = 'time'"):
        dm.train(networks.xor_network().compile("euler"), xor_trials, **settings, checkpoint=path, resume=True)
    assert path.read_bytes() == before
    fit = dm.train(dm.load(path).model, xor_trials, **settings, resume=path)
    assert (fit.model.solver, fit.epochs) == ("euler", 6)


def test_fingerprints_are_as_they_were(script, old):
    found = {name: Fingerprints()(value) for name, value in script["inputs"]().items()}
    assert found == json.loads((old / "fingerprints.json").read_text())


def test_a_class_that_moves_keeps_its_fingerprint(monkeypatch):
    before = Fingerprints()(dm.Cosine)
    monkeypatch.setattr(dm.Cosine, "__module__", dm.Network.__module__)
    assert Fingerprints()(dm.Cosine) == before


@pytest.mark.parametrize(
    ("value", "counts"), [(None, False), ({}, False), ([], False), ({"h": None}, False), (0, True), ({"s": [0]}, True)]
)
def test_a_later_field_counts_only_where_it_is_used(xor_model, value, counts):
    for place in (lambda net: net, lambda net: net["parts"][1], lambda net: net["equations"]["h"]):
        model = copy.deepcopy(xor_model)
        place(model._record)["later"] = value
        assert (Fingerprints()(model) != Fingerprints()(xor_model)) == counts


def test_trials_that_are_equilibrated_with_their_own_data_are_other_trials(xor_trials):
    assert Fingerprints()(xor_trials.replace(equilibrate={})) != Fingerprints()(xor_trials)


def test_a_later_field_that_is_unused_stops_no_reuse(script, old, xor_model, xor_trials):
    model = copy.deepcopy(xor_model)
    model._record["later"] = None
    assert script["sweep"](model, xor_trials, old / "sweep").reused == 3
    assert dm.train(model, xor_trials, **script["CHECKPOINT"], epochs=6, resume=old / "checkpoint.dynamold").epochs == 6
