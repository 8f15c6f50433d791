"""Files in and out: bags, videos, sequences, results and pictures."""
