"""Least squares stands in for RANSAC only where it finds the same inliers."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from known import CAMERA, SIZE, pose

from coreMatch_ros.geometry.verification import Model, verify

pytestmark = pytest.mark.quick


@given(st.integers(0, 10**6), st.sampled_from([0, 4, 12, 90]), st.booleans(), st.booleans())
@example(5042, 0, True, True)  # least squares ends in a local minimum
def test_verify_separates_outliers_at_any_ratio(seed, outlier_count, is_planar, is_calibrated):
    rng, count = np.random.default_rng(seed), 300
    pixels, motion = rng.uniform(0, SIZE, (count, 2)), pose(rng.normal(0, 0.03, 3), (0.4, 0, 0))
    depths = 4 if is_planar else rng.uniform(2, 8, (count, 1))
    seen = (np.column_stack([CAMERA.rays(pixels), np.ones(count)]) * depths - motion[:3, 3]) @ motion[:3, :3]
    targets = CAMERA.project(seen[:, :2] / seen[:, 2:]) + rng.normal(0, 0.15, (count, 2))
    angles = rng.uniform(0.5, 2.6, outlier_count) * rng.choice([-1, 1], outlier_count)  # across the epipolar lines
    targets[:outlier_count] += rng.uniform(10, 60, (outlier_count, 1)) * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )
    geometry = verify(pixels, targets, 1.0, cameras=(CAMERA, CAMERA) if is_calibrated else None)
    expected = Model.ESSENTIAL if is_calibrated else Model.HOMOGRAPHY if is_planar else Model.FUNDAMENTAL
    assert geometry.model == expected
    assert geometry.inliers[outlier_count:].mean() > 0.97
    assert geometry.inliers[:outlier_count].sum() <= (2 + 0.1 * outlier_count if is_planar and is_calibrated else 0)
