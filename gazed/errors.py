"""The exception type for errors that are reported to the user without a traceback."""


class GazedError(Exception):
    """An error that the user can fix. Its message is one line that names the cause."""


class DamagedInputError(GazedError):
    """An input file is truncated or corrupt. Its reader has already yielded all the data that could be decoded."""
