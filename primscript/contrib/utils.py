"""A temporary folder."""

from primscript.compat.folders import TempDirectory, tempdir

__all__ = ["TempDirectory", "tempdir"]
