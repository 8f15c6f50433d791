"""Keyframes and landmarks in a sliding window, adjusted by GTSAM."""

from collections import defaultdict
from dataclasses import dataclass

import gtsam
import numpy as np
from gtsam.symbol_shorthand import L, X

WINDOW = 10  # keyframes
MIN_ANGLE = np.radians(0.7)  # between two sightings, for a depth worth having
OUTLIER_PX = 3.0
NOISE_PX = 0.7


@dataclass
class Keyframe:
    pose: np.ndarray  # (4, 4) camera 0 to world
    rays: list[dict[int, np.ndarray]]  # for each camera, by track id


class LocalMap:
    def __init__(self, focal: float, to_camera0: list[np.ndarray]) -> None:
        """`to_camera0` has a (4, 4) for each camera of the rig."""
        self.focal, self.to_camera0 = focal, to_camera0
        self.keyframes: list[Keyframe] = []
        self.landmarks: dict[int, np.ndarray] = {}

    def add(self, keyframe: Keyframe) -> None:
        self.keyframes = [*self.keyframes, keyframe][-WINDOW:]
        self._triangulate()
        if len(self.keyframes) > 1 and self.landmarks:
            self._adjust()
            self._triangulate()

    @property
    def stereo_landmarks(self) -> int:
        """How many landmarks camera 1 sees. Only these give the true scale."""
        seen = {track for keyframe in self.keyframes for rays in keyframe.rays[1:] for track in rays}
        return len(seen & self.landmarks.keys())

    def _sightings(self) -> dict[int, list[tuple[int, int, np.ndarray]]]:
        """For each track, its keyframe, camera and ray."""
        sightings = defaultdict(list)
        for index, keyframe in enumerate(self.keyframes):
            for camera, rays in enumerate(keyframe.rays):
                for track, ray in rays.items():
                    sightings[track].append((index, camera, ray))
        return sightings

    def _triangulate(self) -> None:
        """Keeps the landmarks that fit all their sightings, and makes new ones for the other tracks."""
        poses = np.array([[keyframe.pose @ offset for offset in self.to_camera0] for keyframe in self.keyframes])
        landmarks = {}
        for track, sightings in self._sightings().items():
            if len(sightings) < 2:
                continue
            indices, cameras, rays = map(np.array, zip(*sightings, strict=True))
            views = poses[indices, cameras]
            point = self.landmarks.get(track)
            if point is None or not self._fits(point, views, rays):
                point = intersect(views, rays)
                if point is None or not self._fits(point, views, rays):
                    continue
            landmarks[track] = point
        self.landmarks = landmarks

    def _fits(self, point: np.ndarray, views: np.ndarray, rays: np.ndarray) -> bool:
        seen = np.einsum("nji,nj->ni", views[:, :3, :3], point - views[:, :3, 3])
        return bool((seen[:, 2] > 0).all() and np.abs(seen[:, :2] / seen[:, 2:] - rays).max() * self.focal < OUTLIER_PX)

    def _adjust(self) -> None:
        graph, values, unit = gtsam.NonlinearFactorGraph(), gtsam.Values(), gtsam.Cal3_S2()
        noise = gtsam.noiseModel.Robust.Create(
            gtsam.noiseModel.mEstimator.Huber.Create(1.0), gtsam.noiseModel.Isotropic.Sigma(2, NOISE_PX / self.focal)
        )
        poses, offsets = [gtsam.Pose3(k.pose) for k in self.keyframes], [gtsam.Pose3(x) for x in self.to_camera0]
        for index, pose in enumerate(poses):
            values.insert(X(index), pose)
        graph.add(gtsam.PriorFactorPose3(X(0), poses[0], gtsam.noiseModel.Isotropic.Sigma(6, 1e-6)))
        if len(offsets) == 1:  # one camera cannot see scale, so the older part of the window keeps its length
            middle = len(poses) // 2
            length = poses[0].range(poses[middle])
            graph.add(gtsam.RangeFactorPose3(X(0), X(middle), length, gtsam.noiseModel.Isotropic.Sigma(1, 1e-4)))
        sightings = self._sightings()
        for track, point in self.landmarks.items():
            values.insert(L(track), point)
            for index, camera, ray in sightings[track]:
                graph.add(gtsam.GenericProjectionFactorCal3_S2(ray, noise, X(index), L(track), unit, offsets[camera]))
        parameters = gtsam.LevenbergMarquardtParams()
        parameters.setMaxIterations(10)
        values = gtsam.LevenbergMarquardtOptimizer(graph, values, parameters).optimize()
        for index, keyframe in enumerate(self.keyframes):
            keyframe.pose = values.atPose3(X(index)).matrix()
        self.landmarks = {track: values.atPoint3(L(track)) for track in self.landmarks}


def intersect(views: np.ndarray, rays: np.ndarray) -> np.ndarray | None:
    """The point nearest to (N, 2) rays from (N, 4, 4) cameras, unless they are too near parallel."""
    directions = np.einsum("nij,nj->ni", views[:, :3, :3], np.column_stack([rays, np.ones(len(rays))]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    if (directions @ directions.T).min() > np.cos(MIN_ANGLE):
        return None
    across = np.eye(3) - directions[:, :, None] * directions[:, None]
    return np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, views[:, :3, 3]))
