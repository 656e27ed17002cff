"""Errors in the command line's own words."""

from nearlab.errors import InputError


def worded(error: InputError) -> str:
    return error.with_keys()
