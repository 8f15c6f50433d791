# For a small computer: a quarter of the pixels, one iteration and one pass. docs/speed.md says what it costs.
/**:
  ros__parameters:
    max_pixels: 81920  # 320x256, the smallest size that the network was trained on
    iterations: 1
    max_passes: 1
    max_matches: 320
