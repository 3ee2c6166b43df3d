"""What a compiled kernel reports when it stops early."""

from dataclasses import dataclass

from primscript.ir.core.errors import Error
from primscript.ir.core.span import Span


@dataclass(frozen=True)
class Failure:
    """An error that code can raise. The code only returns its number, and two values."""

    error: type[Error]
    message: str
    span: Span | None = None

    def exception(self, index: int = 0, extent: int = 0) -> Error:
        """The error, with the values in place of `{index}` and `{extent}`."""
        # Not `format`: the message holds the user's text, which may have braces of its own.
        message = self.message.replace("{index}", str(index)).replace("{extent}", str(extent))
        return self.error(message, self.span)
