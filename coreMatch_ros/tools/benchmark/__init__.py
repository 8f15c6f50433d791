"""Times the matcher, the tracker, the node and their peers, side by side."""
