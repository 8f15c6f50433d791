"""The TensorRT engine: on a stand-in everywhere, and on a real GPU where there is one."""

import numpy as np
import pytest
from known import SIZE, assert_right, needs, pair, panned, run_command
from stand_ins import TINY, events, needs_a_gpu, tensorrt_on_the_cpu

from coreMatch_ros import Matcher, SetupError, Tracker
from coreMatch_ros.config.settings import PipelineSettings
from coreMatch_ros.engines import base, tensorrt_cuda
from coreMatch_ros.engines.onnx_export import EXPORTED_STAGES
from coreMatch_ros.pipeline.pipeline import Pipeline
from coreMatch_ros.pipeline.statistics import Statistics


@pytest.fixture
def tensorrt(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with tensorrt_on_the_cpu() as fake:
        yield fake


def warm_up_tensorrt():
    events.clear()
    matcher = Matcher(engine="tensorrt", **TINY)
    assert not events["builds"]
    matcher.warm_up(SIZE)
    executions = events["executions"]
    assert_right(matcher.match(*pair()[:2]), pair()[2], median=0.8, count=50)
    assert (events["executions"] > executions) == (matcher.engine.name == "tensorrt")
    return matcher.engine


@needs("onnx", "onnxruntime")
def test_a_default_start_builds_nothing_and_tensorrt_waits_for_the_cameras_size(tensorrt):
    default = Matcher(**TINY)
    default.warm_up(SIZE)
    assert default.engine.name == "torch"
    pipeline = Pipeline(PipelineSettings(engine="tensorrt", **TINY), Statistics())
    pipeline.start()
    assert not events["builds"]


@needs("onnx", "onnxruntime")
def test_tensorrt_builds_once_and_again_only_what_is_damaged_or_stale(tensorrt, tmp_path, monkeypatch, caplog):
    engine, builds = warm_up_tensorrt(), 4 + len(base.GPU_WINDOW_COUNTS)
    assert events["builds"] == builds and f"building TensorRT engine {builds}" in caplog.text and not engine.notices
    with monkeypatch.context() as patch:
        patch.setattr(tensorrt_cuda, "to_onnx", None)
        assert warm_up_tensorrt().name == "tensorrt" and not events["builds"]

    flipped, cut, other_driver, *_, wrong = sorted(tmp_path.rglob("[ceir]*.plan"))
    flipped.write_bytes(flipped.read_bytes()[:5000] + b"?!" + flipped.read_bytes()[5002:])
    cut.write_bytes(cut.read_bytes()[:100])
    engine._files.write(other_driver, b"\x02" + engine._files.read(other_driver)[1:])
    assert warm_up_tensorrt().name == "tensorrt" and events["builds"] == 3

    engine._files.write(wrong, b"\x01\x03" + engine._files.read(wrong)[2:])  # a refiner that loads, and is 3 px off
    assert warm_up_tensorrt().name == "tensorrt" and events["builds"]
    assert engine._files.read(wrong)[1] == 0


@needs("onnx", "onnxruntime")
def test_tensorrt_runs_the_passes_of_a_tracker(tensorrt):
    tracker = Tracker(Matcher(engine="tensorrt", **TINY), light_first=False)
    first = tracker.update(panned(0), 0.0)
    assert events["builds"] == 6 + len(base.GPU_WINDOW_COUNTS)
    events.clear()
    second = tracker.update(panned(1), 0.05)
    _, old, new = np.intersect1d(first.ids, second.ids, return_indices=True)
    assert np.median(second.points[new] - first.points[old], axis=0) == pytest.approx((-6, 0), abs=0.2)
    assert (second.passes, events["builds"]) == (1, 0)
    assert events["executions"] >= 5


@needs("onnx", "onnxruntime")
def test_tensorrt_engines_that_disagree_with_torch_are_neither_used_nor_kept(tensorrt, tmp_path):
    tensorrt.fault = 1
    engine = warm_up_tensorrt()
    assert engine.name == "torch" and "px from torch" in engine.notices["tensorrt"]
    assert not list(tmp_path.rglob("*.plan"))


@needs("onnx", "onnxruntime", "tensorrt_rtx_bindings")
def test_every_stage_builds_in_tensorrt_rtx(tmp_path, monkeypatch):
    import tensorrt_rtx_bindings as trt

    class BuilderForAmpere(trt.Builder):
        """With no GPU to ask, it has to be told what to build for. An Orin is of this generation."""

        def create_builder_config(self):
            config = super().create_builder_config()
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.SM86, 0)
            return config

    monkeypatch.setattr(trt, "Builder", BuilderForAmpere)
    run_command("export", tmp_path, "--size", "320x256", "--windows", 160, "--precision", "float16")
    logger = trt.Logger(trt.Logger.ERROR)
    for stage in EXPORTED_STAGES:
        assert len(tensorrt_cuda.build_plan(trt, logger, (tmp_path / f"{stage}.onnx").read_bytes())) > 1000
    with pytest.raises(SetupError, match="cannot read"):
        tensorrt_cuda.build_plan(trt, logger, (tmp_path / "step.onnx").read_bytes()[:1000])


@needs_a_gpu
@needs("tensorrt", "onnx")
def test_real_tensorrt_matches_and_caches_its_engines(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for _ in range(2):
        matcher = Matcher(engine="tensorrt")
        matcher.warm_up(SIZE)
        assert_right(matcher.match(*pair()[:2]), pair()[2])
        assert matcher.engine.name == "tensorrt" and not matcher.engine.notices
        monkeypatch.setattr(tensorrt_cuda, "to_onnx", None)
