"""What the estimators of VINS-Mono and VINS-Fusion need of their input, as read from their sources."""

from collections import deque

import numpy as np

WINDOW, DEPTHS = 11, 1000


class VinsChecker:
    """Give it every feature message in order, and call `restart` where the estimator would restart.

    Velocities are over the camera's last frame, so they can be checked here only if no frame is `thinned` out.
    """

    def __init__(self, layout, cameras, thinned=False):
        self.layout, self.cameras, self.thinned = layout, cameras, thinned
        self.restart()

    def restart(self):
        self.stamp, self.last, self.ended, self.window = None, {}, set(), deque(maxlen=WINDOW)

    def check(self, cloud):
        stamp = cloud.header.stamp.sec + cloud.header.stamp.nanosec / 1e9
        assert self.stamp is None or 0 < stamp - self.stamp <= 1.0, "time jumps with no restart"
        assert len(cloud.channels) == (5 if self.layout == "mono" else 9), "wrong number of channels"
        assert all(len(channel.values) == len(cloud.points) for channel in cloud.channels), "a channel is short"
        columns = [np.array(channel.values, float) for channel in cloud.channels]
        if self.layout == "mono":
            columns.insert(1, np.zeros(len(cloud.points)))
        seen = {}
        for point, (track, camera, u, v, vx, vy, *truth) in zip(cloud.points, zip(*columns, strict=True), strict=True):
            ray = np.array([point.x, point.y])
            assert np.isfinite([*ray, u, v, vx, vy]).all() and point.z == 1 and not any(truth), (
                "not a finite ray at z = 1"
            )
            assert track == int(track) and 0 <= track < 2**24 and track not in self.ended, (
                "a bad id, or one that returns"
            )
            assert camera == 0 or (camera == 1 and (track, 0) in seen), "camera 1 comes without camera 0 before it"
            assert (track, camera) not in seen, "an id comes twice"
            assert np.abs(self.cameras[int(camera)].project(ray[None]) - (u, v)).max() < 0.01, (
                "u, v is not the ray's pixel"
            )
            if (track, camera) in self.last and not self.thinned:
                velocity = (ray - self.last[track, camera]) / (stamp - self.stamp)
                assert np.abs(velocity - (vx, vy)).max() < 1e-3, "the velocity is not the ray's change per second"
            elif self.layout == "fusion" and not self.thinned:  # Mono gets a track only from its second frame on
                assert vx == vy == 0, "a first sighting has a velocity"
            seen[track, camera] = ray
        ids = {track for track, _ in seen}
        self.ended |= {track for track, _ in self.last} - ids
        self.window.append(ids)
        _, counts = np.unique([track for frame in self.window for track in frame], return_counts=True)
        assert (counts >= (2 if self.layout == "mono" else 4)).sum() <= DEPTHS, "the array of depths overruns"
        self.stamp, self.last = stamp, seen
