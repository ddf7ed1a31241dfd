"""The models' own input error, since they do not import `data`."""


class ModelError(Exception):
    """A model that cannot be built or loaded as asked. The message is for the user."""
