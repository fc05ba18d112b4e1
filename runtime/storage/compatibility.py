"""Keeps the files of version 0.1 usable. A sweep finds its saved runs by digests of names and records.

The tables describe that version, so they must never change. tests/runtime/storage/test_compatibility.py checks them.
"""

from __future__ import annotations

from typing import Any

_PACKAGE = "dynamold"
_MODULES = {
    "analysis.alphabets": "Alphabet alphabet",
    "analysis.attraction": "Basins basins",
    "analysis.bifurcations": "Bifurcation BifurcationDiagram Branch bifurcation",
    "analysis.curves": "activations loss",
    "analysis.cycles": "LimitCycle limit_cycle",
    "analysis.diagram": "wiring",
    "analysis.equilibria": "FixedPoint FixedPoints fixed_points",
    "analysis.exponents": "Lyapunov lyapunov",
    "analysis.machines": "StateMachine state_machine",
    "analysis.matrices": "spectrum weights",
    "analysis.operators": "CurriedFunction Operators operators",
    "analysis.portraits": "phase_portrait",
    "analysis.reporting": "report",
    "analysis.representations": "Clusters Projection clusters discriminants principal_components",
    "analysis.state_plots": "dendrogram",
    "codegen.derivation": "Derivatives",
    "dsl.clusters": "flip_flop limit_cycle pulse quantum_unit toggle",
    "dsl.connections": "Connection End",
    "dsl.errors": "direction gradient_descent hints hybrid nodes_toward_targets position soft_start subsistence "
    "system_toward_target velocity",
    "dsl.expressions": "frozen grad named total unit",
    "dsl.failures": "BuildError DataError DeclarationError DivergenceError DynamoldError UnsettledError",
    "dsl.groups": "Inputs Layer Units Variable",
    "dsl.memory": "memory memory_energy thesis_memory",
    "dsl.parameters": "Normal Parameter Uniform",
    "dsl.symbols": "AtEnd DataSymbol Frozen Gradient Named ParameterSymbol Quantity Time Total Unit identity logistic "
    "relu softplus",
    "runtime.export": "export",
    "runtime.fit": "Fit Progress load",
    "runtime.model": "Model",
    "runtime.network": "Network",
    "runtime.optimizers": "Adam DeltaBarDelta SGD",
    "runtime.runs": "Run",
    "runtime.schedules": "Cosine Exponential Steps",
    "runtime.sequences": "elman jordan sequence_trials",
    "runtime.settings": "Settings",
    "runtime.sweeps": "Sweep sweep",
    "runtime.training": "train train_many",
    "runtime.trials": "End Trials",
}
_MOVED = {
    "dynamold.dsl.library.clusters": "dynamold.dsl.clusters",
    "dynamold.dsl.library.error_measures": "dynamold.dsl.errors",
}

_NETWORK = "name discrete parts equations terms error goal integrate"
_EQUATIONS = "dynamics start noise"
_PARTS = {
    "connection": "kind name ends mask symmetric sign rank trainable inits",
    "parameter": "kind name owner init trainable bounds",
    "data": "kind name owner",
    "state": "kind name owner",
    "inputs": "kind name size output",
    "units": "kind name size output bias decay",
    "layer": "kind name size output bias",
}


def module_name(module: str) -> str:
    return _MOVED.get(module, module)


def home(module: str, qualname: str) -> str:
    """Return the module name to use in a digest. For dynamold's own names, it does not change when they move."""
    package, _, path = module.partition(".")
    if package != _PACKAGE:
        return module
    name, layer = qualname.partition(".")[0], path.partition(".")[0]
    homes = [old for old, names in _MODULES.items() if name in names.split()]
    return f"{package}.{min(homes, key=lambda old: not old.startswith(layer), default=layer)}"


def network_record(record: dict[str, Any]) -> dict[str, Any]:
    """Drop the fields that were added after version 0.1 and that this record does not use."""
    return _trimmed(record, _NETWORK) | {
        "parts": [_trimmed(part, _PARTS.get(part["kind"], "")) for part in record["parts"]],
        "equations": {name: _trimmed(roles, _EQUATIONS) for name, roles in record["equations"].items()},
    }


def _trimmed(record: dict[str, Any], fields: str) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name in fields.split() or not _is_unused(value)}


def _is_unused(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_unused, value.values()))
    return value is None or (isinstance(value, list | tuple) and not value)
