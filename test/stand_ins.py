"""CUDA graphs and TensorRT, imitated on the CPU, so that the GPU engines' own code runs with no GPU.

A capture records torch's operations and leaves garbage in their outputs, as a real one runs nothing. A replay repeats
them into the same buffers, with Python numbers frozen, after spoiling the buffers of every graph in its pool. Reading a
value on the host fails a capture. A replay fails if a tensor that it reads has been freed, or its cuBLAS workspace.
Kernels, the order between streams and pinned memory are not modelled.
"""

import ctypes
import sys
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from coreMatch_ros import Matcher
from coreMatch_ros.engines import base, choice
from coreMatch_ros.engines.runtimes import import_onnxruntime

SMALL = {"device": "cpu", "precision": "float32", "max_pixels": 320 * 256}  # most CPUs are very slow in float16
TINY = {**SMALL, "max_pixels": 160 * 128}
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
NEED_THE_HOST = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "is_nonzero", "lift_fresh"}
events = Counter()  # captures, evictions, replays; builds, executions


def tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def memory(x):
    return x.untyped_storage().data_ptr()


def alias(x):
    """The same memory, without keeping the tensor that owns it alive."""
    with torch.inference_mode():
        return torch.empty(0, dtype=x.dtype).set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())


class Stream:
    """Its cuBLAS workspace is born at its first work: in the pool if that is a capture, and else in ordinary memory."""

    cuda_stream = 0

    def __init__(self, device=None):
        self.workspace = None

    def work(self, capturing):
        self.workspace = self.workspace or SimpleNamespace(in_pool=capturing, freed=False)
        return self.workspace

    def wait_stream(self, other):
        pass

    def clear_workspace(self):
        if self.workspace:
            self.workspace.freed = not self.workspace.in_pool
        self.workspace = None


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.overwritten = []  # what the capture wrote to, with its earlier values
        self.calls, self.own, self.borrowed, self.stream, self.spoiled = [], set(), [], None, False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation.overloadpacket.__name__ in NEED_THE_HOST:
            raise RuntimeError(f"{operation} is not permitted when a stream is capturing")
        if operation.overloadpacket.__name__ == "copy_" and memory(args[0]) not in self.own:
            self.overwritten.append((alias(args[0]), args[0].clone()))
        result, given = operation(*args, **kwargs), tensors((args, kwargs))
        fresh = [alias(x) if memory(x) not in set(map(memory, given)) else None for x in tensors(result)]
        self.borrowed += [weakref.ref(x if x._base is None else x._base) for x in given if memory(x) not in self.own]
        self.own |= {memory(x) for x in fresh if x is not None}
        if operation._schema.is_mutable or any(x is not None for x in fresh):  # the rest are views
            self.calls.append((operation, *tree_map_only(torch.Tensor, alias, (args, kwargs)), fresh))
        return result

    def spoil(self):
        for *_, fresh in self.calls if not self.spoiled else []:
            for x in tensors(fresh):
                x.untyped_storage().fill_(0xFF)  # NaN, or -1
        self.spoiled = True

    def replay(self):
        events["replays"] += 1
        assert not self.workspace.freed, "illegal memory access: the cuBLAS workspace was freed"
        assert all(owner() is not None for owner in self.borrowed), "illegal memory access: an input was freed"
        for other in self.pool:
            other.spoil()
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for operation, args, kwargs, fresh in self.calls:
                for buffer, value in zip(fresh, tensors(operation(*args, **kwargs)), strict=True):
                    if buffer is not None:
                        buffer.copy_(value)
        self.spoiled = False

    def __del__(self):
        if self.stream:
            events["evictions"] += 1
            self.stream.clear_workspace()


@contextmanager
def capture(graph, pool, stream, capture_error_mode):
    events["captures"] += 1
    graph.stream, graph.workspace, graph.pool = stream, stream.work(capturing=True), pool
    with graph:
        yield
    with torch.inference_mode():
        while graph.overwritten:
            buffer, values = graph.overwritten.pop()
            buffer.copy_(values)
    pool.add(graph)
    graph.spoil()


def on_stream(stream):
    stream.work(capturing=False)
    return nullcontext()


@contextmanager
def gpu_on_the_cpu():
    """Inside this, the device `cpu` has the GPU's engines and window counts."""
    default_stream = Stream()
    fakes = {
        "CUDAGraph": Graph,
        "graph": capture,
        "graph_pool_handle": weakref.WeakSet,
        "Stream": Stream,
        "stream": on_stream,
        "current_stream": lambda device=None: default_stream,
        "device": lambda device: nullcontext(),
        "get_device_name": lambda device: "stand-in",
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **fakes))
        stack.enter_context(mock.patch.dict(choice.ENGINES, cpu=choice.ENGINES["cuda"]))
        events.clear()
        yield events


def eager_gpu_matcher(**settings):
    """What the graph engine runs, with no graphs."""

    class Eager(base.Engine):
        def __init__(self, network, device, precision):
            super().__init__(network, device, precision, fused=True)

    with mock.patch.dict(choice.ENGINES, cpu={"torch": (Eager, ("float32",))}):
        return Matcher(**settings)


class Plan:
    """A TensorRT engine and its execution context in one. The plan is the ONNX graph, after the builder's version."""

    def __init__(self, graph):
        self.session = import_onnxruntime().InferenceSession(graph, providers=["CPUExecutionProvider"])
        self.ports = {port.name: port for port in (*self.session.get_inputs(), *self.session.get_outputs())}
        self.addresses = {}

    def create_execution_context(self):
        return self

    def get_tensor_shape(self, name):
        return self.ports[name].shape

    def get_tensor_dtype(self, name):
        return {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}[
            self.ports[name].type
        ]

    def set_tensor_address(self, name, address):
        shape, kind = self.get_tensor_shape(name), np.dtype(self.get_tensor_dtype(name))
        buffer = (ctypes.c_char * int(np.prod(shape) * kind.itemsize)).from_address(address)
        self.addresses[name] = np.frombuffer(buffer, kind).reshape(shape)

    def execute_async_v3(self, stream):
        events["executions"] += 1
        feed = {port.name: self.addresses[port.name] for port in self.session.get_inputs()}
        for port, value in zip(self.session.get_outputs(), self.session.run(None, feed), strict=True):
            self.addresses[port.name][...] = value + (self.fault if port.name == "anchored" else 0)
        return True


class FakeTensorRt:
    """The calls of TensorRT 10 that the engine makes, over ONNX Runtime."""

    __spec__, __version__ = ModuleSpec("tensorrt", None), "10"
    float32, float16 = np.float32, np.float16
    Logger = mock.Mock()
    NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)

    def __init__(self):
        self.plan_format = 1  # a plan of another is refused, as after a change of driver
        self.fault = 0  # pixels by which the refiners that are built from now on are wrong
        self.Builder = self.Runtime = lambda logger: self
        self.OnnxParser = lambda network, logger: SimpleNamespace(parse=lambda graph: network.append(graph) or True)

    def create_network(self, flags):
        return []

    def create_builder_config(self):
        return None

    def build_serialized_network(self, network, config):
        events["builds"] += 1
        return bytes([self.plan_format, self.fault]) + network[0]

    def deserialize_cuda_engine(self, plan):
        if plan[0] != self.plan_format:
            return None
        engine = Plan(plan[2:])
        engine.fault = plan[1]
        return engine


@contextmanager
def tensorrt_on_the_cpu():
    sys.modules["tensorrt"], real = FakeTensorRt(), sys.modules.get("tensorrt")
    try:
        with gpu_on_the_cpu():
            yield sys.modules["tensorrt"]
    finally:
        sys.modules.pop("tensorrt")
        sys.modules.update({"tensorrt": real} if real else {})
