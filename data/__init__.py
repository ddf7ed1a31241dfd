"""Files -> labelled index -> uint8 cache -> split -> batches. Knows nothing of models."""
