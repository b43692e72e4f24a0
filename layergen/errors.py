"""The errors that layergen raises on purpose."""


class Error(Exception):
    """The base of every layergen error."""


class SpecError(Error, ValueError):
    """A bad layer, shape or array."""


class ModelError(Error, ValueError):
    """A damaged or unsupported file."""


class BuildError(Error):
    """The C compiler is missing or failed, or its result cannot run here."""


class CheckError(Error):
    """A kernel's result departs from NumPy's."""
