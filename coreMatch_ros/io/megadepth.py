"""Reads MegaDepth's scene_info files, which are pickles, without running code from them."""

import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from coreMatch_ros.errors import InputError


class ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in (("numpy", "ndarray"), ("numpy", "dtype")):
            return getattr(np, name)
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name in ("_reconstruct", "scalar"):
            return (np.zeros(1) if name == "_reconstruct" else np.float64(0)).__reduce__()[0]  # wherever NumPy has it
        if module in ("numpy.core.numeric", "numpy._core.numeric") and name == "_frombuffer":
            return np.zeros(1).__reduce_ex__(5)[0]  # protocol 5, the default from Python 3.14
        raise InputError(f"it would run {module}.{name}, and may hold only arrays")


def read_array(file: IO[bytes]) -> Any:
    version = np.lib.format.read_magic(file)
    header = (np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0)(file)
    if header[2].hasobject:
        return ArraysOnly(file).load()
    file.seek(0)
    return np.load(file)


def read_scene_info(path: Path) -> dict[str, Any]:
    """Has image_paths, depth_paths, intrinsics and poses (from the world), and LoFTR's also have pair_infos."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                return {name.removesuffix(".npy"): read_array(archive.open(name)) for name in archive.namelist()}
        with path.open("rb") as file:  # LoFTR's are plain pickles, whatever their suffix says
            return ArraysOnly(file).load()
    except (pickle.UnpicklingError, EOFError, InputError) as error:
        raise InputError(f"{path}: {error}") from error
