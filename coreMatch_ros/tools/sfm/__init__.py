"""Turns pairwise matches into what structure from motion needs: one keypoint list for each image."""
