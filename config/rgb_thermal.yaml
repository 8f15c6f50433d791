# Matches between a visible camera (image0) and a thermal one (image1) that run freely.
/**:
  ros__parameters:
    mode: pair
    sync_tolerance: 0.017  # half the frame period of the faster camera, at 30 Hz
    time_offset: 0.0  # set this if the thermal driver stamps its images late
    iterations: 3
    inlier_threshold_px: 2.0  # edges do not lie at quite the same place in the two bands
    weak_below: 0.7  # nearly every pair gets a second, aligned pass, which costs about half as much again
    steady_alignment: true  # the warp continues from it when the visible camera is dark
