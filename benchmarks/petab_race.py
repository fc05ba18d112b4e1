"""Times PEtab problems beside AMICI, and prints the CPU seconds as JSON. Usage: petab_race.py FOLDER

FOLDER has a subfolder for each problem, as the PEtab benchmark collection does.
"""

import functools
import json
import logging
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import petab.v1 as petab
from amici.importers.petab.v1 import import_petab_problem
from amici.sim import sundials
from amici.sim.sundials.petab.v1 import simulate_petab
from timing import best_times, pin_to_one_core, timed

import dynamold as dm

RTOL, ATOL, ROUNDS = 1e-6, 1e-8, 3  # AMICI's tolerances. Its defaults are far tighter, and slower.
MOST_FORWARD = 1000  # sensitivities. With more, AMICI's adjoint is always the faster.


def by_dynamold(path):
    def build():
        problem = dm.read_petab(path, priors=False)
        model = problem.network.compile()
        return model, problem, model.loss_and_grad(problem.params, problem.trials)[0]

    (model, problem, loss), seconds = timed(build)
    calls = [lambda call=call: call(problem.params, problem.trials) for call in (model.loss, model.loss_and_grad)]
    return loss, dict(zip(("build", "value", "gradient"), [seconds, *best_times(calls, ROUNDS)], strict=True))


def by_amici(path, folder):
    """Only the time in its C++ counts, except for the build."""
    began, problem = time.perf_counter(), petab.Problem.from_yaml(path)
    if petab.lint.measurement_table_has_timepoint_specific_mappings(problem.measurement_df, True):
        petab.flatten_timepoint_specific_output_overrides(problem)
    model = import_petab_problem(problem, output_dir=Path(folder, path.stem), verbose=False)
    built, solver = time.perf_counter() - began, model.create_solver()
    model.set_steady_state_sensitivity_mode(sundials.SteadyStateSensitivityMode.integrationOnly)
    solver.set_return_data_reporting_mode(sundials.RDataReporting.likelihood)
    for suffix in ("", "_quadratures"):
        getattr(solver, f"set_relative_tolerance{suffix}")(RTOL)
        getattr(solver, f"set_absolute_tolerance{suffix}")(ATOL)

    simulate = functools.partial(simulate_petab, amici_model=model, solver=solver)

    def solved(method):
        solver.set_sensitivity_method(sundials.SensitivityMethod[method])
        solver.set_sensitivity_order(sundials.SensitivityOrder["none" if method == "none" else "first"])
        runs = [simulate(problem) for _ in range(ROUNDS)]
        seconds = min(sum(condition.cpu_time_total for condition in run["rdatas"]) for run in runs) / 1e3
        return seconds if np.isfinite(runs[0]["llh"]) else np.inf, -runs[0]["llh"]

    states, fitted = model.nx_solver, len(problem.x_free_ids)
    value, loss = solved("none")
    gradient = min(solved(method)[0] for method in ["adjoint", *["forward"] * (states * fitted < MOST_FORWARD)])
    return loss, {"build": built, "value": value, "gradient": gradient}, {"states": states, "fitted": fitted}


def race(path, folder):
    (loss, own), (its_loss, peer, sizes) = by_dynamold(path), by_amici(path, folder)
    np.testing.assert_allclose(loss, its_loss, rtol=1e-3, err_msg=f"The two likelihoods of {path.stem} differ.")
    print(path.stem, own, peer, file=sys.stderr)
    return {"name": path.stem.split("_")[0], "own": own, "peer": peer, **sizes}


def main(problems):
    pin_to_one_core()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    os.environ["PATH"] = str(Path(sys.executable).parent) + os.pathsep + os.environ["PATH"]  # for pip's SWIG and CMake
    with tempfile.TemporaryDirectory() as folder:
        rows = [race(path, folder) for path in sorted(Path(problems).glob("*/*.yaml"))]
    leads = {kind: [row["peer"][kind] / row["own"][kind] for row in rows] for kind in ("value", "gradient", "build")}
    means = {kind: np.exp(np.log(each).mean()) for kind, each in leads.items()}
    return {"rows": sorted(rows, key=lambda row: row["states"]), "means": means, "rtol": RTOL, "atol": ATOL}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
