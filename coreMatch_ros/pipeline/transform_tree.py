"""The transforms of /tf_static, without tf2, for the node and for bags alike."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from coreMatch_ros.geometry.transforms import from_quaternion, inverse

QUATERNION_TOLERANCE = 0.01  # on the squared norm, as in tf2
MAX_OPTICAL_OFFSET = 1e-3  # metres between a camera's body frame and its optical frame


class StaticTransformTree:
    """Each frame has one parent. One thread may add transforms while another looks them up."""

    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, np.ndarray]] = {}  # child: its parent, and (4, 4) child to parent
        self.version = 0  # increases with every update

    def __len__(self) -> int:
        return len(self._parents)

    def __contains__(self, frame_id: str) -> bool:
        frame = normalise_frame_id(frame_id)
        return frame in self._parents or any(parent == frame for parent, _ in self._parents.values())

    def add_transforms(self, transforms: Iterable[Any]) -> list[str]:
        """Takes geometry_msgs/TransformStamped messages. Returns the child frames of those that are invalid."""
        parents, invalid_frames = self._parents.copy(), []
        for stamped in transforms:
            parent, child = normalise_frame_id(stamped.header.frame_id), normalise_frame_id(stamped.child_frame_id)
            position, rotation = stamped.transform.translation, stamped.transform.rotation
            row = np.array([position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w])
            is_rigid = np.isfinite(row).all() and abs(np.sum(row[3:] ** 2) - 1) < QUATERNION_TOLERANCE
            if is_rigid and parent and child and parent != child:
                parents[child] = parent, from_quaternion(row[None])[0]
            else:
                invalid_frames.append(child)
        self._parents = parents
        self.version += 1
        return invalid_frames

    def lookup_transform(self, target_frame: str, source_frame: str) -> np.ndarray | None:
        """(4, 4) taking points from `source_frame` to `target_frame`; None if they are not connected."""
        if not (target_frame and source_frame):
            return None
        from_target = self._get_ancestor_transforms(target_frame)
        for ancestor, from_source in self._get_ancestor_transforms(source_frame).items():
            if ancestor in from_target:
                return inverse(from_target[ancestor]) @ from_source
        return None

    def find_optical_frame(self, frame_id: str) -> str:
        """`frame_id`, unless it is a body frame with one optical child at its origin, as simulators often stamp."""
        frame = normalise_frame_id(frame_id)
        children = [
            child
            for child, (parent, pose) in self._parents.items()
            if parent == frame and "optical" in child and np.abs(pose[:3, 3]).max() < MAX_OPTICAL_OFFSET
        ]
        return children[0] if len(children) == 1 and "optical" not in frame else frame

    def _get_ancestor_transforms(self, frame_id: str) -> dict[str, np.ndarray]:
        """(4, 4) from the frame to itself and to each ancestor, nearest first. A cycle ends the chain."""
        parents, frame, pose = self._parents, normalise_frame_id(frame_id), np.eye(4)
        transforms: dict[str, np.ndarray] = {}
        while frame not in transforms:
            transforms[frame] = pose
            if frame in parents:
                frame, to_parent = parents[frame]
                pose = to_parent @ pose
        return transforms


def normalise_frame_id(frame_id: str) -> str:
    """tf2 ignores the leading slash of ROS 1 frame ids."""
    return frame_id.removeprefix("/")
