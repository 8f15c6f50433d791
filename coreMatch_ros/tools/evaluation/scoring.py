"""One pair's error, and the area under the error curve."""

from dataclasses import dataclass

import cv2
import numpy as np
import poselib

from coreMatch_ros.geometry.camera import UNIT_CAMERA
from coreMatch_ros.geometry.transforms import scaling, transform
from coreMatch_ros.imaging.decode import read_image
from coreMatch_ros.imaging.grey import to_grey
from coreMatch_ros.imaging.view import resize
from coreMatch_ros.tools.evaluation.pairs import Pair, ScoringProtocol

MIN_MATCHES = 8
SAMPLES = 10000
VISIBLE_PX = 5.0  # disparity maps do not mark occlusion, and sigma was trained only on errors below this


@dataclass(frozen=True)
class Loaded:
    images: list[np.ndarray]  # (H, W) uint8 at the protocol's size
    from_file: list[np.ndarray]  # (3, 3) for each


def load(pair: Pair, protocol: ScoringProtocol, max_pixels: int) -> Loaded:
    images, maps = [], []
    for grey in (to_grey(read_image(file)) for file in pair.files):
        height, width = grey.shape
        size = protocol.size((width, height), max_pixels)
        images.append(resize(grey, size))
        maps.append(scaling(size[0] / width, size[1] / height))
    return Loaded(images, maps)


def pair_error(pair: Pair, loaded: Loaded, points: list[np.ndarray], protocol: ScoringProtocol) -> float:
    """Degrees for a pose, and pixels otherwise. Infinite where there is no estimate."""
    if len(points[0]) < MIN_MATCHES:
        return np.inf
    if pair.kind == "disparity":
        error = float(np.nanmedian(disparity_errors(pair, loaded, points)))
    else:
        error = (corner_error if pair.kind == "homography" else pose_error)(pair, loaded, points, protocol)
    return error if np.isfinite(error) else np.inf


def pose_error(pair: Pair, loaded: Loaded, points: list[np.ndarray], protocol: ScoringProtocol) -> float:
    """The larger of the errors in rotation and in the direction of travel, whose sign is not counted."""
    views = zip(pair.cameras, loaded.from_file, points, strict=True)
    rays = np.array([camera.rays(transform(np.linalg.inv(scale), pixels)) for camera, scale, pixels in views])
    rays = rays[:, np.isfinite(rays).all((0, 2))]
    first, second = (scale @ camera.matrix for scale, camera in zip(loaded.from_file, pair.cameras, strict=True))
    if protocol.estimator == "poselib":
        options = {"max_epipolar_error": protocol.pose_px / first[0, 0], "max_iterations": SAMPLES}
        pose, _ = poselib.estimate_relative_pose(rays[0], rays[1], UNIT_CAMERA, UNIT_CAMERA, options)
        rotation, direction = pose.R, pose.t
    else:
        threshold = protocol.pose_px / np.mean([first[0, 0], second[1, 1]])
        essentials, inliers = cv2.findEssentialMat(*rays, np.eye(3), cv2.RANSAC, 0.99999, threshold)
        if essentials is None:
            return np.inf
        poses = (
            cv2.recoverPose(essential, *rays, np.eye(3), distanceThresh=1e9, mask=inliers.copy())
            for essential in essentials.reshape(-1, 3, 3)
        )
        _, rotation, direction, *_ = max(poses, key=lambda pose: pose[0])
    return motion_error(pair, rotation, direction, signed=False)


def motion_error(pair: Pair, rotation: np.ndarray, direction: np.ndarray, signed: bool) -> float:
    assert pair.motion is not None
    turn = np.linalg.norm(cv2.Rodrigues(rotation.T @ pair.motion[:3, :3])[0])
    true_direction = pair.motion[:3, 3]
    cosine = direction.ravel() @ true_direction / (np.linalg.norm(direction) * np.linalg.norm(true_direction) + 1e-12)
    return float(np.degrees(max(turn, np.arccos(np.clip(cosine if signed else abs(cosine), -1, 1)))))


def corner_error(pair: Pair, loaded: Loaded, points: list[np.ndarray], protocol: ScoringProtocol) -> float:
    """The mean distance between image 0's corners under the estimated and the true homography."""
    found = estimated_homography(points, protocol)
    if found is None:
        return np.inf
    height, width = loaded.images[0].shape
    corners = np.array([[0, 0], [width - 1, 0], [0, height - 1], [width - 1, height - 1]])
    truth = true_homography(pair, loaded)
    return float(np.linalg.norm(transform(found, corners) - transform(truth, corners), axis=1).mean())


def estimated_homography(points: list[np.ndarray], protocol: ScoringProtocol) -> np.ndarray | None:
    if protocol.estimator == "poselib":
        options = {"max_reproj_error": protocol.homography_px, "max_iterations": SAMPLES}
        return poselib.estimate_homography(points[0], points[1], options)[0]
    return cv2.findHomography(*points, cv2.RANSAC, protocol.homography_px)[0]


def true_homography(pair: Pair, loaded: Loaded) -> np.ndarray:
    return loaded.from_file[1] @ pair.homography @ np.linalg.inv(loaded.from_file[0])


def disparity_errors(pair: Pair, loaded: Loaded, points: list[np.ndarray]) -> np.ndarray:
    """(N,) each match's distance from the truth; NaN where that is unknown."""
    assert pair.disparity is not None
    disparity = read_image(pair.disparity) / 256
    source = transform(np.linalg.inv(loaded.from_file[0]), points[0])
    x, y = np.rint(source).clip(0, np.array(disparity.shape[::-1]) - 1).astype(int).T
    truth = transform(loaded.from_file[1], source - disparity[y, x, None] * [1, 0])
    return np.where(disparity[y, x] > 0, np.linalg.norm(points[1] - truth, axis=1), np.nan)


def auc(errors: list[float], limit: float, protocol: ScoringProtocol) -> float:
    """Percent of the area under the recall curve up to `limit`. The public benchmarks join its steps with lines."""
    ordered = np.sort(errors)
    area = np.maximum(0, limit - ordered).sum()
    if protocol.estimator == "opencv" and ordered[0] < limit:
        area += ordered[ordered < limit][-1] / 2
    return 100 * float(area) / limit / len(ordered)
