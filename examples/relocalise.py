"""Relocalisation: where is the camera that took this image, given a keyframe and the landmarks seen in it?

    python examples/relocalise.py keyframe.png landmarks.txt query.png camera.yaml

Each line of landmarks.txt has a landmark's pixel in the keyframe and its place in the world: x y X Y Z.
"""

import sys

import cv2
import numpy as np

from coreMatch_ros import Camera, Matcher, read_calibration

INLIER_PX = 3.0
MIN_INLIERS = 15


def relocalise(matcher: Matcher, keyframe: str, landmarks: np.ndarray, query: str, camera: Camera) -> np.ndarray | None:
    """(4, 4) from the query's camera to the world, or None if it does not see the (N, 5) landmarks."""
    located = matcher.find(keyframe, landmarks[:, :2], query, cameras=(camera, camera))
    if located.found.sum() < MIN_INLIERS:
        return None

    # Rows are the caller's own, so `found` picks the landmarks too. Rays serve any lens model.
    places, rays = landmarks[located.found, 2:], camera.rays(located.points1[located.found])
    solved, turn, shift, inliers = cv2.solvePnPRansac(
        places, rays, np.eye(3), None, reprojectionError=INLIER_PX / camera.focal, flags=cv2.SOLVEPNP_SQPNP
    )
    if not solved or len(inliers) < MIN_INLIERS:
        return None
    from_world = np.eye(4)
    from_world[:3, :3], from_world[:3, 3] = cv2.Rodrigues(turn)[0], shift.ravel()
    return np.linalg.inv(from_world)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    keyframe, landmarks, query, calibration = sys.argv[1:]
    pose = relocalise(Matcher(), keyframe, np.loadtxt(landmarks, ndmin=2), query, read_calibration(calibration)[0])
    if pose is None:
        sys.exit("The query does not see these landmarks")
    np.savetxt(sys.stdout, pose, "%.6f")
