"""From a file or an array to its pixels, before they are resized."""
