"""An exception means that a job could not be done. Its class gives the command's exit code."""

import errno


class WheelforgeError(Exception):
    """Base of every error whose message is meant for the user."""

    exit_code = 1


class CheckError(WheelforgeError):
    """A wheel was made, but its check, import or test failed."""

    exit_code = 1


class InputError(WheelforgeError):
    """Bad usage, matrix or input file."""

    exit_code = 2


class UnavailableError(WheelforgeError):
    """A tool, engine, download or disk space is unavailable."""

    exit_code = 3


class BuildError(WheelforgeError):
    """The project did not build."""

    exit_code = 4


def from_os_error(error: OSError) -> WheelforgeError:
    """Give an error of the system the exit code of its kind."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return UnavailableError(
            f"{error}\n  The disk is full. Free some space; `wheelforge cache prune` may help"
        )
    if error.filename:
        return InputError(str(error))
    return BuildError(str(error))
