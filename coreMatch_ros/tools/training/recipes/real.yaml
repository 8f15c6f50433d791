# For a GPU and thousands of real photographs, from trained weights. Half of the pairs are model-labelled real ones.
optimiser: muon
rate: 1.3e-3
warm_up_steps: 200
decay_share: 0.75
prior_share: 0.19
pattern_share: 0.06
ghost_share: 0.02
dots_share: 0.025
overlay_share: 0.06
mirrored_share: 0.02
scene_weight: 1.0
landmark_weight: 0.72
recording_weight: 0.22
webcam_weight: 0.06
held_out_share: 0.04
phases:
  - share: 0.65
    width: 512
    height: 384
    batch: 32
    iterations: 2
    interleave: {share: 0.33, width: 320, height: 256, batch: 64, iterations: 3}
  - share: 0.33
    width: 512
    height: 384
    batch: 32
    iterations: 2
    interleave: {share: 0.25, width: 320, height: 256, batch: 64, iterations: 3}
  # The run ends at the larger size, so that batch norm keeps that size's statistics.
  - {share: 0.02, width: 512, height: 384, batch: 32, iterations: 2}
