"""The cache of TensorRT plans stays within its size limit."""

import os

import pytest
import torch

from coreMatch_ros.engines import tensorrt_cuda


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tensorrt_cuda, "MAX_CACHE_BYTES", 2500)
    return tensorrt_cuda.PlanFiles(torch.nn.Identity(), "test")


def test_plan_files_evict_the_least_recently_used_plan(cache):
    paths = [cache.path("encode", [(index,)]) for index in range(3)]
    for index, path in enumerate(paths[:2]):
        cache.write(path, bytes(1000))
        os.utime(path, (index, index))
    cache.read(paths[0])
    cache.write(paths[2], bytes(1000))
    assert [path.exists() for path in paths] == [True, False, True]


def test_plan_files_keep_a_new_plan_over_the_limit(cache):
    cache.write(path := cache.path("encode", []), bytes(5000))
    assert cache.read(path) == bytes(5000)


def test_plan_files_remove_only_abandoned_scratch_directories(cache):
    directories = [cache.folder / name for name in ("tmp_abandoned", "tmp_active")]
    for directory in directories:
        directory.mkdir(parents=True)
    os.utime(directories[0], (0, 0))
    cache.write(cache.path("encode", []), bytes(10))
    assert [directory.exists() for directory in directories] == [False, True]
