from contextlib import nullcontext
from pathlib import Path

import pytest
import yaml

from coreMatch_ros import InputError
from coreMatch_ros.config.misspellings import find_unrelated_names
from coreMatch_ros.config.settings import MatcherSettings, PipelineSettings
from coreMatch_ros.config.yaml_files import check_applies, read_config

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"iteration": 2}, "nearest is 'iterations'"),
        ({"iterations": 9}, "iterations = 9.*8"),
        ({"iterations": 1.5}, "iterations"),
        ({"iterations": True}, "true and false"),
        ({"min_confidence": float("nan")}, "min_confidence"),
        ({"selection": "best"}, "top1"),
        ({"device": "gpu"}, "device"),
        ({"max_matches": 10**6}, "8192"),
        ({"sync_queue": 10**6}, "200"),
        ({"vins": "mono"}, "needs mode"),
        ({"load_alignment": "rig.json", "mode": "mono"}, "need mode pair"),
        ({"vins": "mono", "mode": "mono_track", "max_tracks": 251}, "overrun"),
    ],
)
def test_bad_settings_name_their_cause(values, cause):
    with pytest.raises(InputError, match=cause):
        PipelineSettings.parse(values)


def test_only_live_settings_change():
    assert MatcherSettings().changed({"iterations": 5}).iterations == 5
    with pytest.raises(InputError, match="max_pixels cannot change"):
        MatcherSettings().changed({"max_pixels": 100000})


def reference_rows():
    """Each row of docs/parameters.md as a reader sees it: name, default, allowed, live and meaning."""
    lines = (ROOT / "docs" / "parameters.md").read_text().partition("| Name | Default |")[2].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| `")]


def test_the_reference_lists_every_setting():
    listed = {name.strip("`"): meaning for name, _, _, _, meaning in reference_rows()}
    described = {name: field.description for name, field in PipelineSettings.model_fields.items()}
    assert listed == described, "run scripts/write_parameter_table.py"


@pytest.mark.parametrize("row", reference_rows(), ids=lambda row: row[0].strip("`"))
def test_a_setting_behaves_as_the_reference_says(row):
    name, default, allowed, live, _ = (cell.strip("`") for cell in row)
    actual = getattr(PipelineSettings(), name)
    assert actual == (yaml.safe_load(default) if default else "")
    if allowed == "text":
        assert isinstance(actual, str), "every number needs a range"
        good, bad = ["cpu"], [7]
    elif " to " in allowed:
        low, high = map(type(actual), allowed.split(" to "))
        step = 1 if isinstance(actual, int) else 0.001
        good, bad = [low, high], [low - step, high + step]
    else:
        good, bad = yaml.safe_load(f"[{allowed}]"), ["something else"]

    mode = "mono_track" if name == "vins" else "pair"  # one in which the setting is allowed
    running = PipelineSettings(mode=mode)
    for value in bad:
        with pytest.raises(InputError, match=name):
            PipelineSettings.parse({"mode": mode, name: value})
    for value in good:
        assert getattr(PipelineSettings.parse({"mode": mode, name: value}), name) == value
        if live == "yes":
            assert getattr(running.changed({name: value}), name) == value
        elif value != getattr(running, name):
            with pytest.raises(InputError, match="cannot change"):
                running.changed({name: value})


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.stem)
def test_ready_configs_are_valid(path):
    values = read_config(path)
    assert values and PipelineSettings.parse(values).model_dump().items() >= values.items()


@pytest.mark.parametrize(
    "content",
    [
        b"iterations: 3\nmin_confidence: 1e-1\n",
        b"/**:\n  ros__parameters:\n    iterations: 3\n    min_confidence: 0.1\n    use_sim_time: true\n",
        b"\xef\xbb\xbf# \xc2\xb0\r\n/robot/coreMatch:\r\n  ros__parameters: {iterations: 3, min_confidence: .1}\r\n",
        b"ns:\n coreMatch:\n  ros__parameters: {iterations: 3, min_confidence: 0.1}\nb:\n ros__parameters: {a: 1}",
        "iterations: 3\nmin_confidence: 0.1".encode("utf-16"),
    ],
)
def test_configs_read_the_same_however_they_are_saved(tmp_path, content):
    (tmp_path / "c.yaml").write_bytes(content)
    settings = PipelineSettings.parse(read_config(tmp_path / "c.yaml"))
    assert (settings.iterations, settings.min_confidence) == (3, 0.1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("iterations: 1\niterations: 2", "given twice"),
        ("/**:\n  ros__parameters: {max_track: 1}", "nearest is 'max_tracks'"),
        ("coreMatch:\n  ros__parameters: {robot_name: a}", "unknown setting 'robot_name'"),
        ("max_match: 1", "nearest is 'max_matches'"),
        ("corematch:\n  ros__parameters: {iterations: 3}", "the node is coreMatch"),
        ("coreMatch:\n  ros__parameters:\n  iterations: 3", "indented"),
        ("coreMatch:\n  iterations: 3", "no ros__parameters"),
        ("a: [", "YAML"),
        ("", "key: value"),
    ],
)
def test_a_bad_config_names_its_fault(tmp_path, content, cause):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_config(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("name", "node", "applies"),
    [
        ("/**", "/robot/coreMatch", True),
        ("coreMatch", "/coreMatch", True),
        ("/**/coreMatch", "/coreMatch", True),
        ("/*/coreMatch", "/robot/coreMatch", True),
        ("coreMatch", "/robot/coreMatch", False),
        ("corematch", "/coreMatch", False),
    ],
)
def test_a_file_that_ros_would_ignore_is_refused(tmp_path, name, node, applies):
    (tmp_path / "c.yaml").write_text(f"{name}:\n  ros__parameters: {{iterations: 3}}")
    with nullcontext() if applies else pytest.raises(InputError, match="but the node is"):
        check_applies(tmp_path / "c.yaml", node)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("iteratons", "iterations"),
        ("max_match", "max_matches"),
        ("maxTracks", "max_tracks"),
        ("max-tracks", "max_tracks"),
        ("tracks_max", "max_tracks"),
        ("MODE", "mode"),
        ("mdoe", "mode"),
        ("mask_1", "mask1"),
        ("calibration_1", "calibration1"),
        ("min_distance", "min_distance_px"),
        ("latency_budget", "latency_budget_ms"),
    ],
)
def test_find_unrelated_names_rejects_a_misspelling(name, expected):
    with pytest.raises(InputError, match=f"nearest is '{expected}'"):
        find_unrelated_names([name], PipelineSettings.model_fields)


def test_find_unrelated_names_returns_robot_wide_parameters():
    names = ["robot_name", "robot_description", "model", "base_frame", "frame_id", "camera_name", "device_id", "rate"]
    names += ["max_speed", "max_range", "yaw_tolerance", "transform_tolerance", "tf_prefix", "wheels.radius"]
    assert find_unrelated_names(["iterations", *names], PipelineSettings.model_fields) == names


def test_read_config_omits_other_nodes_parameters_in_a_wildcard_section(tmp_path):
    (tmp_path / "robot.yaml").write_text("/**:\n  ros__parameters: {robot_name: a, wheels: {radius: 1}, iterations: 3}")
    assert read_config(tmp_path / "robot.yaml") == {"iterations": 3}
