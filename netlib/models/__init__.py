"""Architectures, their weights and the model file. Imports neither the trainer nor `data`."""
