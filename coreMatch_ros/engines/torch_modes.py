"""Isolates the engines from the caller's torch modes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def plain_torch(device: torch.device) -> Iterator[None]:
    """Autocast would round coordinates, and inference mode would make buffers read-only."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False),
    ):
        yield
