"""Compiles exported C under the strictest flags, and runs it."""

import math
import re
import shutil
import subprocess

import numpy as np
from scipy.interpolate import CubicSpline

import dynamold as dm
from dynamold.codegen.ir.system import ascii_name

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wvla", "-Wframe-larger-than=1024"]
COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)] or ["cc"]

MAIN = """
#include <stdio.h>
#include "{name}.h"
#define COUNT(array) (sizeof array / sizeof *array)
#define READ(array) for (size_t i = 0; i < COUNT(array); i++) array[i] = next();
#define SHOW(type, array) for (size_t i = 0; i < sizeof array / sizeof(type); i++) show(((const type *)&array)[i]);
static void show(double x) {{ printf("%.17g ", x); }}
static double next(void) {{ double x; return scanf("%lf", &x) == 1 ? x : 0; }}
int main(void) {{
    static {name}_state s;
    static {name}_inputs in;
    for (int k = 0; k < {samples}; k++) {{
        const double t = next(), dt = next();
        {read}
        if (k == 0) {name}_init(&s, &in, t);
        {name}_observe(&s, &in);
        printf("%.17g ", s.t);
        {show}
        printf("%d\\n", {name}_step(&s, &in{dt}));
        (void)dt;
    }}
    return 0;
}}
"""


def built(folder, main, source, compiler=COMPILERS[0], flags=()):
    (folder / "main.c").write_text(main + "\n")
    command = [compiler, *STRICT, *flags, "-O1", "main.c", source.name, "-lm", "-o", "main"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder / "main"


def run_in_c(model, params, trials, folder, compiler=COMPILERS[0]):
    """The first trial: for each sample the time, each readable member, and what the step returned."""
    header, source = dm.export(model, folder, params=params)
    inputs, state = header.read_text(encoding="utf-8").split("struct {")[1:3]
    real = "float" if model.dtype == "float32" else "double"
    columns, read = [trials.times, np.diff(trials.times, append=trials.times[-1] + 1)], []
    for name, array in trials.data.items():
        if f" data_{ascii_name(name)}[" in inputs:
            read.append(f"READ(in.data_{ascii_name(name)})")
            columns.append(array[0])
        if f" ahead_{ascii_name(name)}[" in inputs:
            read.append(f"READ(in.ahead_{ascii_name(name)})")
            columns.append(np.concatenate([array[0, 1:], array[0, -1:]]))
        if f" curvature_{ascii_name(name)}[" in inputs:
            read.append(f"READ(in.curvature_{ascii_name(name)}) READ(in.curvature_ahead_{ascii_name(name)})")
            curvatures = CubicSpline(trials.times, array[0])(trials.times, 2)
            columns += [curvatures, np.roll(curvatures, -1, axis=0)]
    for name, array in trials.clamp.items():
        clamp = f"clamp_{ascii_name(name)}"
        read.append(f"static {real} {clamp}[{array.shape[2]}]; READ({clamp}) in.{clamp} = {clamp};")
        columns.append(array[0])
    declared = re.findall(r"(\w+)\[([\d\]\[]+)\];", state)
    members = {name: math.prod(map(int, sizes.split("]["))) for name, sizes in declared}
    main = MAIN.format(
        name=header.stem,
        real=real,
        samples=trials.samples,
        read="\n        ".join(read),
        show="\n        ".join(
            f"SHOW({'int' if f'int {member}[' in state else real}, s.{member})" for member in members
        ),
        dt="" if model.discrete else ", dt",
    )
    numbers = " ".join(map(repr, np.column_stack(columns).ravel().tolist()))
    program = built(folder, main, source, compiler)
    printed = subprocess.run([program], input=numbers, capture_output=True, text=True, check=True).stdout
    table = np.loadtxt(printed.splitlines(), ndmin=2)
    parts = np.split(table[:, 1:-1], np.cumsum(list(members.values()))[:-1], axis=1)
    return {"t": table[:, 0], "status": table[:, -1], **dict(zip(members, parts, strict=True))}


def assert_matches(found, run, tolerance=1e-9, located=False):
    """A `located` event at the time of a sample follows that sample, and so belongs to the next call."""
    inputs = {name for name in run.a if f"a_{ascii_name(name)}" not in found}
    assert not inputs & run.d.keys()
    expected = {"t": run.t}
    expected |= {f"a_{ascii_name(name)}": a[0] for name, a in run.a.items() if name not in inputs}
    expected |= {f"d_{ascii_name(name)}": d[0] for name, d in run.d.items()}
    expected |= {f"output_{ascii_name(name)}": x[0] for name, x in run.outputs.items()}
    for name, out in run.out.items():
        if f"out_{ascii_name(name)}" in found or not np.array_equal(out, run.a[name], equal_nan=True):
            expected[f"out_{ascii_name(name)}"] = out[0]
    for name, firings in run.events.items():
        counts = expected[f"fired_{name}"] = np.zeros_like(found[f"fired_{name}"])
        first = firings[firings.trial == 0]
        np.add.at(counts, (np.searchsorted(run.t, first.time + (1e-9 if located else -1e-9)), first.unit), 1)
    assert found.keys() - {"status"} == expected.keys()
    for member, values in expected.items():
        np.testing.assert_allclose(found[member], values, rtol=tolerance, atol=tolerance, err_msg=member)
