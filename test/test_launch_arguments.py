import pytest

from coreMatch_ros import InputError
from coreMatch_ros.config.launch_arguments import ARGUMENTS, parameters, refuse_unknown_arguments, remappings
from coreMatch_ros.config.settings import PipelineSettings

pytestmark = pytest.mark.quick


def test_every_setting_is_an_argument_and_arrives_in_its_own_type():
    defaults = {name: value for name, value in PipelineSettings().model_dump().items() if value != ""}
    found = parameters({name: str(value).lower() if name != "variant" else value for name, value in defaults.items()})
    assert ARGUMENTS.keys() >= PipelineSettings.model_fields.keys()
    assert {name: (type(x), x) for name, x in found.items()} == {name: (type(x), x) for name, x in defaults.items()}


def test_arguments_are_read_as_people_type_them():
    qos = "qos_overrides./left/image_raw.subscription"
    given = {"max_gap": "2", "sync_tolerance": "1e-3", "camera0": "0", "rectified": "True", "mode": "", "imu": "/imu0"}
    given |= {f"{qos}.depth": "3", f"{qos}.reliability": "reliable", "ros_remaps": [("a", "b")]}
    wanted = {"max_gap": 2.0, "sync_tolerance": 0.001, "camera0": "0", "rectified": True}
    assert parameters(given) == wanted | {f"{qos}.depth": 3, f"{qos}.reliability": "reliable"}
    assert remappings(given) == [("imu", "/imu0")]
    refuse_unknown_arguments([f"{qos}.depth:=3", "launch-prefix:=gdb", "imu:=/imu0"])


def test_a_misspelt_name_or_a_bad_value_is_refused():
    with pytest.raises(InputError, match="nearest is 'max_tracks'"):
        refuse_unknown_arguments(["max_track:=100"])
    with pytest.raises(InputError, match="max_tracks:=many"):
        parameters({"max_tracks": "many"})
