"""The names and the padding that tools give to OpenCV's distortion models."""

import numpy as np

from coreMatch_ros.errors import InputError
from coreMatch_ros.geometry.calibration.fields import model_name
from coreMatch_ros.geometry.lenses import MODELS

POLYNOMIAL = ("plumb_bob", "rational_polynomial", "radtan", "radial_tangential", "brown_conrady")
EQUIDISTANT = ("equidistant", "equi", "fisheye", "kannala_brandt", "kannala_brandt4")
PLAIN_IF_ZERO = ("", "none", "pinhole", "inverse_brown_conrady", "modified_brown_conrady")


def opencv_distortion(stated: object, coefficients: np.ndarray) -> tuple[np.ndarray, str]:
    """The coefficients and the model for a `Camera`. As in OpenCV, their number tells the polynomials apart."""
    name = model_name(stated)
    if name in EQUIDISTANT:
        models = ["equidistant"]
    elif name in POLYNOMIAL + PLAIN_IF_ZERO and not coefficients.any():
        return np.zeros(5), "plumb_bob"
    elif name in POLYNOMIAL:
        models = ["rational_polynomial", "plumb_bob"]
    elif name in PLAIN_IF_ZERO:
        raise InputError(f"distortion_model {stated!r} is understood only if its coefficients are all zero")
    else:
        raise InputError(f"distortion_model {stated!r} is not one of {', '.join(POLYNOMIAL + EQUIDISTANT)}")

    usual = 4 if name in EQUIDISTANT else 8 if name == "rational_polynomial" else 5
    if not coefficients[usual:].any():
        coefficients = coefficients[:usual]
    for model in models:
        if len(coefficients) in MODELS[model][1]:
            return coefficients, model
    raise InputError(f"distortion_model {stated} takes {usual} coefficients, not {len(coefficients)}")
