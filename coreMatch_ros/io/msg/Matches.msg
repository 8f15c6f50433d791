# N correspondences between two images, the most confident first.
# Points are flat (x, y, x, y, ...), in pixels of the original images, with pixel centres at integers.

uint8 STATUS_OK=0
uint8 STATUS_NO_OVERLAP=1  # blank, unrelated or too different: N is 0
uint8 STATUS_FROZEN=2      # a camera repeated its last image

uint8 MODEL_NONE=0
uint8 MODEL_HOMOGRAPHY=1   # pixel1 ~ H pixel0
uint8 MODEL_FUNDAMENTAL=2  # pixel1' F pixel0 = 0
uint8 MODEL_ESSENTIAL=3    # ray1' E ray0 = 0

std_msgs/Header header     # camera 0's newest image
std_msgs/Header header0
std_msgs/Header header1
uint32 width0
uint32 height0
uint32 width1
uint32 height1

float32[] points0          # 2N
float32[] points1          # 2N
float32[] confidence       # N, 0 to 1
float32[] sigma            # N, expected error in pixels of image 1
uint8[] inliers            # N, 1 where the match fits the model

uint8 model
float64[9] matrix          # row-major

uint8 status
uint8 iterations           # update steps of the first pass
uint8 passes               # more than 1 after a weak first pass
float32 milliseconds       # the matcher's own time
