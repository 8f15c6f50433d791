import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from known import assert_right, needs, pair, run_command

from coreMatch_ros import Matcher, SetupError
from coreMatch_ros.engines import choice, cpu_precision, onnx_export, openvino_cpu
from coreMatch_ros.engines.base import Engine
from coreMatch_ros.engines.probe import TOLERANCE, disagreement, probe, probe_views

pytestmark = pytest.mark.compatibility


@needs("openvino", "onnx")
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_openvino_agrees_with_torch_at_any_size_and_after_warming_up(matcher, precision):
    other = Matcher(engine="openvino", precision=precision, max_passes=1)
    for size in ((448, 192), (992, 608)):  # the second is scored in bands
        assert (
            disagreement(probe(other.engine, probe_views(size)), probe(matcher.engine, probe_views(size)))
            < 3 * TOLERANCE[precision]
        )
    other.warm_up((320, 256))
    other.engine._core = None  # so that compiling anything more would fail
    for iterations, limit in ((1, 100), (3, 400)):
        other.configure(iterations=iterations, max_matches=limit)
        assert_right(other.match(*pair()[:2]), pair()[2], count=80)


@needs("openvino", "onnx")
def test_openvino_is_right_on_a_cpu_with_only_avx2():
    code = """
from known import assert_right, pair
from coreMatch_ros import Matcher
matcher = Matcher(engine="openvino")
assert not matcher.engine._bfloat16
assert_right(matcher.match(*pair()[:2]), pair()[2])
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code], env=environment, check=False).returncode == 0


@needs("openvino", "onnx")
@pytest.mark.parametrize(
    ("int8_seconds", "bfloat16_seconds", "expected"),
    [(0.3, 0.5, ("int8", True)), (0.3, 1.4, ("int8", False)), (1.5, 0.9, ("float32", False))],
)
def test_openvino_precisions_follow_the_measured_times(monkeypatch, int8_seconds, bfloat16_seconds, expected):
    def time_convolution(openvino, is_quantised, precision_hint):
        return int8_seconds if is_quantised else {"f32": 1.0, "bf16": bfloat16_seconds}[precision_hint], True

    openvino = mock.Mock(**{"Core.return_value.get_property.return_value": ["FP32", "BF16"]})
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    monkeypatch.setattr(cpu_precision, "time_convolution", time_convolution)
    monkeypatch.setattr(openvino_cpu, "import_openvino", lambda: openvino)
    precision = openvino_cpu.OpenVinoEngine.choose_precision(("int8", "float32"))
    assert (precision, cpu_precision.measure_cpu_precisions(openvino).is_bfloat16_fast) == expected


@pytest.mark.parametrize("engine", ["torch", pytest.param("openvino", marks=needs("openvino", "onnx"))])
def test_the_callers_torch_modes_change_nothing(engine):
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        matcher = Matcher(engine=engine, device="cpu")
        inside = matcher.match(*pair()[:2])
    matcher.inference.clear_cache()
    np.testing.assert_array_equal(matcher.match(*pair()[:2]).points1, inside.points1)
    assert_right(inside, pair()[2])


@needs("openvino", "onnxruntime")
def test_the_runtimes_are_imported_with_telemetry_off():
    code = """
import os, sys
from coreMatch_ros.engines.runtimes import import_onnxruntime, import_openvino
import_openvino(), import_onnxruntime()
assert not any(module for name, module in sys.modules.items() if name.startswith("openvino_telemetry"))
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


class ReadsOneImageTwice(Engine):
    def run(self, stage, *inputs, keep=True):
        return super().run(stage, *(inputs[:2] * 2 if stage == "condition" else inputs))


@pytest.mark.quick
def test_an_engine_that_disagrees_is_passed_over_or_refused(monkeypatch, caplog):
    monkeypatch.setitem(choice.ENGINES["cpu"], "openvino", (ReadsOneImageTwice, ("float32",)))
    monkeypatch.setattr(choice, "find_spec", lambda name: True)
    engine = Matcher(device="cpu").engine
    assert type(engine) is Engine and "px from float32 torch" in caplog.text
    assert "px from float32 torch" in engine.notices["choice"]
    with pytest.raises(SetupError, match="px from float32 torch"):
        Matcher(engine="openvino")


def test_an_engine_that_does_not_fit_the_device_is_named():
    for settings, cause in (
        ({"engine": "tensorrt"}, "does not run on cpu"),
        ({"engine": "torch", "precision": "int8"}, "no precision int8"),
    ):
        with pytest.raises(SetupError, match=cause):
            Matcher(device="cpu", **settings)


@needs("onnx", "onnxruntime")
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_exported_stages_are_static_and_within_tensorrts_limits(tmp_path, precision):
    import onnx

    run_command("export", tmp_path, "--size", "320x256", "--windows", 96, "--precision", precision)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["distance_from_torch_px"] < TOLERANCE[precision]
    assert manifest["stages"]["refine"]["outputs"]["best"] == {"shape": [96, 6], "type": "tensor(float)"}
    assert manifest["stages"]["step"]["inputs"]["flow"] == {"shape": [1, 2, 32, 40], "type": "tensor(float)"}
    for stage in manifest["stages"]:
        model = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / f"{stage}.onnx"))
        assert 9 <= model.opset_import[0].version <= 20
        assert not {node.op_type for node in model.graph.node} & {"TopK", "Unique", "Col2Im", "NonZero", "If", "Loop"}
        assert onnx.TensorProto.DOUBLE not in {value.type.tensor_type.elem_type for value in model.graph.value_info}
    assert "--overwrite" in run_command("export", tmp_path, status=1)


@needs("onnx", "onnxruntime")
def test_an_export_that_disagrees_is_not_written(tmp_path, monkeypatch):
    run = onnx_export.ExportingEngine.run
    monkeypatch.setattr(
        onnx_export.ExportingEngine,
        "run",
        lambda self, stage, *x, keep=True: run(self, stage, *(x[:2] * 2 if stage == "condition" else x)),
    )
    assert "not written" in run_command("export", tmp_path, "--size", "320x256", status=1)
    assert not list(tmp_path.iterdir())
