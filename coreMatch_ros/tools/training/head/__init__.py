"""Fits the head that turns DINOv2's tokens into descriptors. Tokens are computed once, so a CPU will do."""
