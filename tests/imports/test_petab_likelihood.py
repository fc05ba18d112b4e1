"""What a PEtab problem computes, against closed forms and SciPy's densities."""

import numpy as np
import pandas as pd
import pytest
from petab_text import write
from sbml_text import compartment, event, initial, parameter, rate, reaction, sbml, species, variable
from scipy import stats

import dynamold as dm

FIRST = {
    "parameter": """
        parameterId | parameterName | parameterScale | lowerBound | upperBound | nominalValue | estimate
        back | =1+1 | log10 | 0.01 | 10 | 0.4 | 1
        k_fast | | log | 0.01 | 10 | 2 | 1
        added | | lin | 0 | 10 | 3 | 1
        gel1 | | log10 | 0.01 | 10 | 1.5 | 1
        gel2 | | log10 | 0.01 | 10 | 2.5 | 1
        sd | | log10 | 0.01 | 10 | 0.3 | 1
        floor | | lin | | | 0.05 | 0
    """,
    "condition": """
        conditionId | conditionName | k | A | B | offset
        plain | untreated | NaN | | | 0
        slow | | 0.1 | 2 | | 0.25
        fast | | k_fast | | added | floor
    """,
    "observable": """
        observableId | observableFormula | noiseFormula | observableTransformation | noiseDistribution
        blot | observableParameter1_blot * A + observableParameter2_blot + offset | noiseParameter1_blot | |
        decades | B | sd | log10 | normal
        logged | A + B | 0.2 | log |
        robust | A / B | floor + noiseParameter1_robust * A | lin | laplace
        both | B * (1 + time / (1 + time)) | sd | log10 | laplace
    """,
    "measurement": """
        observableId|preequilibrationConditionId|simulationConditionId|time|measurement|observableParameters|\
        noiseParameters
        blot | | plain | 2 | 1.1 | gel1;0 | 0.1
        blot | | plain | 2 | 1.9 | gel2;-0.5 | sd
        blot | | plain | 0 | 1.2 | 1.25;floor | 0.2
        decades | | plain | 2 | 0.9 | |
        blot | | fast | 0.5 | 1.0 | 0.75;0 | sd
        both | | fast | 1 | 4.4 | |
        robust | slow | fast | 0 | 0.6 | | 0.1
        robust | slow | fast | 1 | 0.3 | | sd
        logged | slow | fast | inf | 4.9 | |
        decades | slow | fast | inf | 4.0 | |
        decades | slow | fast | inf | 4.3 | |
        blot | fast | plain | 0.7 | 1.4 | gel1;0 | sd
        both | fast | slow | 0.7 | 3.5 | |
    """,
}


def converted(a, b, k, back, t):
    rest = (a + b) * back / (k + back)
    a_now = rest + (a - rest) * np.exp(-(k + back) * t)
    return a_now, a + b - a_now


def expected(p):
    """Each measurement's simulation and log-density."""
    back, fast, sd, floor, ten = p["back"], p["k_fast"], p["sd"], p["floor"], np.log(10)

    def normal(y, m, s):
        return y, stats.norm.logpdf(m, y, s)

    def lognormal(y, m, s):
        return y, stats.lognorm.logpdf(m, s, scale=y)

    def robust(state, m, share):
        return state[0] / state[1], stats.laplace.logpdf(m, state[0] / state[1], floor + share * state[0])

    def both(state, t, m):
        return (y := state[1] * (1 + t / (1 + t))), stats.loglaplace.logpdf(m, 1 / (sd * ten), scale=y)

    plain = converted(1, 0.5, 0.7, back, 2)
    slow_rest, fast_rest = converted(2, 0.5, 0.1, back, np.inf), converted(1, p["added"], fast, back, np.inf)
    treated = [converted(slow_rest[0], p["added"], fast, back, t) for t in (0, 1, np.inf)]
    return np.array([
        normal(p["gel1"] * plain[0], 1.1, 0.1),
        normal(p["gel2"] * plain[0] - 0.5, 1.9, sd),
        normal(1.25 + floor, 1.2, 0.2),
        lognormal(plain[1], 0.9, sd * ten),
        normal(0.75 * converted(1, p["added"], fast, back, 0.5)[0] + floor, 1.0, sd),
        both(converted(1, p["added"], fast, back, 1), 1, 4.4),
        robust(treated[0], 0.6, 0.1),
        robust(treated[1], 0.3, sd),
        lognormal(sum(treated[2]), 4.9, 0.2),
        lognormal(treated[2][1], 4.0, sd * ten),
        lognormal(treated[2][1], 4.3, sd * ten),
        normal(p["gel1"] * converted(*fast_rest, 0.7, back, 0.7)[0], 1.4, sd),
        both(converted(2, fast_rest[1], 0.1, back, 0.7), 0.7, 3.5),
    ]).T  # fmt: skip


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    problem = dm.read_petab(write(tmp_path_factory.mktemp("first"), **FIRST))
    return problem, problem.network.compile(rtol=1e-9)


def test_the_loss_and_its_gradient_are_those_of_the_closed_form(first):
    problem, model = first
    loss, gradient = model.loss_and_grad(problem.params, problem.trials)
    assert loss == pytest.approx(-expected(problem.params)[1].sum(), 1e-7)
    assert list(gradient) == ["back", "k_fast", "added", "gel1", "gel2", "sd"]
    for name, slope in gradient.items():
        up, down = (expected(problem.params | {name: problem.params[name] + h})[1].sum() for h in (1e-6, -1e-6))
        assert slope == pytest.approx((down - up) / 2e-6, 1e-5), name


def test_each_pair_of_conditions_is_a_trial_and_the_shortest_comes_first(first):
    assert first[0].trials.labels == ("plain after fast", "slow", "fast", "plain", "fast after slow")
    assert repr(first[0]) == "<PEtab problem 'model': 13 measurement(s) in 5 trial(s), 6 parameter(s) to estimate>"


def test_the_simulation_table_keeps_the_rows_of_the_measurements(first, tmp_path):
    problem, model = first
    problem.write_simulations(model.simulate(problem.params, problem.trials), tmp_path / "simulations.tsv")
    table = pd.read_csv(tmp_path / "simulations.tsv", sep="\t")
    write(tmp_path, **FIRST)
    measured = pd.read_csv(tmp_path / "measurements.tsv", sep="\t")
    np.testing.assert_allclose(table.pop("simulation"), expected(problem.params)[0], 1e-7)
    pd.testing.assert_frame_equal(table, measured.drop(columns="measurement"))
    for run in (model.simulate(problem.params, problem.trials[:2]), problem.params):
        with pytest.raises(dm.DataError, match=r"Pass model.simulate\(params, problem.trials\)"):
            problem.write_simulations(run, tmp_path / "simulations.tsv")


def test_estimates_are_written_as_a_parameter_table_that_reads_back(first, tmp_path):
    path, estimates = write(tmp_path, **FIRST), first[0].params | {"back": 1 / 3, "sd": np.float32(0.1)}
    first[0].write_estimates(estimates, tmp_path / "parameters.tsv")
    assert dm.read_petab(path).params == estimates
    table = pd.read_csv(tmp_path / "parameters.tsv", sep="\t", index_col="parameterId")
    assert table.loc["back"].tolist() == ["'=1+1", "log10", 0.01, 10, pytest.approx(1 / 3), 1]
    with pytest.raises(dm.DataError, match="one number for 'k_fast'"):
        first[0].write_estimates({"back": 1}, tmp_path / "parameters.tsv")


def test_periods_change_the_state_and_the_constants_before_the_models_events(tmp_path):
    model = sbml(
        compartment("cell", 2, constant=False),
        species("S", "cell", concentration=4),
        species("N", "cell", amount=6, substance=True),
        *(variable("x", 0), parameter("speed", 1), parameter("gain", 1), parameter("twice"), variable("mark", 0)),
        *(initial("twice", "2 * speed"), rate("x", "speed * gain")),
        reaction("decay", {"S": 1}, {}, "cell * k * S", local={"k": 99}),
        event("look", "time >= 3", {"mark": "x"}, from_trigger=False),
    )
    names = ["S", "N", "x", "twice", "mark", "cell"]
    times = {"late": [1, 2, 3, 4], "early": [0, 1]}
    path = write(
        tmp_path,
        2,
        model,
        mapping="petabEntityId | modelEntityId\nrate | decay.k\nbegin |",
        parameter="parameterId | lowerBound | upperBound | nominalValue | estimate\nrate | 0 | 1 | 0.5 | true",
        condition="""
            conditionId | targetId | targetValue
            begin | speed | 4 * rate
            dilute | cell | 2 * cell
            dilute | speed | speed + 1
            dose | S | S + 1
            dose | x | 10 * speed
            dose | gain | 0.5
        """,
        experiment="""
            experimentId | time | conditionId
            late | 3 | dose
            late | 1 | begin
            late | 1.5 | dilute
            late | 100 | dose
            early | -1 |
            early | 0 | dose
            early | 0 | dilute
        """,
        observable="observableId | observableFormula | noiseFormula\n" + "\n".join(f"y{x}|{x}|1 + y{x}" for x in names),
        measurement="observableId | experimentId | time | measurement\n"
        + "\n".join(f"y{x}|{e}|{t}|1" for e in times for t in times[e] for x in names),
    )
    problem = dm.read_petab(path)
    assert list(problem.params) == ["rate"]
    problem.write_simulations(problem.network.compile().simulate(problem.params, problem.trials), tmp_path / "out.tsv")
    fall = np.exp(-0.5)
    wanted = [
        [4, 6, 0, 4, 0, 2],
        [4 * fall, 6, 2.5, 4, 0, 4],
        [4 * fall**2 + 1, 6, 30, 4, 30, 4],
        [(4 * fall**2 + 1) * fall, 6, 31.5, 4, 30, 4],
        [4 * fall + 1, 6, 10, 2, 0, 4],
        [(4 * fall + 1) * fall, 6, 11, 2, 0, 4],
    ]
    found = pd.read_csv(tmp_path / "out.tsv", sep="\t")["simulation"]
    np.testing.assert_allclose(found.to_numpy().reshape(-1, len(names)), wanted, 1e-5)


@pytest.mark.soak
def test_version_1_recomputes_parameters_after_equilibration_but_keeps_species(tmp_path):
    model = sbml(
        compartment("cell"),
        species("E", "cell", boundary=True, constant=True),
        *(parameter("u", 1), parameter("twice"), variable("x", 0)),
        *(initial("twice", "2 * u"), initial("E", "3 * u"), rate("x", "twice + E - x")),
    )
    path = write(
        tmp_path,
        model=model,
        parameter="parameterId | parameterScale | nominalValue | estimate",
        condition="conditionId | u\nlow | 1\nhigh | 2",
        observable="observableId | observableFormula | noiseFormula\nseen | x | 1",
        measurement="observableId|preequilibrationConditionId|simulationConditionId|time|measurement\nseen|low|high|inf|1",
    )
    problem = dm.read_petab(path)
    np.testing.assert_allclose(
        problem.network.compile().simulate({"cell": 1}, problem.trials)["seen"][0], [[5], [7]], 1e-5
    )


@pytest.mark.soak
def test_only_some_experiments_are_equilibrated_where_no_condition_sets_anything(tmp_path):
    path = write(
        tmp_path,
        2,
        condition="conditionId | targetId | targetValue",
        experiment="experimentId | time | conditionId\nrested | -inf |",
        measurement="observableId | experimentId | time | measurement\nseen | rested | 0 | 1\nseen | | 0 | 1",
    )
    problem = dm.read_petab(path)
    run = problem.network.compile().simulate(problem.params, problem.trials)
    np.testing.assert_allclose(run["seen"].ravel(), [1.5 * 0.4 / 1.1, 1], 1e-5)


@pytest.mark.soak
def test_each_of_many_overrides_reaches_its_own_measurement(tmp_path):
    gels = np.random.default_rng(0).permutation(150)
    path = write(
        tmp_path,
        parameter="parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate\n"
        + "\n".join(f"gel{n}|lin|0|200|{n}|1" for n in range(150)),
        observable="observableId | observableFormula | noiseFormula\nseen | observableParameter1_seen * A | 1",
        measurement="observableId | simulationConditionId | time | measurement | observableParameters\n"
        + "\n".join(f"seen|slow|0|0|gel{n}" for n in gels),
    )
    problem = dm.read_petab(path)
    _, gradient = problem.network.compile().loss_and_grad(problem.params, problem.trials)
    np.testing.assert_allclose(list(gradient.values()), np.arange(150), 1e-12)
