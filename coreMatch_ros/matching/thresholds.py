"""Every threshold by which a match is accepted, or a weak pair recovered.

"Fitted" means chosen on the evaluation sets of docs/accuracy.md, whose scores are therefore not independent of them.
Only those of `find` and `warp` are confidences of the network, so the others hold for other weights too. evidence.py
says what evidence, coverage and agreement are.
"""

# What a pass reports.
SIGMA_FLOOR_PX = 0.13  # fitted: the network learned on rendered images, which lack the small faults of real lenses
AGREEMENT_PX = 1.5  # the largest cycle error of a match, in canvas pixels, through the other direction's coarse flow
CELL_AGREEMENT_PX = 3.0  # and for a cell, which goes through both fields

# When the cascade's result stands, so that the full-size pass is skipped. Fitted.
CASCADE_THUMBNAIL_ZNCC = 0.5  # under this it is not tried. Consecutive frames give over 0.75
CASCADE_COVERAGE = 0.3  # of the low-resolution pass
CASCADE_ALIGNED_RATIO = 0.4  # of the matches that are asked for must align at full resolution
CASCADE_ZNCC = 0.8  # of a match's narrow window, from which it counts as aligned
CASCADE_ERROR_PX = 0.5  # and its largest expected error
CASCADE_FLOW_VARIANCE = 2.0  # of the flow's targets along each axis, in squared canvas pixels
CASCADE_INLIER_RATIO = 0.6  # an uncalibrated wide lens leaves only 0.7

# Measuring evidence. Fitted.
JUDGING_ITERATIONS = 2  # the most that a look gets. With more, true pairs were refused and wrong ones accepted
ALIKE = 0.4  # the likeness from which a cell counts towards coverage. Unrelated pictures have under 2% of such cells
MIN_ALIKE = 0.03  # the share of all cells under which coverage counts as none
MORE_THAN_OVERLAYS = 0.22  # and from which overlays are not looked for. A whole head-up display gives 0.13
FEW_CELLS = 30  # added to the number of agreed cells, so that a handful cannot weigh much
PLAIN_SCENE = 0.1  # the share of textured cells under which plain ones are used too

# What a first pass needs, by its coverage. Fitted.
FAIR_COVERAGE = 0.2  # from here up, no more than a look at half the area. It is also the default of `weak_below`
EVIDENT_COVERAGE = 0.05  # under this, the other direction is asked whatever `weak_below` is

# What a look's evidence means. Unrelated pictures give under 1, and easy pairs 15 to 50. Fitted.
SIGN_OF_OVERLAP = 0.5  # the first look is worth aligning by
PROMISING_GUESS = 1.0  # a guess is worth aligning by
HOPELESS_LOOK = 1.2  # an aligned look is not worth another
OVERLAP_EVIDENCE = 2.0  # the pictures overlap
SOLID_EVIDENCE = 3.0  # no turn or guess is tried
SURE_EVIDENCE = 6.0  # SIFT is not asked for another alignment either
GOOD_EVIDENCE = 10.0  # no further aligned look is taken
WIDE_AGREEMENT = 0.6  # nor is one taken at this agreement, if the pictures overlap
MIN_GAIN = 1.2  # an aligned look's evidence over the earlier ones', from which it is aligned by in turn
USEFUL_SHARE = 0.4  # of the best look's evidence, from which a look gives matches
MAX_ALIGNED_LOOKS = 3

# Where M and L help. Fitted. For a change of viewpoint alone, their descriptors lost as many pairs as they won.
SOME_AGREEMENT = 0.15
UNALIKE = 0.15  # the agreed cells' mean likeness

# The search. Fitted.
FEATURE_MATCHES = 24  # cells that must agree on a turn or a mirroring. Unrelated pictures give about 12
SIFT_MATCHES = 10  # that must agree on an alignment. Unrelated pictures give about 6
SQUEEZED = 1.3  # how much the pictures' ratios of upright to level edges must differ for a tilt to be guessed

# Mirror images. Fitted.
MIRRORING_SUSPECTED = 0.5  # the mirror score from which a pair with sure evidence is checked too
MIRRORING_CLEAR = 4.0  # and from which it stands in for a look that is not allowed
RIVAL_LEAD = 1.2  # how many times the pair's own evidence the mirrored pair must have
LONE_RIVAL_LEAD = 1.5  # the same where the encoder's features cannot tell, as for a symmetric building from afar

# The result.
GOOD_LIKENESS = 0.75  # the quantile of the matches' likeness that stands for a right match in this pair
OF_GOOD_LIKENESS = 0.4  # fitted: the share of it that every match needs
SIGMA_SPREAD = 2.0  # fitted: of the looks' matches, those are dropped whose sigma is this many times the median
CHOSEN_SIGMA_SCALE = 1.15  # fitted: matches are chosen for seeming precise, so their own estimates run low
SPREADING_GRIDS = (8, 16, 32, 64)  # cells along each side of the matches' bounding box
GEOMETRY_CONFIDENCE = 0.02  # a `min_confidence` over this thins the result, but hides nothing from the geometry
OVERLAP_INLIERS = 20  # that a result needs

# The caller's own points. Fitted.
FOUND_OF_USUAL = 0.7  # times the square of the matches' median confidence, which falls as a pair gets harder
FOUND_CONFIDENCE = 0.03  # the least that a point needs in any pair
FOUND_UNSEEN = 0.4  # under this confidence, its surroundings must also be alike
FOUND_ALIKE = 0.3  # by this likeness
FOUND_RETURN_PX = 2.0  # how near its start, in canvas pixels, the other direction must lead it back
FOUND_SLACK = 2.0  # inlier thresholds: the geometry was fitted to other points, and to more precise ones

# The warp. Fitted.
VALID_CONFIDENCE = 0.4  # the field's. It is under 0.1 at 19 in 20 covered places
SLOW_ERROR_PX = 1.5  # a match that is farther from the field lies at a step in depth, and says nothing of other cells
SLOW_ERROR_CELLS = 2.0  # how far the others' corrections reach
FIELD_WEIGHT = 0.01  # of no correction, in confident matches to a cell
FLAT_SIGMAS = 5.0  # how far noise may take the field from a plane, in the matches' median sigma
FLAT_SHARE = 0.7  # of the matches, that must lie so near one plane

# Fitting an alignment to rough matches.
ALIGNMENT_SUPPORT = 8  # matches that must agree on it, and cells that the aligned pictures must share
ALIGNMENT_MATCHES = 32  # the better half of the matches is used, but at least this many
ALIGNMENT_TOLERANCE = 0.02  # of the image's diagonal: scenes with depth fit a plane only roughly
MAX_TILT = 12  # stretch along one axis over that along the other
PLANE_TIGHTENING = 3  # a homography must fit this many times closer than the affine map
PLANE_SUPPORT = 40  # matches that must fit it
PLANE_SHARE = 0.8  # and their share of those used
MAX_PERSPECTIVE = 4  # depth of the image's farthest corner over that of its nearest

# Zooming in on the part that aligned pictures share.
MIN_ZOOM = 1.15  # less is not worth resampling for
MAX_MAGNIFICATION = 1.5  # of the sharper picture's own pixels
