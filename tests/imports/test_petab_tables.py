"""How a PEtab problem's files are read, and how faults in them are reported."""

import time

import numpy as np
import pytest
import sympy as sp
from petab.v1.math import sympify_petab
from petab_text import PLAIN, write
from sbml_text import parameter, rule, sbml, variable
from scipy import stats

import dynamold as dm
from dynamold.dsl.records import to_record
from dynamold.dsl.symbols import Named, ParameterSymbol
from dynamold.imports.petab import limits
from dynamold.runtime.storage.archive import same

PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
OBSERVABLES = "observableId|observableFormula|noiseFormula"
MEASUREMENTS = "observableId|simulationConditionId|time|measurement"
STARTS = f"{PARAMETERS}|initializationPriorType|initializationPriorParameters"
PRIORS = {
    1: "parameterId|lowerBound|upperBound|estimate|parameterScale|objectivePriorType|objectivePriorParameters",
    2: "parameterId|lowerBound|upperBound|estimate|parameterScale|priorDistribution|priorParameters",
}


@pytest.fixture
def read(tmp_path):
    return lambda *given, priors=True, **tables: dm.read_petab(write(tmp_path, *given, **tables), priors)


def observed(formula):
    return {"observable": f"{OBSERVABLES}\nseen|{formula}|1"}


@pytest.mark.parametrize(
    "formula",
    [
        "k - back - 1 / k / back * 3 + -k^2 + 2^-back^2 + (k - (back - k))",
        "log(k, back) + log(k) + ln(back) + log2(k) + log10(back) + sqrt(k) + pow(k, back) + exp(+k)",
        "sign(back - k) + 2 * sign(k) + abs(-k) + min(k, back) * max(k, 1e-1)",
        "piecewise(1, k > 1 || back >= 1, 2, k < 1 && !(back <= 0.1), 3) + piecewise(4, k == back, 8, k != 1, 16)",
        "sin(k) + cot(k) + sech(back) + arccsc(1 / k) + arctanh(back) + arcsinh(k) + arccot(k) + true",
    ],
)
def test_a_formula_means_what_it_does_to_the_petab_library(read, formula):
    values = {"k": 0.7, "back": 0.4}
    mean = (
        read(condition="conditionId\nslow\nfast", **observed(formula)).network._observations["seen"]._distribution.mean
    )
    found = mean.replace(Named, lambda _, inner: inner).xreplace(
        {ParameterSymbol(k): sp.Float(x) for k, x in values.items()}
    )
    wanted = sympify_petab(formula).subs({sp.Symbol(k, real=True): x for k, x in values.items()})
    assert float(found) == pytest.approx(float(wanted), 1e-12)


@pytest.mark.parametrize(
    ("row", "init", "scale", "nominal"),
    [
        ("log10|0.01|100|3|1| |", dm.LogUniform(0.01, 100), "log", 3),
        ("log|0.01|100| |1|parameterScaleUniform|", dm.LogUniform(0.01, 100), "log", 1),
        ("lin|-1|3| |1| |", dm.Uniform(-1, 3), "linear", 1),
        ("lin|0|inf|3|1| |", 3, "linear", 3),
        ("log10|0.01|100|3|1|uniform|1;2", dm.Uniform(1, 2), "log", 3),
        ("log10|0.01|100|3|1|parameterScaleUniform|-1;1", dm.LogUniform(0.1, 10), "log", 3),
        ("log10|0.01|100|3|1|parameterScaleNormal|1;2", dm.LogNormal(np.log(10), np.log(100)), "log", 3),
        ("lin|0|100|3|1|parameterScaleLaplace|1;2", dm.Laplace(1, 2), "linear", 3),
        ("log10|0.01|100|3|1|logNormal|1;2", dm.LogNormal(1, 2), "log", 3),
    ],
)
def test_the_parameter_table_gives_the_scale_and_the_starts(read, row, init, scale, nominal):
    problem = read(parameter=f"{STARTS}\nback|{row}")
    found = problem.network._parameters["back"]
    assert (found.scale, found.trainable, problem.params["back"]) == (scale, True, pytest.approx(nominal))
    assert found.bounds == tuple(map(float, row.split("|")[1:3]))
    if isinstance(init, int):
        assert found.init == init
    else:
        assert (type(found.init), vars(found.init)) == (type(init), pytest.approx(vars(init)))


def test_version_2_trains_a_positive_parameter_in_its_logarithm_and_fixes_the_rest(read):
    parameters = read(2).network._parameters
    assert (parameters["back"].scale, parameters["back"].init) == ("log", dm.LogUniform(0.01, 10))
    assert [name for name, each in parameters.items() if each.trainable] == ["back"]


def described(prior):
    return prior and (type(prior), pytest.approx(vars(prior)))


@pytest.mark.parametrize(
    ("version", "cells", "prior"),
    [
        (1, "log10|uniform|1;2", dm.Uniform(1, 2)),
        (1, "log10|normal|1;2", dm.Normal(1, 2)),
        (1, "log|laplace|1;2", dm.Laplace(1, 2)),
        (1, "log10|logNormal|1;2", dm.LogNormal(1, 2)),
        (1, "lin|logLaplace|1;2", dm.LogLaplace(1, 2)),
        (1, "lin|parameterScaleNormal|1;2", dm.Normal(1, 2)),
        (1, "log|parameterScaleLaplace|1;2", dm.LogLaplace(1, 2)),
        (1, "log10|parameterScaleNormal|1;2", dm.LogNormal(np.log(10), np.log(100))),
        (1, "log10|parameterScaleUniform|-2;2", None),
        (1, "log10| |", None),
        (2, "lin|uniform|", dm.Uniform(0.01, 100)),
        (2, "lin|log-uniform|1;2", dm.LogUniform(1, 2)),
        (2, "lin|log-laplace|1;2", dm.LogLaplace(1, 2)),
        (2, "lin|cauchy|1;2", dm.Cauchy(1, 2)),
        (2, "lin|chisquare|3", dm.Gamma(1.5, 0.5)),
        (2, "lin|exponential|4", dm.Gamma(1, 0.25)),
        (2, "lin|gamma|3;4", dm.Gamma(3, 0.25)),
        (2, "lin|rayleigh|3", dm.Rayleigh(3)),
    ],
)
def test_each_prior_is_a_density_over_linear_units_and_is_left_out_only_on_request(read, version, cells, prior):
    table = f"{PRIORS[version]}\nback|0.01|100|1|{cells}"
    found = read(version, parameter=table).network._parameters["back"]
    assert described(found.prior) == (prior and (type(prior), vars(prior))) and found.bounds == (0.01, 100)
    assert read(version, parameter=table, priors=False).network._parameters["back"].prior is None


def test_a_prior_that_is_flat_on_the_scale_only_narrows_the_bounds(read):
    problem = read(parameter=f"{PRIORS[1]}\nback|0.01|100|1|log10|parameterScaleUniform|0;3")
    found = problem.network._parameters["back"]
    assert (found.prior, found.bounds, found.init) == (None, (1, 100), dm.LogUniform(1, 100))


@pytest.mark.parametrize(
    ("cells", "logs"),
    [
        ("log10|", True),
        *(pytest.param(own, False, marks=pytest.mark.soak) for own in ("lin|", "log10|uniform|0.01;100")),
    ],
)
def test_draws_are_flat_on_the_parameters_scale_unless_a_prior_says_otherwise(read, cells, logs):
    pytest.importorskip("nutpie")
    tables = {"observable": "observableId|observableFormula|noiseFormula\nseen|k * back|1e6"}
    problem = read(parameter=f"{PRIORS[1]}\nback|0.01|100|1|{cells}", model=sbml(parameter("k", 1)), **tables)
    drawn = dm.sample(problem.network.compile(), problem.trials, predictive=False).posterior["back"].values
    exact = stats.loguniform(0.01, 100) if logs else stats.uniform(0.01, 99.99)
    assert stats.kstest(drawn[:, ::10].ravel(), exact.cdf).pvalue > 0.001


def test_beside_a_prior_version_2_gives_the_other_parameters_uniform_ones(read):
    rows = "back|0|9|true|lin|normal|1;2\nfirst|0|2|true|lin| |\nheld|1|1|true|lin|normal|1;2"
    found = read(2, parameter=f"{PRIORS[2]}\n{rows}").network._parameters
    assert [found[name].prior for name in ("back", "first", "held")] == [dm.Normal(1, 2), dm.Uniform(0, 2), None]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("beta|1;2", "Use 'uniform', 'normal'"),
        ("exponential|1;2", "exponential takes 1"),
        ("gamma|1;0", "the scale 0"),
        ("normal|1;0", "no spread"),
        ("uniform|10;20", "no mass"),
    ],
)
def test_a_faulty_prior_is_refused_with_its_line(read, cells, message):
    with pytest.raises(dm.DataError, match=f"line 2: .*{message}"):
        read(2, parameter=f"{PRIORS[2]}\nback|0|9|true|lin|{cells}")


def test_numbers_in_conditions_and_overrides_are_data_so_the_network_does_not_grow_with_them(read):
    def problem(count):
        return read(
            condition="conditionId|k|A\n" + "\n".join(f"c{n}|{n}|{n + 1}" for n in range(count)),
            observable=f"{OBSERVABLES}\nseen|observableParameter1_seen * A|noiseParameter1_seen",
            measurement=f"{MEASUREMENTS}|observableParameters|noiseParameters\n"
            + "\n".join(f"seen|c{n}|{1 + n % 2}|1|{n}|{n + 1}" for n in range(count)),
        )

    few, many = problem(2), problem(200)
    assert same(to_record(few.network), to_record(many.network))
    np.testing.assert_array_equal(many.trials.data["k"][:, 0, 0], [*range(0, 200, 2), *range(1, 200, 2)])
    np.testing.assert_array_equal(many.trials.times, [0, 1, 2])
    np.testing.assert_array_equal(many.trials.lengths[[0, -1]], [2, 3])


def test_a_fixed_value_that_nothing_reads_is_pointed_out(read):
    with pytest.warns(dm.DynamoldWarning, match="line 2: 'bakc' is neither in the model.*Did you mean 'back'"):
        read(parameter=f"{PARAMETERS}\nbakc|lin|0|1|0.9|0")


def test_long_ids_and_ids_that_the_model_has_too_work(read):
    name = "y" * 100
    problem = read(
        observable=f"{OBSERVABLES}\n{name}|observableParameter1_{name} * A|1\nB|2 * B|1",
        measurement=f"{MEASUREMENTS}|observableParameters\n{name}|slow|1|1|back\n{name}|slow|2|1|3\nB|fast|1|1|",
    )
    assert len(problem.network._observations) == 2
    assert problem.trials.data[name][problem.trials.labels.index("slow"), 1:, 0].tolist() == [1, 1]


CLEAN = PLAIN[1]["measurement"].replace("|", "\t") + "\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\t", ",").encode(),
        CLEAN.replace("\t", " ; ").encode(),
        CLEAN.replace("\n", "\t\t\n\n").replace("seen", '"seen"').encode(),
        f"Données de mars\n\n{CLEAN}# the end".encode("cp1252"),
    ],
)
def test_a_table_may_be_saved_in_other_ways(read, saved):
    assert same(read(measurement=saved).trials._record(), read().trials._record())


@pytest.mark.parametrize(
    ("version", "tables", "message"),
    [
        (1, observed("__import__('os')"), "observables.tsv, line 2, the observableFormula .* not a formula of PEtab"),
        (1, observed("A + bakc"), "observables.tsv, line 2: It names 'bakc'.*Did you mean 'back'"),
        (1, observed("gamma(A)"), "no function 'gamma'"),
        (1, observed("exp(A, B)"), "gives exp 2 argument"),
        (1, observed("piecewise(A, B > 1)"), "the value otherwise"),
        (1, observed("seen + 1"), "depends on itself"),
        (1, observed("observableParameter2_seen"), r"numbers \[2\]. Count from 1"),
        (1, observed("observableParameter1_seen"), "measurements.tsv, line 2: It has 0 observableParameters"),
        (1, {"observable": f"{OBSERVABLES}\nseen|A|0"}, "line 2: Its noise has the size 0"),
        (1, {"observable": f"{OBSERVABLES}\nseen|A|1\nseen|B|1"}, "line 3: 'seen' is already in"),
        (1, {"observable": f"{OBSERVABLES}|noiseDistribution\nseen|A|1|cauchy"}, "Use 'normal', 'laplace'"),
        (1, {"observable": f"{OBSERVABLES}|NoiseDistribution\nseen|A|1|laplace"}, "spells it 'noiseDistribution'"),
        (1, {"observable": f"{OBSERVABLES}|observableTransfromation\nseen|A|1|log"}, "'observableTransformation'"),
        (1, {"observable": f"{OBSERVABLES}|observableTransform\nseen|A|1|log"}, "'observableTransformation'"),
        (1, {"observable": "observableId|noiseFormula\nseen|1"}, "no column 'observableFormula'"),
        (1, {"measurement": MEASUREMENTS}, "measurement table has no rows"),
        (1, {"measurement": "a|b\n1|2"}, "measurements.tsv: It has no column 'observableId'"),
        (1, {"measurement": b"PK\x03\x04\0\0"}, "not plain text"),
        (1, {"measurement": f"{MEASUREMENTS}\nsen|slow|1|1"}, "has no 'sen'. Did you mean 'seen'"),
        (1, {"measurement": f"{MEASUREMENTS}\n#REF!|slow|1|1\nseen|slow|1|1"}, "has no '#REF!'"),
        (1, {"measurement": f"{MEASUREMENTS}\nseen|slwo|1|1"}, "condition table has no 'slwo'"),
        (1, {"measurement": f"{MEASUREMENTS}\nseen|slow|1|0,5"}, "line 2: .*'0,5'.*decimal point"),
        (1, {"measurement": f"{MEASUREMENTS}\nseen|slow|1|1|2"}, "line 2: It has more cells"),
        (1, {"measurement": f"{MEASUREMENTS}\nseen|slow|1"}, "line 2: It has fewer cells"),
        (1, {"measurement": f"{MEASUREMENTS}\nseen|slow|-1|1"}, "before its simulation starts"),
        (1, {"measurement": f"{MEASUREMENTS}\nseen|slow|1e999|1"}, "too large a number"),
        (1, {"measurement": f'{MEASUREMENTS}\nseen|"slow|1|1\nseen|slow|2|1'}, "line 2: A quote is not closed"),
        (1, {"condition": "conditionId|kk\nslow|1\nfast|2"}, "It sets 'kk', which is not a parameter"),
        (1, {"condition": "conditionId|back\nslow|1\nfast|2"}, "the parameter table gives too"),
        (1, {"condition": "conditionId|k|k\nslow|1|1"}, "two columns 'k'"),
        (1, {"condition": "conditionId|k\nslow|1\nslow|2"}, "line 3: 'slow' is already in"),
        (1, {"condition": "conditionId|k\nslow|1,5\nfast|2"}, "line 2.*decimal point"),
        (1, {"model": sbml(variable("k"), rule("k", "time"))}, "which an assignment rule gives"),
        (1, {"model": sbml(variable("k"), variable("A", 1)), "condition": "conditionId|k\nslow|1\nfast|"}, "no value"),
        (1, {"parameter": f"{PARAMETERS}\nA|lin|0|1|1|1"}, "'A' is not a constant"),
        (1, {"parameter": f"{PARAMETERS}\nforth|lin|0|1|1|1"}, "'forth' names something else"),
        (1, {"parameter": f"{PARAMETERS}\nback|lin|2|1|1|1"}, "lowerBound 2 is above"),
        (1, {"parameter": f"{PARAMETERS}\nback|log|-1|1|1|1"}, "positive bounds"),
        (1, {"parameter": f"{PARAMETERS}\nback|lin|0|1| |0"}, "nominalValue is empty"),
        (1, {"parameter": f"{PARAMETERS}\nback|lin|0|1|1|maybe"}, "Its estimate is 'maybe'"),
        (1, {"parameter": f"{PARAMETERS}\nk on|lin|0|1|1|1"}, "An id has"),
        (1, {"parameter": f"{STARTS}\nback|lin|0|1|1|1|normal|1"}, "1 number.*takes 2"),
        (1, {"parameter": f"{STARTS}\nback|lin|0|1|1|1|normal|1;-1"}, "line 2: Normal's std"),
        (1, {"index": "- sbml_files: [other.xml]"}, "several models"),
        (1, {"index": "  visualization_files: [a"}, "problem.yaml, line .*not valid YAML"),
        (1, {"index": "  measurement_files: [more.tsv]"}, "'measurement_files' twice"),
        (1, {"index": "  mapping_files: [absent.tsv]"}, "absent.tsv: There is no such file"),
        (1, {"index": "  maping_files: [a.tsv]"}, "Did you mean 'mapping_files'"),
        (1, {"index": "  mapping_files: ['https://example.invalid/a.tsv']"}, "Download the file"),
        (1, {"index": "id: !!python/object/apply:print [1]"}, "not valid YAML"),
        (2, {"index": "extensions: {sciml: {version: '1.0', required: true}}"}, "requires the extension 'sciml'"),
        (2, {"measurement": PLAIN[1]["measurement"]}, "of PEtab 1, but"),
        (2, {"mapping": "petabEntityId|modelEntityId\nrate|forth.q"}, "mappings.tsv, line 2: It names 'forth.q'"),
        (2, {"experiment": "experimentId|time|conditionId\none|0|slow\none|0|fast"}, "line 3: Another condition"),
        (2, {"experiment": "experimentId|time|conditionId\none|inf|slow"}, "-inf for an equilibration"),
        (2, {"condition": "conditionId|targetId|targetValue\nslow|k|2 * k\nfast|k|1"}, "no earlier value"),
    ],
)
def test_a_fault_is_reported_where_it_is(read, version, tables, message):
    with pytest.raises(dm.DataError, match=message):
        read(version, **tables)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (observed("(" * 2000 + "A" + ")" * 2000), "nested over"),
        (observed("sign(" * 40 + "A" + ")" * 40), "nested over"),
        (observed("+".join("A" * 10_000)), "at most 10,000 parts"),
        ({"index": "id: " + "[" * 20_000}, "nested over"),
        ({"index": "a: &a [1]\nb: [*a, *a]"}, "aliases"),
        ({"index": "#" * limits.INDEX_BYTES}, "too large"),
        ({"measurement": b"\n" * (limits.LINES + 1)}, "lines"),
        ({"measurement": b"observableId" + b"\t" * (limits.CELLS + 1)}, "cells"),
        (
            {
                "condition": "conditionId\n" + "\n".join(f"c{n}" for n in range(1500)),
                "measurement": MEASUREMENTS + "".join(f"\nseen|c{n}|1|1\nseen|c0|{n}|1" for n in range(1500)),
            },
            "Their product can be at most",
        ),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_input_past_a_limit_is_refused_quickly(read, tables, message):
    began = time.process_time()
    with pytest.raises(dm.DataError, match=message):
        read(**tables)
    assert time.process_time() - began < 10


def test_only_a_problems_yaml_file_is_read(tmp_path):
    write(tmp_path)
    for path, message in [
        (tmp_path / "conditions.tsv", "YAML"),
        (tmp_path / "model.xml", "YAML"),
        (3, "The path is 3"),
    ]:
        with pytest.raises(dm.DataError, match=message):
            dm.read_petab(path)
