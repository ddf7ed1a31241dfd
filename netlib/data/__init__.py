"""Source -> index -> image store -> split -> batches. Knows nothing of models."""
