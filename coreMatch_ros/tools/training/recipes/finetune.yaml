# Goes on from trained weights: for a stronger S, for M and L, or for a camera of your own.
optimiser: muon
rate: 6.0e-4
warm_up_steps: 100
pattern_share: 0.08
ghost_share: 0.03
dots_share: 0.04
overlay_share: 0.1
mirrored_share: 0.04
phases:
  - {width: 512, height: 384, batch: 24, iterations: 3}
