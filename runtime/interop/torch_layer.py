"""A model as a PyTorch module, whose backward pass is the kernel's adjoint."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch

from ...dsl import values
from ...dsl.exceptions import DataError, DynamoldError
from ..data.rows import Labels
from ..data.trials import Trials
from ..execution.executor import Options
from ..execution.packing import Params
from ..execution.runs import ByGroup
from ..model import Model
from .exchange import ArrayType
from .layer import Key, PreparedLayer, arguments, bounds, layer_for, row_labels, symmetrised, with_labels


class TorchLayer(torch.nn.Module):
    """A model as a PyTorch module, as returned by `dm.as_torch`. Its constructor is private.

    The model's trainable parameters are the module's parameters, and the others are its buffers.

    Attributes:
        model: The `Model` that it runs.
    """

    def __init__(self, model: Model, params: Mapping[str, Any], threads: int | None, memory: float | None) -> None:
        super().__init__()
        self.model, self._threads, self._memory = model, threads, memory
        self._paths: dict[str, tuple[str, ...]] = {}
        self._rows = _RowLabels(labels) if (labels := row_labels(params)) else None
        declared = model._executor.network.parameters
        words = {word for name in declared for word in name.split(".")}
        taken = set(dir(self))

        def free(word: str) -> str:
            """Append underscores to a name such as "type" or "training", which is already an attribute of a module."""
            result = word
            while result in taken or (result != word and result in words):
                result += "_"
            return result

        given = {name: _numpy(_tensor(x, f"params[{name!r}]")) for (_, name), x in arguments(params=params).items()}
        packing = model._executor.packing_for(given)
        for name, value in packing.unpack(packing.pack(given)).items():
            # One submodule for each part before a dot keeps "h.bias" as the name in named_parameters and state_dict.
            *parents, last = self._paths[name] = tuple(map(free, name.split(".")))
            owner: torch.nn.Module = self
            for word in parents:
                if not hasattr(owner, word):
                    owner.add_module(word, torch.nn.Module())
                owner = getattr(owner, word)
            if declared[name].trainable:
                owner.register_parameter(last, torch.nn.Parameter(torch.tensor(value)))
            else:
                owner.register_buffer(last, torch.tensor(value))

    @torch.compiler.disable  # the compiler works around this method, since it cannot trace the kernel
    def forward(
        self,
        trials: Trials,
        data: Mapping[str, Any] | None = None,
        start: Mapping[str, Any] | None = None,
        *,
        seed: int | None = 0,
        noise: bool = True,
    ) -> dict[str, torch.Tensor]:
        """Run the model. The result is differentiable with respect to the module's parameters, `data` and `start`.

        Args:
            trials: The `Trials` to run.
            data: Tensors by name that replace the trials' own data.
            start: Tensors by state variable that replace the trials' own starts.
            seed: The seed of the noise. With None, each call draws a new one from PyTorch's generator.
            noise: If False, run without noise.

        Returns:
            The groups' activations and the outputs by name, each of shape `(trials, samples, units)`, and 0 past the
            end of a trial. They have the dtype of the tensors in `data` and `start`, or else of the module.

        Raises:
            DataError: If the tensors or trials do not match the model, a tensor is not on the CPU, or the module is
                float64 and the model float32.
            DivergenceError: If the run is not finite.
        """
        own = self._tensors()
        given = arguments(params=symmetrised(self.model, own), data=data, start=start)
        tensors = {key: _tensor(value, f"{key[0]}[{key[1]!r}]") for key, value in given.items()}
        dtype = next((tensor.dtype for tensor in own.values()), getattr(torch, self.model.dtype))
        if dtype == torch.float64 and self.model.dtype == "float32":
            raise DataError(
                "The module is float64, but its model computes in float32. "
                'Compile the network with dtype="float64", or call .float() on the module.'
            )
        if seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))
        entering = [
            x for (kind, _), x in given.items() if kind != "params" and torch.is_tensor(x) and x.is_floating_point()
        ]
        dtype = functools.reduce(torch.promote_types, (x.dtype for x in entering)) if entering else dtype
        forms = {key: ArrayType(tuple(x.shape), x.dtype == torch.float64) for key, x in tensors.items()}
        options = Options(seed, noise, self._threads, self._memory)
        layer = layer_for(self.model, trials, forms, self._labels(), dtype == torch.float64, options)
        results = _Run.apply(layer, int(seed), *tensors.values())
        return ByGroup({name: result.to(dtype) for name, result in zip(layer.results, results, strict=True)})

    @property
    def params(self) -> Params:
        """A copy of the current parameters as NumPy arrays, for `model.simulate`, `dm.train` and the analyses."""
        arrays = {name: _numpy(_tensor(x, f"params[{name!r}]")) for name, x in self._tensors().items()}
        copies = {name: np.array(x, self.model.dtype) for name, x in symmetrised(self.model, arrays).items()}
        return with_labels(copies, self._labels())

    @torch.no_grad()
    def project(self) -> None:
        """Clip the parameters in place to their bounds and signs, and restore symmetry. Call it after each step."""
        tensors, ranges = self._tensors(), bounds(self.model)
        for name, value in symmetrised(self.model, tensors).items():
            if name in ranges:
                value = value.clamp(*(value.new_tensor(end) for end in ranges[name]))
            tensors[name].copy_(value)

    def extra_repr(self) -> str:
        return repr(self.model)

    def _labels(self) -> dict[str, Labels]:
        return {} if self._rows is None else self._rows.labels

    def _tensors(self) -> dict[str, torch.Tensor]:
        """Read the tensors as attributes, since that is where functional_call and parametrisations put their values."""
        return {name: getattr(self.get_submodule(".".join(path[:-1])), path[-1]) for name, path in self._paths.items()}


class _RowLabels(torch.nn.Module):
    """Stores the row labels in state_dict, so that loaded rows stay matched to their subjects."""

    def __init__(self, labels: dict[str, Labels]) -> None:
        super().__init__()
        self.labels = labels

    def get_extra_state(self) -> dict[str, Labels]:
        return dict(self.labels)

    def set_extra_state(self, state: dict[str, Labels]) -> None:
        self.labels = dict(state)


def _tensor(value: Any, what: str) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return torch.from_numpy(np.array(values.real_array(value, what)))
    if value.device.type != "cpu":
        raise DataError(
            f"{what} is on the device {value.device}, and dynamold runs on the CPU. Keep this module there, and move "
            "what enters it with .cpu(); gradients pass through the move."
        )
    if value.is_complex() or value.layout != torch.strided:
        raise DataError(f"{what} is {value.dtype} in the layout {value.layout}. Use a dense tensor of real numbers.")
    if value.dtype in (torch.float32, torch.float64):
        return value
    return value.float() if value.is_floating_point() else value.double()


def _numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def _words(seed: int) -> np.ndarray:
    return np.array([seed], np.int64)


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(layer: PreparedLayer, seed: int, *tensors: torch.Tensor) -> tuple[Any, ...]:
        arrays = [_numpy(tensor) for tensor in tensors]
        results, finite = layer.forward(tuple(layer.results))([_words(seed), *arrays])
        if not finite:
            layer.raise_failure(arrays, seed)
        layer.warn_of(arrays, None)
        return tuple(map(torch.from_numpy, results))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.layer, ctx.seed, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[Any, ...]:
        used = {name: x for name, x in zip(ctx.layer.results, cotangents, strict=True) if x is not None}
        wanted = tuple(itertools.compress(ctx.layer.forms, ctx.needs_input_grad[2:]))
        pull = _Pullback.apply if torch.is_grad_enabled() else _Pullback.forward
        slopes = pull(_Request(ctx.layer, ctx.seed, tuple(used), wanted), *ctx.saved_tensors, *used.values())
        return None, None, *map(dict(zip(wanted, slopes, strict=True)).get, ctx.layer.forms)

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> NoReturn:
        raise DynamoldError(
            "dm.as_torch gives derivatives in reverse mode, and this asks for forward mode. "
            "Use backward(), or model.sensitivities."
        )


@dataclass
class _Request:
    """PyTorch passes this along without looking inside."""

    layer: PreparedLayer
    seed: int
    names: tuple[str, ...]
    wanted: tuple[Key, ...]


class _Pullback(torch.autograd.Function):
    """Refuses a second derivative. PyTorch's once_differentiable would return 0 if the cotangents are constant."""

    @staticmethod
    def forward(request: _Request, *tensors: torch.Tensor) -> tuple[Any, ...]:
        layer, arrays, count = request.layer, [_numpy(tensor) for tensor in tensors], len(request.layer.forms)
        slopes, finite = layer.backward(request.names, request.wanted)([_words(request.seed), *arrays])
        if not (finite and all(np.isfinite(x).all() for x in slopes)):
            layer.raise_failure(arrays[:count], request.seed, dict(zip(request.names, arrays[count:], strict=True)))
        layer.warn_of(arrays, request.wanted)
        return tuple(map(torch.from_numpy, slopes))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        raise DynamoldError(
            "dm.as_torch gives first derivatives, and this asks for a second derivative. "
            "Take finite differences of the gradient instead."
        )
