"""Layers that equal torch's within rounding and are faster on a CPU."""
