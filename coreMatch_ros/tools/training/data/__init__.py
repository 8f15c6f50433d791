"""Sources of training pairs."""
