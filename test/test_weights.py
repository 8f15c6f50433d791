import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from coreMatch_ros import SetupError
from coreMatch_ros.network.weights import digest, load_network, read_weights, shipped_path, write_weights

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def tensors():
    return read_weights(shipped_path("S"), "S")[0]


def test_written_weights_load_again(tmp_path, tensors):
    write_weights(tmp_path / "copy.safetensors", tensors, "S")
    loaded = load_network("S", str(tmp_path / "copy.safetensors")).state_dict()
    assert all(torch.equal(loaded[name].to(tensor.dtype), tensor) for name, tensor in tensors.items())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda tensors: tensors.pop("refiner.head.bias"), "refiner.head.bias"),
        (lambda tensors: tensors.update(extra=torch.zeros(1)), "extra"),
        (lambda tensors: tensors.update({"refiner.head.bias": torch.zeros(9)}), "size mismatch"),
        (lambda tensors: tensors.update({"refiner.head.bias": torch.full((8,), torch.nan)}), "not finite"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, tensors, spoil, cause):
    spoiled = dict(tensors)
    spoil(spoiled)
    write_weights(tmp_path / "w", spoiled, "S")
    with pytest.raises(SetupError, match=cause):
        load_network("S", str(tmp_path / "w"))


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        (None, "format None"),
        ({"format_version": "3"}, "format 3"),
        ({"format_version": "1", "variant": "M"}, "variant M"),
    ],
)
def test_another_format_or_variant_is_refused(tmp_path, tensors, metadata, cause):
    save_file(tensors, tmp_path / "w", metadata)
    with pytest.raises(SetupError, match=cause):
        load_network("S", str(tmp_path / "w"))


def test_missing_and_truncated_files_are_refused(tmp_path):
    (tmp_path / "cut").write_bytes(shipped_path("S").read_bytes()[:100000])
    for name in ("cut", "absent"):
        with pytest.raises(SetupError, match="cannot read the weights"):
            load_network("S", str(tmp_path / name))


@pytest.mark.parametrize("place", np.linspace(0.01, 0.999, 5))
def test_one_changed_byte_is_refused(tmp_path, place):
    content = bytearray(shipped_path("S").read_bytes())
    content[int(place * len(content))] ^= 1
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(SetupError, match="damaged"):
        load_network("S", str(tmp_path / "w"))


def test_format_1_loads_unless_damage_has_spoiled_it(tmp_path, tensors):
    metadata = {"format_version": "1", "variant": "S"}
    save_file(tensors, tmp_path / "w", metadata)
    assert torch.equal(load_network("S", str(tmp_path / "w")).refiner.head.bias, tensors["refiner.head.bias"])
    content = bytearray((tmp_path / "w").read_bytes())
    content[100_000:3_000_000] = bytes(2_900_000)  # as a download with a hole leaves it
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(SetupError, match="damaged"):
        load_network("S", str(tmp_path / "w"))


def test_a_converted_s_keeps_the_digest_of_its_format_1_file(tmp_path, tensors):
    write_weights(tmp_path / "w", tensors, "S", format_1_sha256="7" * 64)
    assert digest(tmp_path / "w") == "7" * 64


def test_a_head_file_uses_the_s_beside_it_or_else_the_shipped_s(tmp_path, tensors):
    base_path, head_path = tmp_path / "corematch-s.safetensors", tmp_path / "corematch-m.safetensors"
    write_weights(base_path, tensors | {"refiner.head.bias": torch.ones(8)}, "S")
    write_weights(head_path, {"head.project.bias": torch.zeros(128)}, "M", base_sha256=digest(base_path))
    assert torch.equal(load_network("M", str(head_path)).refiner.head.bias, torch.ones(8))
    base_path.unlink()
    assert torch.equal(load_network("M", str(head_path)).refiner.head.bias, tensors["refiner.head.bias"])
