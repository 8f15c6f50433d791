"""Scores matchers and trackers on sets with ground truth."""
