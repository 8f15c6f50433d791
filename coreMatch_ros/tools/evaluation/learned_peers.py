"""XFeat and LightGlue as kornia runs them. It downloads their published weights into torch's hub cache at first use."""

from typing import Any

import numpy as np
import torch
from kornia.feature import ALIKED, LightGlue, XFeat
from torch import Tensor

XFEAT_POINTS = 2048
ALIKED_POINTS = 1024


def as_batch(image: np.ndarray, device: torch.device) -> Tensor:
    """(1, 1, H, W) in 0..1."""
    return torch.from_numpy(image).to(device)[None, None] / 255


class XFeatPeer:
    """Sparse points, matched by mutual nearest neighbours."""

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self._model = XFeat.from_pretrained(XFEAT_POINTS).to(self._device)

    @torch.inference_mode()
    def __call__(self, *images: np.ndarray) -> list[np.ndarray]:
        first, second = (as_batch(image, self._device) for image in images)
        return [points.cpu().numpy() for points in self._model.match_xfeat(first, second)]


class LightGluePeer:
    """On ALIKED's best points, with no threshold, which would leave it very few on plain surfaces."""

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self._detector = ALIKED.from_pretrained("aliked-n16", ALIKED_POINTS, detection_threshold=0, device=self._device)
        self._matcher = LightGlue("aliked").eval().to(self._device)

    def _described(self, image: np.ndarray) -> dict[str, Any]:
        batch = as_batch(image, self._device).expand(-1, 3, -1, -1)
        (features,) = self._detector(batch)
        return {"image": batch, "keypoints": features.keypoints[None], "descriptors": features.descriptors[None]}

    @torch.inference_mode()
    def __call__(self, *images: np.ndarray) -> list[np.ndarray]:
        first, second = map(self._described, images)
        found = self._matcher({"image0": first, "image1": second})
        pairs = found["matches"][0][found["scores"][0].argsort(descending=True)]
        return [view["keypoints"][0, rows].cpu().numpy() for view, rows in zip((first, second), pairs.T, strict=True)]
