# The paper's recipe, for MegaDepth: the coarse level first, then the fine level on the frozen coarse one.
# The paper does not give the split between the two, or a loss for the global match: those are ours.
from_scratch: true
optimiser: adamw
rate: 3.0e-4
encoder_rate: 1.0e-4
units: normalised
coarse_c: 0.001
fine_c: 0.001
coarse_weight: 1.0
fine_weight: 1.0
confidence_weight: 0.01
global_weight: 0.1
sigma_weight: 0.01
prior_share: 0.0
phases:
  - {share: 0.7, parts: coarse, width: 512, height: 512, batch: 24, iterations: 2}
  - {share: 0.3, parts: fine, width: 512, height: 512, batch: 24, iterations: 2}
