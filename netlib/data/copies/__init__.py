"""Images that are near-copies of each other, and must therefore share a split."""
