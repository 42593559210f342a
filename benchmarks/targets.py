"""Targets, and the verdict on one from the medians of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Verdict:
    claim: str
    measured: str
    target: str
    met: bool
    probe: str = ""  # what the probe measured in place of the subject


@dataclass(frozen=True)
class Target:
    """A bound on `subject`'s figure, or on its ratio to `times` the highest of `against`."""

    subject: str
    against: Sequence[str] = ()
    times: int = 1
    at_least: float | None = None
    at_most: float | None = None
    probe: str | None = None  # the same work with no engine, which shows what is within reach

    def judge(self, medians: Mapping[str, float], figure_unit: str) -> Verdict | None:
        """The verdict, or None if one of the contestants has no figure."""
        if any(name not in medians for name in (self.subject, *self.against)):
            return None
        claim, value, unit = self.subject, medians[self.subject], f" {figure_unit}"
        if self.against:
            best = max(self.against, key=medians.__getitem__)
            claim += f" / {best}" if self.times == 1 else f" / ({self.times} x {best})"
            value, unit = value / (self.times * medians[best]), "x"
        if self.at_least is not None:
            target, met = f"at least {self.at_least:g}", value >= self.at_least
        else:
            target, met = f"at most {self.at_most:g}", value <= self.at_most
        bare = self.probe and replace(self, subject=self.probe, probe=None)
        probe = bare and bare.judge(medians, figure_unit)
        reach = f"{probe.measured} by {self.probe}" if probe else ""
        return Verdict(claim, f"{value:.3f}{unit}", target + unit, met, reach)
