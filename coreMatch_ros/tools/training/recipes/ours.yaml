# From scratch, with both levels trained together.
# The shipped S had this recipe, with extremes and the five shares below at 0.
from_scratch: true
optimiser: muon
rate: 2.5e-3
pattern_share: 0.08
ghost_share: 0.03
dots_share: 0.04
overlay_share: 0.1
mirrored_share: 0.04
phases:
  - {share: 0.58, width: 320, height: 256, batch: 48, iterations: 2}
  - {share: 0.42, width: 512, height: 384, batch: 24, iterations: 3}
