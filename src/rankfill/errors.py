"""The errors and warnings that rankfill raises on purpose. Each message names the cause and the remedy."""


class RankfillError(Exception):
    """The base of every error that rankfill raises on purpose."""


class InputError(RankfillError, ValueError):
    """Data, a file or a setting that cannot be used as it stands."""


class LimitError(InputError):
    """Input past one of the limits in `rankfill.limits`."""


class ModelFileError(InputError):
    """A model file that is damaged, foreign or from a newer release."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance."""


class UnseenWarning(UserWarning):
    """An id that the model has never seen, or a new value outside its bounds."""
