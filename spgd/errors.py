"""The one error that reaches users as a line rather than a traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the cause in one line."""
