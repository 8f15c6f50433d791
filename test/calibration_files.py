"""One made-up stereo rig with an IMU, as each tool would describe it."""

import json

import numpy as np
import yaml
from known import pose

from coreMatch_ros.geometry.transforms import to_quaternion

SIZE = [752, 480]
INTRINSICS = [[460.0, 455.0, 370.0, 250.0], [462.0, 457.0, 381.0, 244.0]]
RADTAN = [[-0.28, 0.07, 0.0002, -0.0001], [-0.27, 0.06, -0.0003, 0.0004]]
STEREO = pose((0.002, 0.01, -0.003), (-0.11, 0.001, 0.002))  # from camera 0 to camera 1
MOUNTING = pose((0.3, -0.2, 1.5), (0.06, -0.02, 0.01))
FROM_IMU = [MOUNTING, STEREO @ MOUNTING]
TO_IMU = [np.linalg.inv(motion) for motion in FROM_IMU]
SHIFT = -0.03
TOPICS = ["/rig/left/image_raw", "/rig/right/image_raw"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = yaml.safe_dump(content, sort_keys=False).replace(":\n  rows:", ": !!opencv-matrix\n  rows:")
    path.write_text(f"%YAML:1.0\n{text}")
    return path


def matrix(values):
    rows, cols = np.atleast_2d(values).shape
    return {"rows": rows, "cols": cols, "dt": "d", "data": np.ravel(values).tolist()}


def kalibr_camera(index, **more):
    return {
        "camera_model": "pinhole",
        "intrinsics": list(INTRINSICS[index]),
        "distortion_model": "radtan",
        "distortion_coeffs": list(RADTAN[index]),
        "resolution": list(SIZE),
        "rostopic": TOPICS[index],
        **more,
    }


def kalibr(folder):
    first = kalibr_camera(0, T_cam_imu=MOUNTING.tolist(), timeshift_cam_imu=SHIFT, cam_overlaps=[1])
    return write(folder / "camchain.yaml", {"cam0": first, "cam1": kalibr_camera(1, T_cn_cnm1=STEREO.tolist())})


def open_vins(folder):
    chain = {f"cam{i}": kalibr_camera(i, T_imu_cam=TO_IMU[i].tolist(), timeshift_cam_imu=SHIFT) for i in range(2)}
    return write(folder / "chain.yaml", chain)


def named(names, values):
    return dict(zip(names.split(), values, strict=True))


def vins_camera(index):
    return {
        "model_type": "PINHOLE",
        "camera_name": "camera",
        **named("image_width image_height", SIZE),
        "distortion_parameters": named("k1 k2 p1 p2", RADTAN[index]),
        "projection_parameters": named("fx fy cx cy", INTRINSICS[index]),
    }


def vins_fusion(folder, **changes):
    config = {"imu": 1, "num_of_cam": 2, "imu_topic": "/rig/imu", "td": SHIFT, "max_cnt": 150}
    for i in range(2):
        config[f"cam{i}_calib"] = write(folder / f"lens{i}.yaml", vins_camera(i)).name
        config |= {f"image{i}_topic": TOPICS[i], f"body_T_cam{i}": matrix(TO_IMU[i])}
    return write(folder / "fusion.yaml", config | changes)


def vins_mono(folder, **changes):
    config = {"image_topic": TOPICS[0], "imu_topic": "/rig/imu", "td": SHIFT, **vins_camera(0)}
    config |= {"extrinsicRotation": matrix(TO_IMU[0][:3, :3]), "extrinsicTranslation": matrix(TO_IMU[0][:3, 3:])}
    return write(folder / "mono.yaml", config | changes)


def sensor(index, imu_to_body):
    return {
        "T_BS": matrix(imu_to_body @ TO_IMU[index]),
        "rate_hz": 20,
        "resolution": SIZE,
        "camera_model": "pinhole",
        "intrinsics": INTRINSICS[index],
        "distortion_model": "radial-tangential",
        "distortion_coefficients": RADTAN[index],
    }


def euroc(folder):
    for i in range(2):
        write(folder / f"mav0/cam{i}/sensor.yaml", {"sensor_type": "camera", **sensor(i, np.eye(4))})
    return folder


def kimera(folder):
    imu_to_body = pose((0.5, 0, 1), (0.2, 0, 0.1))
    for i, side in enumerate(("Left", "Right")):
        write(folder / f"{side}CameraParams.yaml", {"camera_id": f"{side.lower()}_cam", **sensor(i, imu_to_body)})
    write(folder / "ImuParams.yaml", {"T_BS": matrix(imu_to_body), "imu_time_shift": SHIFT})
    return folder


def basalt(folder, camera_type="pinhole", **coefficients):
    lenses = [{"camera_type": camera_type, "intrinsics": named("fx fy cx cy", x) | coefficients} for x in INTRINSICS]
    poses = [named("px py pz qx qy qz qw", to_quaternion(motion).tolist()) for motion in TO_IMU]
    content = {"T_imu_cam": poses, "intrinsics": lenses, "resolution": [SIZE] * 2, "cam_time_offset_ns": SHIFT * 1e9}
    (folder / "calib.json").write_text(json.dumps({"value0": content}, indent=4))
    return folder / "calib.json"


def ros_camera(index, **changes):
    fx, fy, cx, cy = INTRINSICS[index]
    return {
        **named("image_width image_height", SIZE),
        "camera_name": ("narrow_stereo/left", "narrow_stereo/right")[index],
        "camera_matrix": matrix([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
        "distortion_model": "plumb_bob",
        "distortion_coefficients": matrix([*RADTAN[index], 0]),
        "rectification_matrix": matrix(np.eye(3)),
        "projection_matrix": matrix([[400, 0, 360, -44 * index], [0, 400, 240, 0], [0, 0, 1, 0]]),
        **changes,
    }
