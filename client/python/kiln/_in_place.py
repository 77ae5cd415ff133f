"""An embedded call's arguments as the extension takes them, with each tensor where it lies if that can be."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kiln import _foreign
from kiln._dtypes import STORAGE, Tensor, loaded_torch
from kiln._inputs import Inputs
from kiln._operand import Operand, check_host_output, encoded_settings, outputs_of
from kiln._schema import Operator
from kiln._views import array_view, is_plain, torch_view
from kiln.errors import BadType

NO_GPU = -1
# The types of tensor that the extension reads by itself. PyTorch's join them at their first use.
DIRECT_TYPES: list[type] = [np.ndarray]


class Arguments(NamedTuple):
    values: Mapping[str, Any]
    outputs: dict[str, Operand]
    like: Tensor  # the results are of its kind
    has_torch: bool
    gpu: int  # of PyTorch's tensors


class _TorchFacts:
    """PyTorch has no public way to give a raw stream or raw memory quickly."""

    def __init__(self) -> None:
        torch = loaded_torch()
        self.has_exchange_api = hasattr(torch.Tensor, "__dlpack_c_exchange_api__")
        if self.has_exchange_api:
            DIRECT_TYPES.extend((torch.Tensor, torch.nn.Parameter))
        self.count_threads = torch.get_num_threads
        self._core = torch._C

    def stream(self, gpu: int) -> Any:
        core = self._core
        return (
            core._cuda_getCurrentRawStream(gpu),
            core._cuda_cudaCachingAllocator_raw_alloc,
            core._cuda_cudaCachingAllocator_raw_delete,
        )


torch_facts = functools.cache(_TorchFacts)


def converted(
    operator: Operator, parameters: Mapping[str, Any], out: Mapping[str, Tensor] | None, is_fresh: bool
) -> Arguments:
    inputs, outputs = Inputs(operator, parameters), outputs_of(out, is_fresh)
    for name, output in outputs.items():
        # The engine checks the others for overlap itself.
        if output.array is not None and not is_plain(output.array):
            check_host_output(name, output, inputs.tensors, outputs, operator)
            output.staged = np.empty(output.array.shape, STORAGE[output.dtype])
    values, has_torch, gpu = encoded_settings(inputs.settings), False, NO_GPU
    values.update((name, native_tensor(name, operand)) for name, operand in inputs.tensors.items())
    for operand in (*inputs.tensors.values(), *outputs.values()):
        if operand.dtype and not isinstance(operand.tensor, np.ndarray):
            has_torch, gpu = True, operand.tensor.get_device() if operand.tensor.is_cuda else gpu
    operands = (*inputs.tensors.values(), *outputs.values())
    if gpu != NO_GPU and not all(operand.dtype for operand in operands):
        raise BadType(
            "found GPU tensors of PyTorch and of another library, whose streams differ; convert them with "
            "torch.from_dlpack"
        )
    return Arguments(values, outputs, None if inputs.as_numpy else inputs.like, has_torch, gpu)


def native_tensor(name: str, operand: Operand) -> Any:
    if operand.array is not None:
        return array_view(operand.array if operand.staged is None else operand.staged, operand.dtype)
    if not operand.dtype:
        return _foreign.capsule_of(name, operand.tensor)
    return operand.tensor if torch_facts().has_exchange_api else torch_view(operand.tensor, operand.dtype)
