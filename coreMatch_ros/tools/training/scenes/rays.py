"""Casts rays into a scene, and finds where one view's pixel lies in the other."""

import math

import numpy as np
from numba import float32
from numba.extending import register_jitable

from coreMatch_ros.tools.training.scenes import columns as column
from coreMatch_ros.tools.training.scenes.columns import FAR, ONE, TINY, ZERO

Vector = tuple[float, float, float]


@register_jitable
def noise(table: np.ndarray, x: float, y: float) -> float:
    """Smooth value noise in [-1, 1]."""
    ix, iy = int(math.floor(x)), int(math.floor(y))  # noqa: RUF046 (on CUDA, floor gives a float)
    u, v = float32(x - ix), float32(y - iy)
    u, v = u * u * (float32(3) - u - u), v * v * (float32(3) - v - v)
    top = table[iy & 255, ix & 255] * (ONE - u) + table[iy & 255, (ix + 1) & 255] * u
    low = table[(iy + 1) & 255, ix & 255] * (ONE - u) + table[(iy + 1) & 255, (ix + 1) & 255] * u
    return top * (ONE - v) + low * v


@register_jitable
def to_local(shape: np.ndarray, x: float, y: float, z: float) -> Vector:
    """A vector through the rotation in the first nine columns of a shape or view."""
    return (
        shape[0] * x + shape[1] * y + shape[2] * z,
        shape[3] * x + shape[4] * y + shape[5] * z,
        shape[6] * x + shape[7] * y + shape[8] * z,
    )


@register_jitable
def to_world(shape: np.ndarray, x: float, y: float, z: float) -> Vector:
    """The inverse of `to_local`."""
    return (
        shape[0] * x + shape[3] * y + shape[6] * z,
        shape[1] * x + shape[4] * y + shape[7] * z,
        shape[2] * x + shape[5] * y + shape[8] * z,
    )


@register_jitable
def slab(origin: float, direction: float) -> tuple[float, float]:
    """Where a ray enters and leaves -1..1 along one axis."""
    inverse = ONE / (direction + float32(1e-12))
    return -origin * inverse - abs(inverse), -origin * inverse + abs(inverse)


@register_jitable
def cast(
    shapes: np.ndarray,
    first: int,
    last: int,
    side: int,
    table: np.ndarray,
    x: float,
    y: float,
    z: float,
    dx: float,
    dy: float,
    dz: float,
) -> tuple[int, float]:
    """The nearest of the shapes that camera `side` sees along a unit ray, and its distance."""
    nearest, hit = FAR, -1
    for index in range(first, last):
        shape = shapes[index]
        ox, oy, oz = x - shape[column.CENTRE], y - shape[column.CENTRE + 1], z - shape[column.CENTRE + 2]
        along = ox * dx + oy * dy + oz * dz
        if ox * ox + oy * oy + oz * oz - along * along > shape[column.REACH] or not int(shape[column.VIEWS]) & (
            1 << side
        ):
            continue
        ox, oy, oz = to_local(shape, ox, oy, oz)
        ux, uy, uz = to_local(shape, dx, dy, dz)
        hx, hy, hz = ONE / shape[column.HALF], ONE / shape[column.HALF + 1], ONE / shape[column.HALF + 2]
        ox, oy, oz, ux, uy, uz = ox * hx, oy * hy, oz * hz, ux * hx, uy * hy, uz * hz
        t = FAR
        if shape[column.KIND] == column.BOX:
            x0, x1 = slab(ox, ux)
            y0, y1 = slab(oy, uy)
            z0, z1 = slab(oz, uz)
            enter, leave = max(x0, max(y0, z0)), min(x1, min(y1, z1))
            if enter < leave:
                t = enter if enter > TINY else leave
        elif shape[column.KIND] == column.ELLIPSOID:
            a, b = ux * ux + uy * uy + uz * uz, ox * ux + oy * uy + oz * uz
            root = b * b - a * (ox * ox + oy * oy + oz * oz - ONE)
            if root > ZERO:
                t = (-b - float32(math.sqrt(root))) / a
        else:
            plane = -oz / (uz + float32(1e-12))
            u, v = ox + plane * ux, oy + plane * uy
            radius = u * u + v * v
            if shape[column.BAR_WIDTH] > ZERO:
                phase_x, phase_y = (u + ONE) * shape[column.BAR_COUNT], (v + ONE) * shape[column.BAR_COUNT + 1]
                phase = min(phase_x - math.floor(phase_x), phase_y - math.floor(phase_y))
                if max(abs(u), abs(v)) < ONE and phase < shape[column.BAR_WIDTH]:
                    t = plane
            elif radius < ONE:
                bump = noise(
                    table,
                    u * shape[column.RAGGED] + shape[column.SHIFT],
                    v * shape[column.RAGGED] + shape[column.SHIFT + 1],
                )
                if radius + bump * min(float32(0.9), shape[column.RAGGED] * float32(0.12)) < float32(0.5):
                    t = plane
        if TINY < t < nearest:
            nearest, hit = t, index
    return hit, nearest


@register_jitable
def ray(view: np.ndarray, table: np.ndarray, px: float, py: float, width: int, height: int) -> Vector:
    """Unit direction through a pixel. Relief and lens distortion bend view A alone, so A to B stays exact."""
    u, v = (px - (width - 1) * 0.5) / width, (py - (height - 1) * 0.5) / width
    if view[column.RELIEF] != ZERO:
        x, y = px + view[column.SEED] * 97, py + view[column.SEED] * 31
        bump = noise(table, x / 90, y / 90) + 0.3 * noise(table, x / 31, y / 31) + 0.07 * noise(table, x / 11, y / 11)
        u, v = u + bump * view[column.RELIEF] / width, v + bump * view[column.RELIEF + 1] / width
    spread = (1 + view[column.RADIAL] * (u * u + v * v)) / view[column.FOCAL]
    x32, y32 = float32(u * spread), float32(v * spread)
    z32 = ONE / float32(math.sqrt(x32 * x32 + y32 * y32 + ONE))
    return to_local(view, x32 * z32, y32 * z32, z32)


@register_jitable
def is_sky(view: np.ndarray, hit: int, dy: float) -> bool:
    """Outdoors, the room is open above the horizon."""
    return view[column.OUTDOORS] > ZERO and hit == 0 and dy < -0.03


@register_jitable
def correspond(
    shapes: np.ndarray, views: np.ndarray, table: np.ndarray, px: float, py: float, width: int, height: int
) -> tuple[float, float, bool]:
    """Where a pixel of A lands in B, and whether B sees it."""
    a, b = views[0], views[1]
    dx, dy, dz = ray(a, table, px, py, width, height)
    hit, t = cast(
        shapes, 0, int(a[column.USED]), 0, table, a[column.EYE], a[column.EYE + 1], a[column.EYE + 2], dx, dy, dz
    )
    x, y, z = (
        a[column.EYE] + t * dx - b[column.EYE],
        a[column.EYE + 1] + t * dy - b[column.EYE + 1],
        a[column.EYE + 2] + t * dz - b[column.EYE + 2],
    )
    cx, cy, cz = to_world(b, x, y, z)
    zoom = b[column.FOCAL] * width / max(cz, float32(1e-3))
    u, v = cx * zoom + (width - 1) * 0.5, cy * zoom + (height - 1) * 0.5
    seen = False
    if hit >= 0 and not is_sky(a, hit, dy) and cz > 1e-3 and 0 <= u <= width - 1 and 0 <= v <= height - 1:
        far = float32(math.sqrt(x * x + y * y + z * z))
        other, t = cast(
            shapes,
            0,
            int(a[column.USED]),
            1,
            table,
            b[column.EYE],
            b[column.EYE + 1],
            b[column.EYE + 2],
            x / far,
            y / far,
            z / far,
        )
        seen = other == hit and not is_sky(b, hit, y / far) and abs(t - far) < 0.004 * far
    return min(max(u, -width * 1.0), 2.0 * width), min(max(v, -height * 1.0), 2.0 * height), seen
