"""Files as people save them, composed models, and all that is refused. Nothing here builds a kernel."""

import gzip
import os
import time

import pytest
from sbml_text import (
    COMP,
    CORE,
    compartment,
    function,
    initial,
    lists,
    math,
    parameter,
    rate,
    reaction,
    rule,
    sbml,
    species,
    tag,
    variable,
)

import dynamold as dm
from dynamold.dsl.records import to_record
from dynamold.imports.sbml import limits

PARTS = (compartment("cell"), species("A", "cell", 1), parameter("k", 2), variable("x", 0))
DECAY = sbml(*PARTS, reaction("decay", {"A": 1}, {}, "k * A"))
NAMED = DECAY.replace("id='cell'", "id='cell' name='Zelle, 1 µl'")


def package(name, version=1, required="true"):
    space = f"http://www.sbml.org/sbml/level3/version1/{name}/version{version}"
    return f'{CORE} xmlns:{name}="{space}" {name}:required="{required}"'


@pytest.mark.parametrize(
    "saved",
    [
        NAMED.encode("utf-8-sig"),
        NAMED.replace("UTF-8", "UTF-16").encode("utf-16"),
        NAMED.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        NAMED.encode("cp1252"),
        NAMED.replace("\n", "\r\n"),
        "\n  " + NAMED + "\n\n",
        NAMED.partition("?>")[2],
        DECAY.replace("<listOfCompartments>", "<notes>Plain text, not XHTML</notes><listOfCompartments>"),
        DECAY.replace(
            "<listOfCompartments>",
            f"<annotation>{'<b>' * 900}{'<c/>' * 9000}{'</b>' * 900}</annotation ><listOfCompartments>",
        ),
    ],
    ids=range(9),
)
def test_a_file_reads_the_same_however_it_was_saved(read, saved):
    assert repr(to_record(read(saved))) == repr(to_record(read(DECAY)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not well-formed XML"),
        ("time,A\n0,1\n", "line 1: This is not well-formed XML"),
        (DECAY[:-60], r"line \d+: This is not well-formed XML"),
        ("<html><body/></html>", "not SBML.*'html'"),
        (gzip.compress(DECAY.encode(), mtime=0), "Unpack it"),
        (f"<sbml {CORE}/>", "no model"),
        ('<sbml xmlns="http://www.sbml.org/sbml/level1" level="1" version="2"><model/></sbml>', "level 1"),
        (DECAY.replace("value='2'", "value='2,5'"), r"line \d+: This is not valid SBML.*'?value"),
        (DECAY.replace("id='k'", "id='k; import os'"), r"line \d+: This is not valid SBML"),
        (DECAY.replace("<times/>", "<cross/>"), r"line \d+: This is not valid SBML"),
        (DECAY.replace("<sbml", '<!DOCTYPE sbml [<!ENTITY a "aaaa">]><sbml'), "entity"),
    ],
    ids=range(11),
)
def test_a_file_that_is_not_valid_sbml_is_refused(read, text, message):
    with pytest.raises(dm.DataError, match=f"model.xml.*{message}"):
        read(text)


FAULTS = {
    "the reaction 'r': It reads 'kk'.*Did you mean 'k'": [reaction("r", {"A": 1}, {}, "kk * A")],
    "the reaction 'r': It names 'B'": [reaction("r", {"B": 1}, {}, "k")],
    "the reaction 'r': It has no kinetic law": [reaction("r", {"A": 1}, {}, None)],
    "the reaction 'r': It changes the species 'A'": [reaction("r", {"A": 1}, {}, "k"), rate("A", 1)],
    "the species 'B': It names 'k', which is not a compartment": [species("B", "k", 1)],
    "the parameter 'A': Something else has the same id": [parameter("A", 1)],
    "the parameter 'p': It has no value": [parameter("p"), rate("x", "p")],
    "the rate rule for 'y': It names 'y'": [rate("y", 1)],
    "the rate rule for 'k': It changes the parameter 'k', which is constant": [rate("k", 1)],
    "the rate rule for 'x': Another rule": [rule("x", 1), rate("x", 1)],
    r"depends on itself \(x → y → x\)": [variable("y"), rule("x", "y + 1"), rule("y", "2 * x")],
    r"depends on itself \(A → B → A\)": [species("B", "cell"), initial("A", "B"), initial("B", "A")],
    "rate of change depends on itself": [rate("x", "rateOf(x)")],
    "does not allow its rateOf": [rule("x", "time"), rate("A", "rateOf(x)")],
    "It calls 'g', which the model does not define": [rate("x", "g(1)")],
    "'f' calls itself": [function("f", "lambda(a, f(a))"), rate("x", "f(1)")],
    "'f' reads 'k', which is not one of its arguments": [function("f", "lambda(a, k)"), rate("x", "f(1)")],
    "2 argument.* to 'f', which takes 1": [function("f", "lambda(a, a)"), rate("x", "f(1, 2)")],
    "gives 'divide' 1 operand": [rate("x", "<apply><divide/><ci>k</ci></apply>")],
    "within float64's range": [rate("x", "((2 * A)^1000)^1000")],
    "Algebraic rules are not supported": [tag("algebraicRule", math("x - k"))],
    r"delay\(\), which is not supported": [rate("x", "delay(A, 1)")],
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_in_the_model_is_named_with_its_line(read, message):
    with pytest.raises(dm.DataError, match=rf"model.xml, line \d+.*{message}"):
        read(sbml(*PARTS, *FAULTS[message]))


def test_the_line_is_that_of_the_fault(read):
    text = "\n\n" + DECAY.replace("<ci> k </ci>", "<ci> missing </ci>")
    text = text.replace("<listOfCompartments>", "<notes>\n<p>µ\n</p></notes\n><listOfCompartments>")
    with pytest.raises(dm.DataError, match=f"line {text[: text.index('missing')].count(chr(10)) + 1},"):
        read(text)


def test_other_kinds_of_model_are_refused_by_name(read):
    older = CORE.replace("version2", "version1").replace('version="2"', 'version="1"')
    with pytest.raises(dm.DataError, match="fast reaction"):
        read(sbml(*PARTS, reaction("r", {"A": 1}, {}, "k", fast=True), head=older))
    bounded = reaction("r", {"A": 1}, {}, None, **{"fbc:lowerFluxBound": "k"})
    with pytest.raises(dm.DataError, match="flux balance"):
        read(sbml(*PARTS, bounded, head=package("fbc", 2, "false"), **{"fbc:strict": False}))
    with pytest.raises(dm.DataError, match="'qual'"):
        read(sbml(*PARTS, head=package("qual")))
    with pytest.raises(dm.DataError, match="package"):
        read(sbml(*PARTS, head=package("arrays")))


def test_a_path_must_be_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in [("absent.xml", "no such file"), (tmp_path, "not a file"), (tmp_path / "pipe", "not a file")]:
        with pytest.raises(dm.DataError, match=message):
            dm.read_sbml(path)
    for path in (None, 3, b"model.xml", "a\0b", DECAY):
        with pytest.raises(dm.DataError):
            dm.read_sbml(path)


def submodels(*references):
    own = (tag("comp:submodel", **{"comp:id": f"sub{n}", "comp:modelRef": r}) for n, r in enumerate(references))
    return tag("comp:listOfSubmodels", "".join(own))


def composed(*references, source=None, definitions=None):
    after = "".join(tag("comp:modelDefinition", inside, id=name) for name, inside in (definitions or {}).items())
    after = tag("comp:listOfModelDefinitions", after) * bool(after)
    if source:
        external = tag("comp:externalModelDefinition", **{"comp:id": "other", "comp:source": source})
        after += tag("comp:listOfExternalModelDefinitions", external)
    return sbml(parameter("own", 1), head=f"{CORE} {COMP}", inside=submodels(*references), after=after)


@pytest.mark.parametrize("source", ["parts/decay.xml", "file:parts/decay.xml"])
def test_submodels_come_from_the_file_and_from_files_beside_it(tmp_path, source):
    folder = tmp_path / "my models é"
    (folder / "parts").mkdir(parents=True)
    (folder / "parts/decay.xml").write_text(DECAY)
    (folder / "whole.xml").write_text(composed("inner", "other", source=source, definitions={"inner": lists(*PARTS)}))
    net = dm.read_sbml(folder / "whole.xml")
    assert (net.groups["sub0__A"].dynamics, str(net.groups["sub1__A"].dynamics)) == (0, "-sub1__decay/sub1__cell")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (composed("other", source="https://models.invalid/decay.xml"), "only local files"),
        (composed("other", source="urn:miriam:biomodels.db:BIOMD0000000001"), "only local files"),
        (composed("other", source="absent.xml"), "absent.xml: There is no such file"),
        (composed("other", source="model.xml"), "contain themselves"),
        (composed("a", definitions={"a": submodels("b"), "b": submodels("a")}), "contain themselves"),
        (composed("absent"), "'absent', which model.xml does not define"),
    ],
    ids=range(6),
)
def test_a_submodel_must_be_local_and_finite(read, text, message):
    with pytest.raises(dm.DataError, match=message):
        read(text)


def nested(operator, depth):
    return f"<apply><{operator}/>" * depth + "<ci>A</ci>" + ("<ci>k</ci>" * (operator == "minus") + "</apply>") * depth


def wide(count, first="<ci>A</ci>"):
    return f"<apply><plus/>{first}{'<ci>A</ci>' * (count - 1)}</apply>"


DOUBLING = [function(f"f{n}", f"lambda(a, f{n - 1}(a) + f{n - 1}(a))" if n else "lambda(a, a)") for n in range(40)]
MULTIPLYING = {f"m{n}": submodels(*[f"m{n - 1}"] * 10) if n else lists(*PARTS) for n in range(9)}
EXCESSIVE = {
    "nested over 1,000": lambda: sbml(*PARTS, rate("x", nested("sin", 100_000))),
    "nested over 100 ": lambda: sbml(*PARTS, rate("x", nested("sin", 500))),
    "over 5,000 operands": lambda: sbml(*PARTS, rate("x", wide(100_000))),
    "5,000 operands": lambda: sbml(*PARTS, rate("x", wide(4000, wide(4000, wide(4000))))),
    "functions written out": lambda: sbml(*PARTS, *DOUBLING, rate("x", "f39(A)")),
    "over 1,000 submodels": lambda: composed("m8", definitions=MULTIPLYING),
    "at most 10,000 ids": lambda: sbml(*(parameter(f"p{n}", 1) for n in range(10_001))),
    "at most 50 MB": lambda: DECAY + " " * limits.BYTES,
}


@pytest.mark.parametrize("message", EXCESSIVE)
def test_what_exceeds_a_limit_is_refused_quickly(read, message):
    text, start = EXCESSIVE[message](), time.process_time()
    with pytest.raises(dm.DataError, match=message):
        read(text)
    assert time.process_time() - start < 5


def test_long_sums_are_read_however_they_are_nested(read):
    net = read(sbml(*PARTS, variable("y", 0), rate("x", wide(limits.OPERANDS - 1)), rate("y", nested("minus", 900))))
    assert (str(net.groups["x"].dynamics), str(net.groups["y"].dynamics)) == ("4999*A.a", "-900*k + A.a")


def test_nested_functions_and_wide_choices_are_read_quickly(read):
    formula = "max(" + ", ".join(f"{n} * A" for n in range(200)) + ")"
    for _ in range(5):
        formula = f"cosh(sinh({formula})^0.5)"
    start = time.process_time()
    assert read(sbml(*PARTS, rate("x", formula))).groups["x"].dynamics.func.__name__ == "cosh"
    assert time.process_time() - start < 5


def test_a_function_that_only_stands_in_for_another_meaning_gets_that_or_is_refused(read):
    def annotated(space, definition):
        note = tag("annotation", tag("meaning", xmlns=f"http://sbml.org/annotations/{space}", definition=definition))
        return tag("functionDefinition", note + math("lambda(a, NaN)"), id="f")

    parts = (*PARTS, rate("A", 3), rate("x", "f(A)"))
    assert (
        float(read(sbml(annotated("symbols", "http://en.wikipedia.org/wiki/Derivative"), *parts)).groups["x"].dynamics)
        == 3
    )
    with pytest.raises(dm.DataError, match="random draw"):
        read(sbml(annotated("distribution", "http://en.wikipedia.org/wiki/Poisson_distribution"), *parts))
