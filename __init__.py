"""Declare a dynamical network, read its derivatives, and train it in compiled code.

Start with `Network` to declare a network, `Trials` to give it data, and `train` to fit it. `errors` has ready-made
error measures, and `analysis` shows what a trained network does. Call `help` on any of these names for details.

Each name is imported on first use, so that the command line starts quickly.
"""

import importlib as _importlib
import typing as _typing

from ._version import __version__ as __version__

# name: (module, attribute), or (module, None) for the module itself
_PUBLIC: dict[str, tuple[str, str | None]] = {
    "analysis": ("analysis", None),
    "clusters": ("dsl.library.clusters", None),
    "errors": ("dsl.library.error_measures", None),
    "sum": ("dsl.expressions", "total"),
    "ties": ("dsl.library.ties", None),
    **{
        name: (module, name)
        for module, names in {
            "codegen.display.derivation": "Derivatives",
            "dsl.expressions": "at_trigger delay expm1 frozen grad log1p named over_time unit",
            "dsl.exceptions": "AccuracyWarning BuildError DataError DeclarationError DivergenceError DynamoldError "
            "DynamoldWarning UnsettledError",
            "dsl.measurements.continuous": "Cauchy Gamma Laplace LogLaplace LogNormal LogUniform Normal Rayleigh "
            "Uniform",
            "dsl.measurements.discrete": "Categorical NegativeBinomial Poisson",
            "dsl.symbols": "exprel identity logistic relu softplus t",
            "imports.petab.reader": "read_petab",
            "imports.sbml.reader": "read_sbml",
            "runtime.inference.sampling": "sample",
            "runtime.interop.export": "export",
            "runtime.interop.frameworks": "as_jax as_torch",
            "runtime.training.fit": "Fit load",
            "runtime.model": "Model Network",
            "runtime.training.optimizers": "Adam DeltaBarDelta LBFGS LevenbergMarquardt SGD",
            "runtime.execution.runs": "Run",
            "runtime.training.schedules": "Cosine Exponential Steps",
            "runtime.data.sequences": "elman jordan sequence_trials",
            "runtime.sweeps.sweep": "Sweep sweep",
            "runtime.training.train": "train train_many",
            "runtime.data.trials": "End Trials",
        }.items()
        for name in names.split()
    },
}
__all__ = sorted(_PUBLIC.keys() - {"sum"})  # a star import must not hide the built-in

if _typing.TYPE_CHECKING:
    from . import analysis as analysis
    from .codegen.display.derivation import Derivatives as Derivatives
    from .dsl import expressions as _expressions
    from .dsl.exceptions import AccuracyWarning as AccuracyWarning
    from .dsl.exceptions import BuildError as BuildError
    from .dsl.exceptions import DataError as DataError
    from .dsl.exceptions import DeclarationError as DeclarationError
    from .dsl.exceptions import DivergenceError as DivergenceError
    from .dsl.exceptions import DynamoldError as DynamoldError
    from .dsl.exceptions import DynamoldWarning as DynamoldWarning
    from .dsl.exceptions import UnsettledError as UnsettledError
    from .dsl.expressions import at_trigger as at_trigger
    from .dsl.expressions import delay as delay
    from .dsl.expressions import expm1 as expm1
    from .dsl.expressions import frozen as frozen
    from .dsl.expressions import grad as grad
    from .dsl.expressions import log1p as log1p
    from .dsl.expressions import named as named
    from .dsl.expressions import over_time as over_time
    from .dsl.expressions import unit as unit
    from .dsl.library import clusters as clusters
    from .dsl.library import error_measures as _error_measures
    from .dsl.library import ties as ties
    from .dsl.measurements.continuous import Cauchy as Cauchy
    from .dsl.measurements.continuous import Gamma as Gamma
    from .dsl.measurements.continuous import Laplace as Laplace
    from .dsl.measurements.continuous import LogLaplace as LogLaplace
    from .dsl.measurements.continuous import LogNormal as LogNormal
    from .dsl.measurements.continuous import LogUniform as LogUniform
    from .dsl.measurements.continuous import Normal as Normal
    from .dsl.measurements.continuous import Rayleigh as Rayleigh
    from .dsl.measurements.continuous import Uniform as Uniform
    from .dsl.measurements.discrete import Categorical as Categorical
    from .dsl.measurements.discrete import NegativeBinomial as NegativeBinomial
    from .dsl.measurements.discrete import Poisson as Poisson
    from .dsl.symbols import exprel as exprel
    from .dsl.symbols import identity as identity
    from .dsl.symbols import logistic as logistic
    from .dsl.symbols import relu as relu
    from .dsl.symbols import softplus as softplus
    from .dsl.symbols import t as t
    from .imports.petab.reader import read_petab as read_petab
    from .imports.sbml.reader import read_sbml as read_sbml
    from .runtime.data.sequences import elman as elman
    from .runtime.data.sequences import jordan as jordan
    from .runtime.data.sequences import sequence_trials as sequence_trials
    from .runtime.data.trials import End as End
    from .runtime.data.trials import Trials as Trials
    from .runtime.execution.runs import Run as Run
    from .runtime.inference.sampling import sample as sample
    from .runtime.interop.export import export as export
    from .runtime.interop.frameworks import as_jax as as_jax
    from .runtime.interop.frameworks import as_torch as as_torch
    from .runtime.model import Model as Model
    from .runtime.model import Network as Network
    from .runtime.sweeps.sweep import Sweep as Sweep
    from .runtime.sweeps.sweep import sweep as sweep
    from .runtime.training.fit import Fit as Fit
    from .runtime.training.fit import load as load
    from .runtime.training.optimizers import LBFGS as LBFGS
    from .runtime.training.optimizers import SGD as SGD
    from .runtime.training.optimizers import Adam as Adam
    from .runtime.training.optimizers import DeltaBarDelta as DeltaBarDelta
    from .runtime.training.optimizers import LevenbergMarquardt as LevenbergMarquardt
    from .runtime.training.schedules import Cosine as Cosine
    from .runtime.training.schedules import Exponential as Exponential
    from .runtime.training.schedules import Steps as Steps
    from .runtime.training.train import train as train
    from .runtime.training.train import train_many as train_many

    errors = _error_measures
    sum = _expressions.total


def __getattr__(name: str) -> _typing.Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'dynamold' has no attribute {name!r}")
    path, attribute = _PUBLIC[name]
    module = _importlib.import_module(f".{path}", __name__)
    globals()[name] = module if attribute is None else getattr(module, attribute)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(_PUBLIC)
