"""Architectures, the weights that they start from, and the model file."""
