"""Make one rejection of all the errors that a user would otherwise meet one after another."""

from collections.abc import Callable

from noiseridge.refusals import Refusal, SuggestedOptions


def complete_rejection(error: Refusal, validate: Callable[[SuggestedOptions], object]) -> None:
    """Follow the suggestions of `error` and of each later error, and merge those into `error`.

    `validate` reads the input with the given options replaced. An error can hide others, since a
    scan stops early, so only a suggestion that `validate` accepts is kept.
    """
    applied: SuggestedOptions = {}
    suggestion, error.suggested_options = error.suggested_options, None
    while suggestion and applied | suggestion != applied:
        applied |= suggestion
        try:
            validate(applied)
        except Refusal as later_error:
            error.message += f" {later_error.message}"
            error.options = list(dict.fromkeys(error.options + later_error.options))
            error.columns = list(dict.fromkeys(error.columns + later_error.columns))
            suggestion = later_error.suggested_options
        else:
            error.suggested_options = applied
