"""Writes small PEtab problems. A table is given as text, with | between its cells."""

import re
import textwrap

from sbml_text import compartment, parameter, reaction, sbml, species

# A turns into B at the rate k A, and back at the rate `back` B.
CONVERSION = sbml(
    compartment("cell", 2),
    *(species("A", "cell", concentration=1), species("B", "cell", concentration=0.5)),
    *(parameter("k", 0.7), parameter("back", 0.3)),
    reaction("forth", {"A": 1}, {"B": 1}, "cell * k * A"),
    reaction("again", {"B": 1}, {"A": 1}, "cell * back * B"),
)
PLAIN = {
    1: {
        "parameter": "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate\nback|log10|0.01|10|0.4|1",
        "observable": "observableId|observableFormula|noiseFormula\nseen|A|0.1",
        "condition": "conditionId|k\nslow|0.5\nfast|2",
        "measurement": "observableId|simulationConditionId|time|measurement\nseen|slow|1|0.8\nseen|fast|2.5|0.25",
    },
    2: {
        "parameter": "parameterId|lowerBound|upperBound|nominalValue|estimate\nback|0.01|10|0.4|true",
        "observable": "observableId|observableFormula|noiseFormula\nseen|A|0.1",
        "condition": "conditionId|targetId|targetValue\nslow|k|0.5\nfast|k|2",
        "experiment": "experimentId|time|conditionId\none|0|slow\none|1|fast",
        "measurement": "observableId|experimentId|time|measurement\nseen|one|2|0.8",
    },
}


def write(folder, version=1, model=CONVERSION, index="", **tables):
    """Write a problem, and return its YAML file. The tables replace the plain ones; `index` ends that file."""
    tables = PLAIN[version] | tables
    for kind, text in tables.items():
        text = (
            re.sub(r" *(?<!\|)\|(?!\|) *", "\t", textwrap.dedent(text).strip()) + "\n"
            if isinstance(text, str)
            else text
        )
        (folder / f"{kind}s.tsv").write_bytes(text.encode() if isinstance(text, str) else text)
    (folder / "model.xml").write_text(model)
    files = [f"{kind}_files: [{kind}s.tsv]" for kind in tables if version == 2 or kind != "parameter"]
    if version == 1:
        lines = ["parameter_file: parameters.tsv", "problems:", "- sbml_files: [model.xml]", *(f"  {x}" for x in files)]
    else:
        lines = ["model_files: {own: {location: model.xml, language: sbml}}", *files]
    (path := folder / "problem.yaml").write_text("\n".join([f"format_version: {version}", *lines, index]))
    return path
