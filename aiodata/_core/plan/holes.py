"""What stands in the place of an element that a restore reads again, and does not get."""

from typing import Literal

# What a stage gave for an element that it has no result for:
#   dropped   nothing, as with `on_error`
#   failed    a failure, for `ignore_errors`
#   vacant    a `Vacancy`
#   spared    its usual result, although the element is excluded: see `resume/exclusion.py`
#   removed   nothing: it was spared, and then taken out of its group
Outcome = Literal["dropped", "failed", "vacant", "spared", "removed"]


class Placeholder(Exception):
    """The failure of a chunk that counts as an element. Users never see one."""


class Hole(Placeholder):
    """An element that its stage must skip with no call. It goes through that stage alone."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def result(self) -> Exception | None:
        """The failure that the stage gives for it."""
        if self.outcome == "failed":
            return RuntimeError("this element failed before the state was saved")
        return Vacancy() if self.outcome == "vacant" else None


class Vacancy(Placeholder):
    """An element that the saving run had, and that has failed since. It keeps the others in place.

    `reason` is its error, in the run in which it failed.
    """

    def __init__(self, reason: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason

    @property
    def complaint(self) -> str:
        return f"lacks an element that it had ({self.reason})"
