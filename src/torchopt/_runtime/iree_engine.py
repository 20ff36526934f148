"""Runs an artifact on IREE. On a CPU, it shares memory with the caller wherever that is safe."""

from __future__ import annotations

import os
import re
import weakref
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from iree import runtime
from iree.runtime._binding import disable_leak_checker

from torchopt._core.safetensors import Entry, Files, Layout, find_weights, write_entries
from torchopt._driver.files import write_atomically
from torchopt._runtime.artifact import WEIGHTS_SCOPE, Artifact
from torchopt._runtime.iree_devices import cause_of, check_cpu, device_for, usable_cores
from torchopt._runtime.signature import Signature
from torchopt._runtime.values import numpy_dtype

_ALIGNMENT = 64  # which IREE's kernels rely on
_MEMORY = int(runtime.MemoryType.DEVICE_LOCAL)
_HOST_MEMORY = _MEMORY | int(runtime.MemoryType.HOST_VISIBLE)
_USAGE = int(runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING)

disable_leak_checker()  # `torch.compile` keeps its programs until the process ends


class _Session(NamedTuple):
    process: int
    device: Any
    allocator: Any
    context: Any
    module: Any


class IreeEngine:
    def __init__(self, artifact: Artifact, weights: Files, threads: int | None) -> None:
        self._artifact, self.manifest = artifact, artifact.manifest
        self._is_on_host = self.manifest.device == "cpu"
        self.threads = threads or (1 if self.manifest.is_small else usable_cores())
        self._weights = find_weights(weights, self.manifest.weights)
        self._shapes: dict[str, list[tuple[int, ...]]] = {}
        if self._is_on_host:
            check_cpu(artifact)
        self._session = self._start()
        weakref.finalize(self, self._session.allocator.trim).atexit = False

    def _start(self) -> _Session:
        device, instance = device_for(self.manifest.device, self.threads), _instance()
        try:
            module = runtime.VmModule.wrap_buffer(instance, self._artifact.data)
            modules = [runtime.create_hal_module(instance, device), module]
            if self._weights:
                modules.insert(0, runtime.create_io_parameters_module(instance, _provider(self._weights)))
            context = runtime.VmContext(instance, modules)
        except (RuntimeError, ValueError) as error:
            raise RuntimeError(f"IREE cannot load the program: {cause_of(error)}") from None
        device.allocator.trim()
        return _Session(os.getpid(), device, device.allocator, context, module)

    def call(
        self, signature: Signature, arguments: Sequence[np.ndarray], state: Sequence[Any]
    ) -> tuple[list[np.ndarray], list[Any]]:
        if self._session.process != os.getpid():
            self._session = self._start()
        session, shapes = self._session, [array.shape for array in arguments]
        if self._shapes.setdefault(signature.name, shapes) != shapes:
            self._shapes[signature.name] = shapes
            session.allocator.trim()  # the buffers that it kept have other sizes
        given, returned = runtime.VmVariantList(len(arguments) + len(state)), runtime.VmVariantList(1)
        spans, shared = _Spans(), {}
        overwritten = self.manifest.overwritten.get(signature.name, ())
        for at, (array, slot) in enumerate(zip(arguments, signature.arguments)):
            if slot.shape is None:
                (given.push_float if array.dtype.kind == "f" else given.push_int)(array.item())
            elif at not in overwritten and (address := self._shareable_address(array)):
                shared[at] = address
                spans.add(address, array.nbytes)
                buffer = session.allocator.import_host_allocation(_carrier(array), _HOST_MEMORY, _USAGE)
                given.push_ref(runtime.HalBufferView(buffer, array.shape, _element_type(array.dtype)))
            else:
                given.push_ref(self.hold(array))
        for held in state:
            given.push_ref(held)
        try:
            session.context.invoke(session.module.lookup_function(signature.name), given, returned)
        except (RuntimeError, ValueError, IndexError) as error:
            raise RuntimeError(f"the program failed: {cause_of(error)}") from None
        homes = {result: at for at, result in signature.written if at in shared}
        results = []
        for at, slot in enumerate(signature.results):
            if slot.shape is None:
                results.append(np.array(returned.get_variant(at), numpy_dtype(slot.held_as)))
                continue
            array = self._on_host(returned.get_as_object(at, runtime.HalBufferView), numpy_dtype(slot.held_as))
            if at in homes and (_address(array), array.shape) == (shared[homes[at]], shapes[homes[at]]):
                results.append(arguments[homes[at]])
            else:
                results.append(array if spans.claim(array) else array.copy())
        return results, [
            self._as_state(returned.get_as_object(at, runtime.HalBufferView), numpy_dtype(slot.held_as), spans)
            for at, slot in enumerate(signature.state, len(results))
        ]

    def hold(self, array: np.ndarray) -> Any:
        session, data = self._session, _carrier(np.asarray(array, order="C"))
        return session.allocator.allocate_buffer_copy(_MEMORY, _USAGE, session.device, data, _element_type(array.dtype))

    def read(self, held: Any, dtype: np.dtype) -> np.ndarray:
        return self._on_host(held, dtype).copy()

    def save(self, path: str) -> None:
        write_atomically(path, memoryview(self._artifact.data))

    def flags_for_tools(
        self, folder: str, signature: Signature, arguments: Sequence[np.ndarray], state: Sequence[Any]
    ) -> list[str]:
        """With these, IREE's own commands make the same call. The files that they need go into the folder."""
        self.save(module := os.path.join(folder, "module.vmfb"))
        flags = [f"--module={module}", f"--function={signature.name}", "--device_allocator=caching"]
        flags += [
            f"--device=local-{'sync' if self.threads == 1 else 'task'}",
            f"--task_topology_group_count={self.threads}",
        ]
        if self._weights:
            entries = {
                name: entry._replace(layout=Layout("U8", (entry.layout.size,), entry.layout.size))
                for name, entry in self._weights.items()
            }
            write_entries(weights := os.path.join(folder, "weights.safetensors"), entries, {})
            flags.append(f"--parameters={WEIGHTS_SCOPE}={weights}")
        held = [self.read(each, numpy_dtype(slot.held_as)) for each, slot in zip(state, signature.state)]
        for at, (array, slot) in enumerate(zip([*arguments, *held], signature.arguments + signature.state)):
            array.tofile(path := os.path.join(folder, f"{at}.bin"))
            element = re.sub(r"loat|u(?=int)|nt|omplex", "", array.dtype.name).replace("bool", "i1")
            type_ = "x".join([*map(str, array.shape), element])
            flags.append(f"--input={array.item()}" if slot.shape is None else f"--input={type_}=@{path}")
        return flags

    def _shareable_address(self, array: np.ndarray) -> int:
        """0 if the array must be copied."""
        flags = array.flags
        address = _address(array) if self._is_on_host and array.size and flags.c_contiguous and flags.writeable else 0
        return 0 if address % _ALIGNMENT else address

    def _on_host(self, view: Any, dtype: np.dtype) -> np.ndarray:
        shape = view.shape
        if 0 in shape:
            return np.empty(shape, dtype)
        if self._is_on_host:
            return view.map().asarray(shape, dtype)
        data = runtime.HalBufferView(view.get_buffer(), [view.byte_length], runtime.HalElementType.UINT_8)
        return np.array(runtime.DeviceArray(self._session.device, data).to_host()).view(dtype).reshape(shape)

    def _as_state(self, view: Any, dtype: np.dtype, spans: _Spans) -> Any:
        """The next call may write to it, so nothing else may lie in its memory."""
        if not self._is_on_host:
            return view
        array = self._on_host(view, dtype)
        return view if spans.claim(array) else self.hold(array)


class _Spans(list[tuple[int, int]]):
    """The memory that has an owner. IREE returns one buffer twice, or an argument's, where two values are equal."""

    def add(self, start: int, size: int) -> None:
        end = start + size
        at = bisect_left(self, (start, end))
        if at and self[at - 1][1] > start:
            at -= 1
        while at < len(self) and self[at][0] < end:  # arguments may overlap
            other_start, other_end = self.pop(at)
            start, end = min(start, other_start), max(end, other_end)
        self.insert(at, (start, end))

    def claim(self, array: np.ndarray) -> bool:
        """False if some of the array's memory has an owner already."""
        count = len(self)
        self.add(_address(array), array.nbytes)
        return len(self) > count


def _address(array: np.ndarray) -> int:
    return array.ctypes.data


def _carrier(array: np.ndarray) -> np.ndarray:
    """Python's buffers know only NumPy's own dtypes."""
    return array if array.dtype.isbuiltin == 1 else array.view(f"i{array.itemsize}")


@cache
def _element_type(dtype: np.dtype) -> int:
    name = "BOOL_8" if dtype.kind == "b" else dtype.name.upper().replace("FN", "_FN")
    for word in ("FLOAT", "INT", "COMPLEX"):
        name = name.replace(word, word + "_")
    if not hasattr(runtime.HalElementType, name):
        raise RuntimeError(f"IREE takes no tensors of {dtype}")
    return int(getattr(runtime.HalElementType, name))


@cache
def _instance() -> Any:
    return runtime.VmInstance()


def _provider(weights: dict[str, Entry]) -> Any:
    index, handles = runtime.ParameterIndex(), {}
    for name, entry in weights.items():
        if entry.path not in handles:
            with open(entry.path, "rb") as file:
                handles[entry.path] = runtime.FileHandle.wrap_fd(file.fileno())
        index.add_from_file_handle(name, handles[entry.path], entry.layout.size, offset=entry.offset)
    return index.create_provider(scope=WEIGHTS_SCOPE)
