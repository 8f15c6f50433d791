"""Named tensors that stay on the device, and the segments that compute them.

A segment is a function `segment(workspace, *options)` that reads and writes the workspace's tensors through stages and
torch operations, and never reads a value on the host. So a GPU can replay it as one graph. A frame is one `upload`, a
few `launch` calls, and one `download`.
"""

from collections.abc import Callable, Hashable
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from coreMatch_ros.engines.torch_modes import plain_torch

if TYPE_CHECKING:
    from coreMatch_ros.engines.base import Engine

Segment = Callable[..., None]
ALIGNMENT_BYTES = 256


class Workspace:
    """On a CPU, where a transfer copies nothing."""

    def __init__(self, engine: "Engine") -> None:
        self.engine = engine
        self._tensors: dict[str, Tensor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        self._tensors[name] = tensor

    def upload(self, arrays: dict[str, Any]) -> None:
        """The caller must not change the arrays while segments may still read them."""
        self.engine.call_counts["uploads"] += 1
        self._tensors |= {name: torch.from_numpy(np.require(x, requirements=["C", "W"])) for name, x in arrays.items()}

    def launch(self, segment: Segment, *options: Hashable) -> None:
        with plain_torch(self.engine.device):
            self.engine.run_segment(segment, self, options)

    def download(self, *names: str) -> list[np.ndarray]:
        self.engine.call_counts["downloads"] += 1
        return [self._tensors[name].numpy() for name in names]


class UploadBuffer:
    """Pinned memory for a set of arrays, and its copy on the device. It serves any subset of them too."""

    def __init__(self, arrays: dict[str, np.ndarray], device: torch.device) -> None:
        sizes = [-(-array.nbytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES for array in arrays.values()]
        self._on_host = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=device.type == "cuda")
        self._on_device = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
        self._arrays: dict[str, np.ndarray] = {}
        self._spans = dict(zip(arrays, pairwise(accumulate(sizes, initial=0)), strict=True))
        self.tensors: dict[str, Tensor] = {}
        parts = zip(arrays.items(), self._on_host.split(sizes), self._on_device.split(sizes), strict=True)
        for (name, array), on_host, on_device in parts:
            self._arrays[name] = on_host.numpy()[: array.nbytes].view(array.dtype).reshape(array.shape)
            dtype = torch.from_numpy(self._arrays[name]).dtype
            self.tensors[name] = on_device[: array.nbytes].view(dtype).view(array.shape)

    def fits(self, arrays: dict[str, np.ndarray]) -> bool:
        return all(
            name in self._arrays and (self._arrays[name].shape, self._arrays[name].dtype) == (x.shape, x.dtype)
            for name, x in arrays.items()
        )

    def send(self, arrays: dict[str, np.ndarray]) -> None:
        """One copy, of the bytes from the first of these arrays to the last."""
        for name, array in arrays.items():
            self._arrays[name][...] = array
        start, end = min(self._spans[name][0] for name in arrays), max(self._spans[name][1] for name in arrays)
        self._on_device[start:end].copy_(self._on_host[start:end], non_blocking=True)


class DeviceWorkspace(Workspace):
    """Each name and shape has one buffer at a fixed address, and each transfer is one copy."""

    def __init__(self, engine: "Engine") -> None:
        super().__init__(engine)
        self._buffers: dict[Hashable, Tensor] = {}
        self._upload_buffers: list[UploadBuffer] = []
        self._in_flight: set[str] = set()  # the names whose pinned memory the device may still be reading

    def __getitem__(self, name: str) -> Tensor:
        tensor = self._tensors[name]
        return tensor.view_as(tensor)  # a new object, so that no stage takes it for the contents that it last copied in

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        key = name, tensor.shape, tensor.dtype
        if key not in self._buffers:
            self._buffers[key] = torch.empty_like(tensor)
        self._tensors[name] = self._buffers[key]
        self._buffers[key].copy_(tensor)

    def upload(self, arrays: dict[str, Any]) -> None:
        """Tensors among the values are on the device already."""
        on_host = {name: x for name, x in arrays.items() if isinstance(x, np.ndarray)}
        with plain_torch(self.engine.device):
            for name in arrays.keys() - on_host.keys():
                self[name] = arrays[name]
            if not on_host:
                return
            buffer = next((buffer for buffer in self._upload_buffers if buffer.fits(on_host)), None)
            if buffer is None:
                self._upload_buffers.append(buffer := UploadBuffer(on_host, self.engine.device))
            if not self._in_flight.isdisjoint(on_host):
                self.engine.wait()
            buffer.send(on_host)
        self.engine.call_counts["uploads"] += 1
        self._in_flight.update(on_host)
        self._tensors |= {name: buffer.tensors[name] for name in on_host}

    def download(self, *names: str) -> list[np.ndarray]:
        arrays = self.engine.download_all(*(self._tensors[name] for name in names))
        self._in_flight.clear()
        return arrays
