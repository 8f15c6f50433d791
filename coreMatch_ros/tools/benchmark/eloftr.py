"""Efficient LoFTR's architecture from `transformers`, made as fast as it allows. Its weights are random."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import EfficientLoFTRConfig, EfficientLoFTRForKeypointMatching

from coreMatch_ros.engines.cuda_graphs import CapturedStage, InputBuffer, Recorder

FINE_SHARE = 0.25  # of the coarse cells go through the fine stage, as on a pair that overlaps well


class Timed(nn.Module):
    """The stock model refines every cell, matched or not. This refines a realistic number, with no host tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.model: Any = EfficientLoFTRForKeypointMatching(EfficientLoFTRConfig())
        for parent in list(self.model.modules()):
            for name, block in list(parent.named_children()):
                if type(block).__name__ == "EfficientLoFTRRepVGGBlock":  # its three branches merge into one convolution
                    conv = block.conv1.conv
                    merged = nn.Conv2d(conv.in_channels, conv.out_channels, 3, conv.stride, 1)
                    setattr(parent, name, nn.Sequential(merged, nn.ReLU(inplace=True)))

    def forward(self, canvases: Tensor) -> tuple[Tensor]:
        """(2, H, W) uint8 to (1, 2, N, 2) points."""
        half = canvases.is_cuda
        with torch.autocast(canvases.device.type, torch.float16, enabled=half, cache_enabled=False):
            coarse, *finer = self.model.efficientloftr(canvases[None, :, None] / 255).feature_maps
            width = coarse.shape[-1]
            first, second = (coarse[0].flatten(2) / coarse.shape[2] ** 0.5).unbind()
            # The paper's efficient setting, which leaves out the dual softmax.
            scores = first.T @ second
            best, partners = scores.max(1)
            mutual = scores.argmax(0)[partners] == torch.arange(len(best), device=best.device)
            cells = (best * mutual).topk(int(FINE_SHARE * len(best))).indices
            chosen = torch.stack([cells, partners[cells]])[None]
            fine0, fine1 = self.model.refinement_layer(coarse / coarse.shape[2] ** 0.5, finer)
            points = torch.stack([chosen % width, chosen // width], -1) * 8.0
            return (self.model._fine_matching(fine0[:, chosen[0, 0]], fine1[:, chosen[0, 1]], points, 1.0),)


class EfficientLoftr:
    def __init__(self, device: torch.device) -> None:
        self._device, self._network = device, Timed().eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if device.type == "cuda":
            self._network.half()
        self._graph: CapturedStage | None = None
        self.how = "random weights, branches merged, eager"

    def capture(self, shape: tuple[int, ...]) -> None:
        """Raises where the installed `transformers` does something that a CUDA graph cannot hold."""
        example = torch.zeros(2, *shape, dtype=torch.uint8, device=self._device)
        with torch.no_grad():
            self._graph = CapturedStage(self._network, [InputBuffer(example)], Recorder(self._device))
        self.how = "random weights, branches merged, CUDA graph"

    def __call__(self, *images: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            canvases = torch.from_numpy(np.stack(images)).to(self._device)
            return (self._graph((canvases,), keep=False) if self._graph else self._network(canvases))[0].cpu().numpy()
