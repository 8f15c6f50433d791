"""The one decoder for sensor_msgs images, live or from a bag, and for image files.

cv_bridge is not used here: it flattens 16-bit thermal images, and it breaks under NumPy 2.
"""

import io
import re
import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from coreMatch_ros.errors import InputError
from coreMatch_ros.imaging.grey import check_size, single_channel

# OpenCV names a Bayer pattern from its second row and column, so ROS's RGGB is OpenCV's BG.
BAYER = {
    "rggb": cv2.COLOR_BayerBG2GRAY,
    "bggr": cv2.COLOR_BayerRG2GRAY,
    "gbrg": cv2.COLOR_BayerGR2GRAY,
    "grbg": cv2.COLOR_BayerGB2GRAY,
}
COLOUR = {
    "rgb": cv2.COLOR_RGB2GRAY,
    "bgr": cv2.COLOR_BGR2GRAY,
    "rgba": cv2.COLOR_RGBA2GRAY,
    "bgra": cv2.COLOR_BGRA2GRAY,
}
DEPTHS = {"8": "u1", "16": "u2"}
# encoding: NumPy type, channels, OpenCV's conversion to grey
ENCODINGS: dict[str, tuple[str, int, int | None]] = {
    **{f"mono{bits}": (kind, 1, None) for bits, kind in DEPTHS.items()},
    **{f"{bits}uc1": (kind, 1, None) for bits, kind in DEPTHS.items()},
    **{
        f"{bits}uc{len(name)}": (kind, len(name), COLOUR[name])
        for bits, kind in DEPTHS.items()
        for name in ("bgr", "bgra")
    },
    **{f"{name}{bits}": (kind, len(name), code) for bits, kind in DEPTHS.items() for name, code in COLOUR.items()},
    **{f"bayer_{name}{bits}": (kind, 1, code) for bits, kind in DEPTHS.items() for name, code in BAYER.items()},
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2GRAY_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2GRAY_YUY2)),
    **dict.fromkeys(("nv12", "nv21", "nv24"), ("u1", 1, None)),  # the luminance plane comes first
    "32fc1": ("f4", 1, None),
}
# OpenCV's conversion to BGR, by that to grey. The rest need none.
TO_BGR = {
    cv2.COLOR_RGB2GRAY: cv2.COLOR_RGB2BGR,
    cv2.COLOR_RGBA2GRAY: cv2.COLOR_RGBA2BGRA,
    cv2.COLOR_BayerBG2GRAY: cv2.COLOR_BayerBG2BGR,
    cv2.COLOR_BayerRG2GRAY: cv2.COLOR_BayerRG2BGR,
    cv2.COLOR_BayerGR2GRAY: cv2.COLOR_BayerGR2BGR,
    cv2.COLOR_BayerGB2GRAY: cv2.COLOR_BayerGB2BGR,
    cv2.COLOR_YUV2GRAY_UYVY: cv2.COLOR_YUV2BGR_UYVY,
    cv2.COLOR_YUV2GRAY_YUY2: cv2.COLOR_YUV2BGR_YUY2,
}
PLANES_TO_BGR = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21}
FILE_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "PPM", "WEBP", "JPEG2000")


def decode_message(message: Any, colour: bool = False) -> np.ndarray:
    """(H, W) grey at its own depth, from an Image or a CompressedImage. With `colour`, BGR(A) if it has that."""
    if hasattr(message, "encoding"):
        layout = message.encoding, message.width, message.height, message.step, bool(message.is_bigendian)
        return decode_raw(message.data, *layout, colour)
    if "compressedDepth" in message.format:
        raise InputError("compressedDepth images are depth maps, which cannot be matched")
    encoding = get_stored_encoding(message.format)
    if encoding not in ENCODINGS or (conversion := ENCODINGS[encoding][2]) is None:
        return decode_compressed(message.data, colour)
    pixels = decode_compressed(message.data, colour=True)
    if (1 if pixels.ndim == 2 else pixels.shape[2]) != ENCODINGS[encoding][1]:  # converted, despite its format
        return pixels if colour else single_channel(pixels)
    return cv2.cvtColor(pixels, TO_BGR[conversion] if colour else conversion)


def get_stored_encoding(message_format: str) -> str:
    """The Bayer or RGB encoding that a CompressedImage's pixels have once OpenCV has decoded them; else empty.

    compressed_image_transport writes "SOURCE; CODEC compressed TARGET", with no TARGET if it converted nothing. That is
    so for every TIFF, and for a Bayer PNG. A Bayer JPEG is a mosaic or is demosaiced, depending on the release.
    """
    source, _, codec = message_format.lower().partition(";")
    encoding = codec.partition("compressed")[2].strip() or source.strip()
    if bayer := re.match(r"bayer_(rggb|bggr|gbrg|grbg)", encoding):
        return f"{bayer[0]}8"  # any depth has the same conversion
    return encoding if "tiff" in codec and encoding.startswith("rgb") else ""


def decode_raw(
    data: Any, encoding: str, width: int, height: int, step: int, big_endian: bool = False, colour: bool = False
) -> np.ndarray:
    """(H, W) grey, or with `colour` BGR(A) if it has that. It may share memory with `data`."""
    if encoding.lower() not in ENCODINGS:
        raise InputError(f"the encoding {encoding[:40]!r} is not supported: use mono, RGB(A), BGR(A), Bayer or YUV")
    check_size(width, height)
    kind, channels, conversion = ENCODINGS[encoding.lower()]
    stored = np.dtype((">" if big_endian else "<") + kind)
    row_bytes = width * channels * stored.itemsize
    buffer = np.frombuffer(data, np.uint8)
    if step < row_bytes:
        raise InputError(f"step is {step}, but a row of {width} {encoding} pixels takes {row_bytes} bytes")
    if len(buffer) < step * height:
        raise InputError(f"the image has {len(buffer)} bytes, but {height} rows of step {step} take {step * height}")
    if channels == 2 and width % 2:
        raise InputError(f"a {encoding} image must have an even width, not {width}")
    with_chroma = step * height * 3 // 2
    if colour and encoding.lower() in PLANES_TO_BGR and width % 2 == height % 2 == 0 and len(buffer) >= with_chroma:
        return cv2.cvtColor(buffer[:with_chroma].reshape(-1, step)[:, :width], PLANES_TO_BGR[encoding.lower()])
    rows = np.ascontiguousarray(buffer[: step * height].reshape(height, step)[:, :row_bytes])
    pixels = rows.view(stored).astype(kind, copy=False).reshape(height, width, channels)
    if colour and conversion is not None:
        return cv2.cvtColor(pixels, TO_BGR[conversion]) if conversion in TO_BGR else pixels
    return pixels[..., 0] if conversion is None else cv2.cvtColor(pixels, conversion)


def decode_compressed(data: Any, colour: bool = False) -> np.ndarray:
    """(H, W) grey, 16-bit depth kept. With `colour`, an image that has it gives BGR or BGRA.

    Pixels stay as stored: calibrations know nothing of an EXIF orientation.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit is lower
            header = Image.open(io.BytesIO(data), formats=FILE_FORMATS)
        check_size(*header.size)  # before any pixel is allocated
        if header.format in ("JPEG", "MPO"):
            # OpenCV fills the rest of a truncated JPEG with grey, and reports nothing.
            if colour and header.mode != "L":
                return cv2.cvtColor(np.asarray(convert_mode(header, "RGB")), cv2.COLOR_RGB2BGR)
            header.draft("L", header.size)
            return np.array(convert_mode(header, "L"))
        flags = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED if colour else flags)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"the image is over the size limit: {error}") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"the data is not an image in any of {', '.join(FILE_FORMATS)}") from error
    except (OSError, ValueError, cv2.error) as error:
        raise InputError(f"the image is corrupt: {error}") from error
    if image is None:
        raise InputError(f"the {header.format} image is corrupt")
    return image


def convert_mode(image: Image.Image, mode: str) -> Image.Image:
    image.load()  # raises for a truncated file, which NumPy 1.21 would suppress inside np.array
    return image if image.mode == mode else image.convert(mode)  # convert copies even if the mode is the same


def read_image(path: Path | str, colour: bool = False) -> np.ndarray:
    try:
        return decode_compressed(Path(path).expanduser().read_bytes(), colour)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_mask(path: Path | str) -> np.ndarray:
    """(H, W) bool. Split at half the brightest value, so that 0/1, 0/255 and JPEG masks all read the same."""
    mask = read_image(path)
    return mask > mask.max() / 2
