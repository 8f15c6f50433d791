# N points followed through camera 0's images. An id that is lost never returns.
# Pairs are flat (x, y, x, y, ...). Pixels are those of the original images, with centres at integers.
# A ray is the undistorted (x, y) at z = 1. Rays and velocities are empty without a calibration.

uint8 STATUS_OK=0
uint8 STATUS_NO_OVERLAP=1  # no track went on from the last frame
uint8 STATUS_FROZEN=2      # the camera repeated its last image: N is 0, and the tracks resume afterwards

std_msgs/Header header
uint32 width
uint32 height

uint64[] ids               # N
uint32[] ages              # N, frames that each has been seen in, from 1
float32[] points           # 2N
float32[] rays             # 2N
float32[] velocities       # 2N, change of the ray per second; 0 for a new track
float32[] confidence       # N, 0 to 1
float32[] sigma            # N, expected pixels from the point at which the track was born; never 0

# The same tracks in camera 1. Empty with one camera; zero where found1 is 0.
std_msgs/Header header1
uint32 width1
uint32 height1
uint8[] found1             # N
float32[] points1          # 2N
float32[] rays1            # 2N
float32[] velocities1      # 2N

bool keyframe              # tracks are born at keyframes
bool restart               # time jumped, or the image size or calibration changed, and all earlier tracks are gone

uint8 status
# These two say which effort ran. Both are 0 at the light effort: optical flow and the refiner, with no pass.
uint8 iterations           # update steps of each pass
uint8 passes               # of the whole network, summed over both cameras; over 3 only in recovery
float32 milliseconds       # the tracker's own time
