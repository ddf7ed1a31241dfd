"""The one scorer, and the uses of a trained model that are built on it."""
