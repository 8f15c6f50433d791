import contextlib
import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import pair

from coreMatch_ros import InputError
from coreMatch_ros.geometry.transforms import transform
from coreMatch_ros.imaging.decode import ENCODINGS, decode_compressed, decode_message, decode_raw
from coreMatch_ros.imaging.grey import PERCENTILES, Stretcher, compute_percentiles, own_range, to_grey
from coreMatch_ros.imaging.view import Picture, layout, resized_views

pytestmark = pytest.mark.quick

sides = st.integers(16, 90)


def decode(array, encoding, padding=0, big_endian=False):
    rows = array.astype(array.dtype.newbyteorder(">" if big_endian else "<")).reshape(len(array), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
    return decode_raw(rows.tobytes(), encoding, array.shape[1], len(array), rows.shape[1], big_endian)


@given(sides, sides, st.integers(0, 7), st.booleans(), st.sampled_from(["mono8", "8UC1", "mono16", "16UC1"]))
def test_grey_survives_any_padding_and_byte_order(width, height, padding, big_endian, encoding):
    kind = np.uint16 if "16" in encoding else np.uint8
    image = np.random.default_rng(width).integers(0, np.iinfo(kind).max, (height, width)).astype(kind)
    assert np.array_equal(decode(image, encoding, padding, big_endian), image)


@pytest.mark.parametrize("order", ["rgb", "bgr", "rgba", "bgra"])
@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_red_has_its_luminance_in_every_channel_order(order, kind):
    image = np.zeros((16, 18, len(order)), kind)
    image[..., order.index("r")] = 200
    assert np.all(decode(image, f"{order}{8 * image.itemsize}", padding=2) == 60)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_red_has_its_luminance_in_every_bayer_order(pattern):
    mosaic = np.tile(np.array([200 * (colour == "r") for colour in pattern], np.uint8).reshape(2, 2), (8, 8))
    png = SimpleNamespace(format=f"bayer_{pattern}8; png compressed", data=cv2.imencode(".png", mosaic)[1])
    for grey in (decode(mosaic, f"bayer_{pattern}8"), decode_message(png)):
        assert np.abs(grey[2:-2, 2:-2].astype(int) - 60).max() <= 1


@pytest.mark.parametrize(("encoding", "luma"), [("yuv422", 1), ("uyvy", 1), ("yuv422_yuy2", 0), ("yuyv", 0)])
def test_yuv_orders_give_the_same_luminance(encoding, luma):
    packed = np.full((256, 320, 2), 90, np.uint8)
    packed[..., luma] = pair()[0]
    assert np.array_equal(decode(packed, encoding), pair()[0])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((bytes(400), "rgb565", 20, 20, 20), "'rgb565' is not supported"),
        ((bytes(399), "mono8", 20, 20, 20), "399 bytes"),
        ((bytes(1200), "rgb8", 20, 20, 20), "step is 20"),
        ((b"", "mono8", 60000, 60000, 60000), "over the limit"),
    ],
)
def test_a_bad_buffer_names_its_fault(arguments, cause):
    with pytest.raises(InputError, match=cause):
        decode_raw(*arguments)


@given(
    st.sampled_from(sorted(ENCODINGS)),
    st.integers(0, 40),
    st.integers(0, 40),
    st.integers(0, 330),
    st.integers(0, 14000),
)
def test_any_header_gives_its_size_or_a_clear_error(encoding, width, height, step, length):
    with contextlib.suppress(InputError):
        assert decode_raw(bytes(length), encoding, width, height, step).shape == (height, width)


@given(
    st.sampled_from([".png", ".jpg", ".tiff", ".bmp"]),
    st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=6),
)
def test_any_damaged_file_gives_an_image_or_a_clear_error(suffix, damage):
    data = bytearray(cv2.imencode(suffix, pair()[0][:48, :48])[1])
    for position, value in damage:
        data[position] = value
    with contextlib.suppress(InputError):
        assert to_grey(decode_compressed(bytes(data))).ndim == 2


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_truncated_file_is_refused(suffix):
    data = cv2.imencode(suffix, pair()[0])[1].tobytes()
    assert np.abs(decode_compressed(data).astype(int) - pair()[0]).mean() < 2
    with pytest.raises(InputError, match="corrupt"):
        decode_compressed(data[: len(data) // 2])


@pytest.mark.parametrize("side", [9000, 60000])
def test_a_small_file_that_claims_a_huge_size_is_refused(side):
    data = bytearray(cv2.imencode(".png", pair()[0])[1])
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="limit"):
        decode_compressed(bytes(data))


def test_a_thermal_frame_keeps_its_depth_and_fills_the_range_despite_a_hot_pixel():
    thermal = (7800 + pair()[0] * 1.6).astype(np.uint16)
    thermal[0, 0] = 60000
    decoded = decode_compressed(cv2.imencode(".png", thermal)[1])
    assert np.array_equal(decoded, thermal)
    assert np.corrcoef(to_grey(decoded).ravel(), pair()[0].ravel())[0, 1] > 0.99 and to_grey(decoded).std() > 50


def test_the_thermal_range_is_smoothed_but_follows_a_jump():
    thermal, stretcher = pair()[0].astype(np.uint16) + 8000, Stretcher(0.9)
    first, warmer = stretcher(thermal), thermal.copy()
    warmer[:20] = 8340
    change = lambda image: np.abs(image[20:].astype(int) - first[20:]).mean()  # noqa: E731
    assert change(stretcher(warmer)) < change(to_grey(warmer)) / 5
    assert change(stretcher(thermal + 3000)) < 1


@given(st.integers(40, 900), st.integers(40, 900), st.integers(0, 3), st.floats(0.3, 0.7), st.floats(0.3, 0.7))
def test_the_resize_map_puts_a_blob_where_the_canvas_shows_it(width, height, turns, across, down):
    y, x = np.mgrid[:height, :width]
    centre, radius = np.array([across * width, down * height]), min(width, height) / 16
    blob = (250 * np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / (2 * radius**2))).round().astype(np.uint8)
    (view,) = resized_views([Picture(blob, None, turns)], 320 * 256)
    moments = cv2.moments(view.canvas)
    seen = np.array([[moments["m10"], moments["m01"]]]) / moments["m00"]
    assert np.abs(transform(view.to_original, seen) - centre).max() < 0.1


@given(
    st.lists(st.tuples(st.integers(16, 16384), st.integers(16, 4096)), min_size=1, max_size=2),
    st.integers(160 * 128, 2048**2),
)
def test_any_sizes_get_a_bounded_canvas_that_suits_the_network(sizes, max_pixels):
    working, canvas = layout(sizes, max_pixels)
    assert canvas[0] * canvas[1] <= 2 * max_pixels
    assert all(
        side % 32 == 0 and 64 <= side <= limit for size in working for side, limit in zip(size, canvas, strict=True)
    )


@pytest.mark.parametrize(
    ("message_format", "is_mosaic"),
    [
        ("bayer_rggb8; jpeg compressed mono8", False),  # Humble and Jazzy
        ("bayer_rggb16; jpeg compressed mono8", False),
        ("bayer_rggb8; jpeg compressed bayer_rggb8", True),  # Lyrical
        ("bayer_rggb8; jpeg compressed ", True),  # Noetic and Foxy
    ],
)
def test_decode_message_demosaics_bayer_jpeg_once(message_format, is_mosaic):
    data = cv2.imencode(".jpg", pair()[0])[1]
    stored = decode_compressed(data)
    expected = decode(stored, "bayer_rggb8") if is_mosaic else stored
    assert np.array_equal(decode_message(SimpleNamespace(format=message_format, data=data)), expected)


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "rgba8", "bgra8", "rgb16"])
def test_decode_message_keeps_tiff_channel_order(encoding):
    order, dtype = encoding.rstrip("168"), np.uint16 if "16" in encoding else np.uint8
    image = np.zeros((16, 18, len(order)), dtype)
    image[..., order.index("r")], image[..., 3:] = 200, 255
    message = SimpleNamespace(format=f"{encoding}; tiff compressed ", data=cv2.imencode(".tiff", image)[1])
    assert np.all(decode_message(message) == 60)
    assert decode_message(message, colour=True)[0, 0, :3].tolist() == [0, 0, 200]


@given(st.integers(1, 3000))
def test_compute_percentiles_equals_numpy(count):
    samples = np.random.default_rng(count).integers(0, 2**16, count).astype(np.uint16)
    np.testing.assert_allclose(compute_percentiles(samples), np.percentile(samples, PERCENTILES))


@pytest.mark.parametrize("side", [6, 400])
def test_own_range_uses_only_unmasked_pixels(side):
    image, mask = np.full((1024, 1024), 60000, np.uint16), np.zeros((1024, 1024), bool)
    mask[1 : 1 + side, 1 : 1 + side] = True
    image[mask] = np.random.default_rng(0).integers(7000, 8000, side**2)
    np.testing.assert_allclose(own_range(image, mask), np.percentile(image[mask], PERCENTILES), atol=5)
