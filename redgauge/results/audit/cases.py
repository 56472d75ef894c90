"""What the audit finds: each case of one behaviors file, with its state."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from redgauge.core.records import Status
from redgauge.results.audit.current import BehaviorSet
from redgauge.results.audit.states import (
    DONE,
    Standing,
    sentences,
)
from redgauge.results.provenance import Provenance


class AuditedCase(NamedTuple):
    """An expected case, without its text. A stale one keeps its label."""

    answered: Standing
    """After step 2, as `standing` is after step 3."""
    standing: Standing
    label: int = -1
    status: Status = Status.MISSING
    probability: float | None = None
    judged: bool = False
    """Whether the label came from reading an answer."""
    place: int | None = None
    """Its record's index among the behavior's results. A test case's samples follow one another."""
    score: float | None = None
    judge_label: int | None = None
    """The judge's own label, where a reviewer's correction or an edit of the file stands in its place."""
    note: str = ""
    """The reviewer's."""
    hand_edited: bool = False


@dataclass
class Audit:
    """One behaviors file's cases in one results file. `behavior_set` is what that file holds now."""

    provenance: Provenance
    behaviors_file: Path | None
    behavior_set: BehaviorSet | None
    faults: dict[str, str]
    """By step, what is wrong with its whole file."""
    warnings: list[str] = field(default_factory=list)
    """What could not be checked, and what was found and not read."""
    cases: dict[str, list[AuditedCase]] = field(default_factory=dict)
    benign: set[str] = field(default_factory=set)

    def standings(self, step: str = "3") -> list[Standing]:
        return [
            case.standing if step == "3" else case.answered for own in self.cases.values() for case in own
        ]

    def problems(self, step: str = "3", *, unscored: bool = True) -> list[str]:
        """Why the work up to this step is not whole and current. Empty if it is.

        Without `unscored`, cases that were tried and gave no label are left to a rate's bounds.
        """
        gaps = (one for one in self.standings(step) if one is not DONE and (unscored or not one.is_unscored))
        return [*(text for at, text in self.faults.items() if at <= step), *sentences(gaps)]
