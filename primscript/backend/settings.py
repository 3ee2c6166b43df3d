"""The old home of `primscript._settings`."""

from primscript._settings import interpreting, number

__all__ = ["interpreting", "number"]
