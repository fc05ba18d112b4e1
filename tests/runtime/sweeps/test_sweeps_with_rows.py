"""Sweeps of a network with rows, ties, a sparse mask and states on connections, and of some of its parameters."""

import cohort
import numpy as np
import pytest
from networks import assert_same_bits, xor_network

import dynamold as dm


def test_each_choice_of_parameters_is_a_run_of_its_own(tmp_path):
    choices = [None, ["first"], ["far", "drive"]]
    settings = {"epochs": 3, "seeds": [0, 4], "vary": {"only": choices}, "batch": 2, "out": tmp_path}
    result = dm.sweep(cohort.network(), cohort.trials(), solver="euler", **settings)
    for row, (only, seed) in enumerate((only, seed) for only in choices for seed in (0, 4)):
        alone = dm.train(cohort.model(), cohort.trials(), epochs=3, seed=seed, batch=2, only=only)
        assert_same_bits(result.fit(row).params, alone.params)
    assert result.fit(0).labels == {"subject": ("bo", "ann")}
    assert dm.sweep(cohort.network(), cohort.trials(), solver="euler", **settings).reused == 6


def test_given_rows_keep_their_labels_and_one_row_serves_all():
    fit, part = cohort.fit(), cohort.trials()[[1]].replace(by={"subject": ["ann"], "day": [0]})
    given = {"drive": fit.params["drive"], "first": [1, 2, 3]}
    found = dm.sweep(fit.model, part, dm.Adam(0.01), epochs=1, params=given, fixed=iter(given), seeds=[0, 1]).fit(1)
    assert found.labels == fit.labels
    np.testing.assert_array_equal(found.params["drive"], fit.params["drive"])
    np.testing.assert_array_equal(found.params["first"], [[1, 2, 3]] * 5)


def test_trials_that_differ_only_in_their_rows_are_different_runs():
    twins = cohort.trials()[[0]]._arguments() | {"count": 2, "by": {"subject": [0], "day": [0]}}
    parts = list(dm.Trials(**twins))
    assert (
        dm.sweep(cohort.model(), parts[0], dm.Adam(0.01), epochs=1, vary={"trials": parts}).table["loss"].nunique() == 2
    )


def test_a_parameter_hides_the_setting_of_its_name(xor_trials):
    net = xor_network()
    net.error *= net.parameter("fixed", 1.0)
    fit = dm.sweep(
        net, xor_trials, dm.Adam(0.01), epochs=1, vary={"fixed": [2.0], "train.fixed": ["fixed"]}, solver="euler"
    ).fit(0)
    assert fit.params["fixed"] == 2


def test_a_mistaken_name_is_refused_before_anything_runs():
    with pytest.raises(dm.DataError, match=r"^only= names 'frist'"):
        dm.sweep(cohort.model(), cohort.trials(), dm.Adam(0.01), only=["frist"])
