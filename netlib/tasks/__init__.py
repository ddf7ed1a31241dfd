"""What is learnt from the labels. Each task is one module, and all else sees only `Task`."""
