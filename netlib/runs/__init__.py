"""One run from options to result: its folder, its history and W&B."""
