"""Counts the work that a GPU is given, on tensors without values, so that any machine can print it.

A small GPU is bound by launches and by memory traffic. Each torch operation counts as one launch, which reads all of
its inputs and writes its outputs. cuDNN adds a convolution's bias in a second one. Sampling a grid counts only what it
writes.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from coreMatch_ros.config.settings import MatcherSettings
from coreMatch_ros.engines.base import NUMPY_TYPES, Engine
from coreMatch_ros.engines.pair_runner import PairRunner
from coreMatch_ros.engines.workspace import Segment, Workspace
from coreMatch_ros.imaging.view import Picture, Size, resized_views
from coreMatch_ros.matching.inference import window_count
from coreMatch_ros.network.constants import constants_kept_in
from coreMatch_ros.network.model import CoReMatch

WITHOUT_A_KERNEL = ("_unsafe_view", "new_empty", "empty_like")


@dataclass
class Work:
    operations: int = 0
    bytes_moved: int = 0


def size_in_bytes(*trees: Any) -> int:
    return sum(x.nbytes for x in tree_leaves(trees) if isinstance(x, Tensor))


class Counting(TorchDispatchMode):
    def __init__(self, work: Work) -> None:
        super().__init__()
        self._work = work

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operation(*args, **(kwargs or {})), operation.overloadpacket.__name__
        if operation.is_view or name in WITHOUT_A_KERNEL:
            return result
        self._work.operations += 1
        self._work.bytes_moved += size_in_bytes(result)
        if name == "copy_":
            self._work.bytes_moved += size_in_bytes(args[1])
        elif not name.startswith("grid_sampler"):
            self._work.bytes_moved += size_in_bytes(args, {**(kwargs or {}), "out": None})
        if name == "convolution":
            if args[2] is not None:
                self._work.operations += 1
                self._work.bytes_moved += 2 * result.nbytes
            return result.contiguous(memory_format=torch.channels_last)  # as cuDNN leaves it, and meta tensors do not
        return result


class FusedAttention(TorchFunctionMode):
    """On a GPU attention is one kernel that stores no scores. An operation of the same traffic takes its place."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.scaled_dot_product_attention:
            return torch.addcmul(*args[:3])
        return function(*args, **(kwargs or {}))


class CountingEngine(Engine):
    """Counts each segment in half precision. Its downloads are zeros."""

    def __init__(self, network: CoReMatch) -> None:
        super().__init__(network, torch.device("meta"), "float16", fused=True)
        self.work = Work()

    def run(self, stage: str, *inputs: Tensor, keep: bool = True) -> tuple[Tensor, ...]:
        return self.stages[stage](*inputs)

    def run_segment(self, segment: Segment, workspace: Workspace, options: tuple[Hashable, ...]) -> None:
        with FusedAttention(), constants_kept_in({}):
            segment(workspace, *options)  # makes the constants, as a stream's warm-up does
            with Counting(self.work):
                segment(workspace, *options)

    def download(self, tensor: Tensor) -> np.ndarray:
        return np.zeros(tensor.shape, NUMPY_TYPES[tensor.dtype])


def count_pair_work(network: CoReMatch, size: Size, settings: MatcherSettings) -> Work:
    """One pass over two images of this size, from their upload to the checks."""
    engine = CountingEngine(network)
    first, second = resized_views([Picture(np.zeros(size[::-1], np.uint8))] * 2, settings.max_pixels)
    PairRunner(engine).match((first, second), window_count(first, settings), settings)
    return engine.work
