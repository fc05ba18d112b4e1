"""Run a network, and write a CSV row for each trial and sample.

A fit runs with its trained weights, a model file with its initial weights, and a PEtab problem with its nominal
values. The trials come from the fit or the model file, unless --trials or --table supplies others.

examples:
  dynamold simulate out/xor --last
  dynamold simulate model.xml --dt 0.5 --samples 101
  dynamold simulate out/xor --samples 200 --out longer.csv
  dynamold simulate out/pelts --trials examples/real_data/lynx_hare.py --data other-pelts.csv
  dynamold simulate out/tanks --table tanks.csv --input pump=uVal --dt 4 --no-noise --out test.csv
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ..dsl.exceptions import DataError
from . import tables
from .model_files import SBML, ModelFile, is_model_file, load_model_file
from .sources import SOURCE_HELP, add_compile_arguments, fit_path, given, load_source, model_of, prepare_output

if TYPE_CHECKING:
    from ..runtime.data.trials import Trials
    from ..runtime.training.fit import Fit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=SOURCE_HELP)
    parser.add_argument("--out", type=Path, metavar="CSV", help="the output file (default: standard output)")
    parser.add_argument("--last", action="store_true", help="keep only each trial's last sample")
    parser.add_argument(
        "--seed", type=int, metavar="N", help="the seed for noise, generated trials and a model file's weights"
    )
    parser.add_argument("--no-noise", action="store_true", help="simulate without noise")

    group = parser.add_argument_group("trials")
    other = group.add_mutually_exclusive_group()
    other.add_argument("--trials", type=Path, metavar="FILE", help="use the trials of this model file")
    other.add_argument("--table", type=Path, metavar="PATH", help="read trials from a CSV, TSV, Excel or .npz file")
    group.add_argument("--data", type=Path, metavar="PATH", help="a data file to pass to the model file's read_trials")
    group.add_argument("--dt", type=float, metavar="STEP", help="the time between samples")
    group.add_argument("--samples", type=int, metavar="N", help="the number of samples, for trials with constant data")
    group.add_argument("--t0", type=float, metavar="TIME", help="the start time, if it is before the first sample")
    tables.add_arguments(parser)
    add_compile_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.data and (arguments.table or not (arguments.trials or is_model_file(arguments.file))):
        raise DataError(
            "--data is read by a model file's read_trials. Name that file with --trials, or else use --table alone."
        )
    source = load_source(arguments.file, None if arguments.trials else arguments.data)
    seed = arguments.seed
    if seed is None:
        seed = (source.train_settings.get("seed") or 0) if isinstance(source, ModelFile) else source.seed
    model = model_of(source, arguments)
    from ..runtime.execution.executor import checked_seed

    trials = _trials(source, arguments, checked_seed(seed))
    if isinstance(source, ModelFile):
        params = source.problem.params if source.problem else model.init(seed, trials)
    else:
        params = source.params
    if arguments.out:
        prepare_output(arguments.out, fit_path(arguments.file), arguments.trials, arguments.table, arguments.data)

    result = model.simulate(params, trials, seed=seed, noise=not arguments.no_noise, last=arguments.last)
    if arguments.out:
        result.to_csv(arguments.out)
        return
    with tempfile.TemporaryDirectory() as folder:
        result.to_csv(path := Path(folder, "run.csv"))
        with path.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)


def _trials(source: ModelFile | Fit, arguments: argparse.Namespace, seed: int) -> Trials:
    from ..runtime.data.trials import Trials
    from ..runtime.training.sources import draw

    pace = given(arguments, ("dt", "samples", "t0"))
    if (trials := tables.read(arguments)) is not None:
        pace.pop("dt", None)
        if arguments.file.suffix.lower() in SBML:  # its initial values are those at time 0
            pace.setdefault("t0", 0)
    else:
        holder = load_model_file(arguments.trials, arguments.data) if arguments.trials else source
        if holder.trials is None and {"dt", "samples"} <= pace.keys() and holder is source:
            return Trials(**pace)
        if holder.trials is None and not isinstance(holder, ModelFile):
            raise DataError(
                f"{arguments.file} was saved without trials. Pass --trials, --table, or --dt and --samples."
            )
        trials = draw(holder.require_trials() if isinstance(holder, ModelFile) else holder.trials, seed, 0)
    return trials.replace(**pace) if pace else trials
