"""Each way that labelled images arrive, read into one kind of index."""
