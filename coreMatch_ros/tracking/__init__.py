"""Follows points through a stream of images. Start at `Tracker.update`, in tracker.py."""
