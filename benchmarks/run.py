"""Runs the benchmarks on an empty build cache, and rewrites docs/benchmarks.md. Keep the machine idle meanwhile.

Usage: run.py [FOLDER], where FOLDER has the PEtab problems to time.
"""

import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from dynamold.runtime.build import toolchain

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
PEERS = ("JAX", "Diffrax", "torch", "CasADi", "lmfit", "NumPyro", "AMICI", "Brian2", "Jaxley")
COLOURS = {"dynamold": "#0072B2", "JAX": "#D55E00", "PyTorch": "#009E73"}


def measure(script, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"DYNAMOLD_CACHE": cache}
        return json.loads(subprocess.check_output([sys.executable, HERE / script, *arguments], env=environment))


def machine():
    info = Path("/proc/cpuinfo")
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", info.read_text(), re.MULTILINE)) if info.exists() else {}
    family = f" (family {facts['cpu family']}, model {facts['model']})" if "cpu family" in facts else ""
    compiler = toolchain.find()
    version = re.search(r'__VERSION__ "(.*)"', compiler.macros)[1]
    return {
        "cpu": facts.get("model name", platform.processor()) + family,
        "bits": 8 * compiler.vector_bytes,
        "compiler": version if "Clang" in version else f"GCC {version}",
        "versions": [f"{name} {importlib.metadata.version(name)}" for name in PEERS],
    }


def plot(sizes, path):
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    ax, units = figure.subplots(), [row["units"] for row in sizes]
    for (library, colour), marker in zip(COLOURS.items(), "os^", strict=True):
        ax.loglog(units, [1e3 * row["seconds"][library] for row in sizes], marker=marker, color=colour, label=library)
    ax.set(xlabel="units", ylabel="ms an epoch", title="64 trials of 100 samples, float32, one core")
    ax.set_xticks(units, map(str, units))
    ax.set_xticks([], minor=True)
    ax.grid(alpha=0.3)
    ax.legend()
    figure.savefig(path, dpi=120)


def judge(row):
    """Add the fastest peer, and how dynamold compares with it."""
    seconds, build = row["seconds"], row["build"]
    rival = min(seconds.keys() - {"dynamold"}, key=seconds.get)
    row.update(rival=rival, lead=seconds[rival] / seconds["dynamold"], builds_slower=build["dynamold"] > build[rival])


def main(problems=None):
    scaling, training, solving, calling = map(measure, ("scaling.py", "race.py", "solver_race.py", "call_race.py"))
    tables = {"calling": calling, "fitting": measure("fit_race.py"), "sampling": measure("sampling_race.py")}
    tables |= {"spiking": measure("spike_race.py"), "systems": problems and measure("petab_race.py", problems)}
    for row in training["rows"] + training["sizes"] + solving["rows"]:
        judge(row)
    plot(training["sizes"], DOCS / "images" / "benchmark.png")
    template = jinja2.Template(
        (HERE / "page.md.j2").read_text(encoding="utf-8"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    page = template.render(scaling=scaling, training=training, solving=solving, **tables, **machine())
    (DOCS / "benchmarks.md").write_text(page, encoding="utf-8")
    print(page)


if __name__ == "__main__":
    main(*sys.argv[1:])
