"""Finding out whether a buffer that was given before has been overwritten since."""

from typing import Any

from aiodata._core.calls.buffers import checksum, overlap
from aiodata.errors import InvalidArgumentError

QUICK, THOROUGH = 64, 4 << 20  # how many values a checksum samples


class ReusedBufferError(InvalidArgumentError):
    """Earlier results may be wrong, so it is never skipped as one element's failure."""


class History:
    """Whether the buffers that came from one place in the results have changed since."""

    def __init__(self) -> None:
        self._count = 0
        self._first: tuple[Any, object, object] | None = None  # with both of its checksums
        self._last: tuple[Any, object, object, int] | None = None  # checksum, caller, sample size
        self._changes = self._overwritten = self._crosses_callers = self._trusted = False

    def check(self, value: Any, sample: int, caller: object = None) -> None:
        """Raise if a buffer was overwritten where copying could not have saved the results."""
        latest = checksum(value, sample)
        last, self._last = self._last, (value, latest, caller, sample)
        if last is not None and overlap(last[0], value):
            self._crosses_callers |= last[2] != caller
            now = latest if last[0] is value and last[3] == sample else checksum(last[0], last[3])
            self._overwritten |= last[1] != now
        if self._overwritten and (self._trusted or self._crosses_callers):
            raise ReusedBufferError(
                f"the same {type(value).__name__} was given again with other contents, so earlier "
                "elements may have been overwritten: make a new one for each element"
                + (", since parallel calls cannot share one" if self._crosses_callers else "")
            )

    def needs_copy(self, value: Any) -> bool:
        """For a large value. The first few do, since a change shows only after the harm is done."""
        if not self._changes:
            self._compare_with_first(value)
        self.check(value, QUICK)
        suspected = 2 if getattr(value, "nbytes", 0) > THOROUGH else 8
        if self._changes or self._overwritten or self._count <= suspected:
            return True
        self._trusted = True
        return False

    def _compare_with_first(self, value: Any) -> None:
        """This finds buffers that are used in rotation, and changes too small for a sample."""
        self._count += 1
        if self._first is None:
            self._first = value, checksum(value, QUICK), checksum(value, THOROUGH)
            return
        first, quick, thorough = self._first
        if not self._trusted or overlap(first, value):
            changed = checksum(first, QUICK) != quick or (
                self._count.bit_count() == 1 and checksum(first, THOROUGH) != thorough
            )
            self._changes = changed
            self._overwritten |= changed and overlap(first, value)
