"""A scene is two float32 tables, because that is what Numba compiles for both the CPU and CUDA. World y points down."""

from numba import float32

SIDE = 512  # of a texture, in texels
LEVELS = 6  # of its mip chain
SHAPES = 24
BOX, ELLIPSOID, CUTOUT = 1, 2, 3

# A shape's columns, after its rotation from the world (9).
CENTRE = 9  # 3
HALF = 12  # 3: half its size along each axis
KIND = 15
VIEWS = 16  # a bit for each view that sees it
PHOTO = 17
PERIOD = 18  # texels after which its texture repeats
DENSITY = 19  # texels to a unit of length
SHIFT = 20  # 2: of the texture
CONTRAST = 22
BRIGHT = 23
GLOSS = 24
DETAIL = 25  # strength of a second, finer, texture
REACH = 26  # squared radius of its bounding sphere
RAGGED = 27  # how torn a cut-out's edge is
PLAIN = 28  # its texture is faint, as a painted wall's is
BAR_COUNT = 29  # 2: of a fence, per half side along x and y
BAR_WIDTH = 31  # as a ratio of the bar spacing; a value above 0 makes a CUTOUT a fence
SHAPE_COLUMNS = 32

# A view's columns, after its rotation to the world (9).
EYE = 9  # 3
FOCAL = 12  # in image widths
LIGHT = 13  # 3: direction
AMBIENT = 16
SHADOWS = 17
MIX = 18  # 3: weights of red, green and blue
FIRST = 21  # of the textures that it draws from
COUNT = 22
REMAP = 23  # how far grey values are scrambled, to imitate another modality
PATCHY = 24  # strength of light that the other view lacks
SEED = 25
RELIEF = 26  # 2: pixels of smooth distortion
RADIAL = 28
USED = 29  # shapes in the scene
CALM = 30  # both views have the same light
OUTDOORS = 31
WEATHER = 32
SKYLESS = 33  # how many of its textures, from the first on, plain shapes draw from
VIEW_COLUMNS = 34

# Typed, so that a GPU does not fall back on double precision.
ZERO, ONE, TINY, FAR = float32(0), float32(1), float32(1e-4), float32(1e6)
