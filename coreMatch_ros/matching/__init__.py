"""Matches two images. Start at `Matcher.match`, in matcher.py."""
