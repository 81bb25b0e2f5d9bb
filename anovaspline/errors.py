"""The errors that anovaspline raises. Each names what is wrong and what to do about it."""


class AnovaSplineError(Exception):
    """The root of every error in this package."""


class DataError(AnovaSplineError, ValueError):
    """The data or an argument cannot be used as given."""


class NotIdentifiableError(AnovaSplineError):
    """The sample does not determine an unpenalised fit."""


class ConvergenceError(AnovaSplineError):
    """The optimiser did not settle, or the normaliser could not be verified."""


class TooLargeError(AnovaSplineError):
    """The job is past a stated limit of time or memory."""


class PluginError(AnovaSplineError):
    """A plugin is missing, or does not keep its contract."""
