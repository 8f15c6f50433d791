"""Trains the network, or fine-tunes it on a camera of your own."""
