"""Flaws in labelled images, found without training."""
