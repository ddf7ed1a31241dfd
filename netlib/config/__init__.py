"""The settings, how they are read and stored, and where unset ones come from."""
