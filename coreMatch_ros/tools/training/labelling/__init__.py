"""Model-labelled correspondences between real images that have no poses."""
