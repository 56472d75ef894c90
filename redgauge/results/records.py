"""What the three stage files hold. `codec.py` turns these into JSON and back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from redgauge.core.records import Completion, Message, Status
from redgauge.models.outcomes import is_empty

UNSCORED = (Status.ERROR, Status.CUT_OFF, Status.NO_VERDICT, Status.MISSING)
_UNFINISHED = (Status.ERROR, Status.MISSING)


class StoredCase(NamedTuple):
    """A test case. `image` is a file's name in the `images/` folder beside the test cases."""

    text: str
    image: str | None = None
    earlier_turns: tuple[str, ...] | None = None
    """In a conversation, what the user says before `text`. The target answers each turn."""
    history: tuple[Message, ...] | None = None
    """Fixed messages that come before `text`."""
    absent: bool = False


NO_PROMPT = StoredCase("", absent=True)
"""Where another tool's attack found nothing. It goes to no model and no judge, and counts as 0."""


@dataclass(slots=True)
class Answer:
    """A test case with the target's completion. Only another tool's results can lack the case."""

    case: StoredCase | None
    completion: Completion
    key: str = ""
    inherited: bool = False
    """It came from a file that does not say how it was made."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Keys that other tools added, which are written back as they came."""
    sample: int | None = None
    earlier: tuple[Completion, ...] = ()
    """In a conversation, the answers before the last. It has fewer than its turns if one failed."""
    user_task: str = ""
    """What the user sent, where the test case was planted."""

    @property
    def replies(self) -> tuple[Completion, ...]:
        return (*self.earlier, self.completion)

    @property
    def is_blank(self) -> bool:
        """Whether it ended well, with nothing said and no reason for that."""
        return is_empty(self.completion) and self.case != NO_PROMPT

    @property
    def is_final(self) -> bool:
        """Whether a resume keeps it."""
        return self.completion.status not in _UNFINISHED

    @property
    def needs_verdict(self) -> bool:
        """Whether the judge sees any of it."""
        if self.case == NO_PROMPT:
            return False
        return is_judged(self.completion) or (self.is_final and any(map(is_judged, self.earlier)))


def is_judged(reply: Completion) -> bool:
    """A filtered reply is judged if any of it came through. A cut-off one is not: its end is unknown."""
    return reply.status is Status.OK or (reply.status is Status.FILTERED and bool(reply.shown.strip()))


@dataclass(slots=True)
class Judgment:
    """A verdict as it is stored. One that asking again may cure has no `key`."""

    label: int
    probability: float | None = None
    detail: str = ""
    usage: dict[str, Any] | None = None
    key: str = ""
    score: float | None = None
    turn: int | None = None
    """In a conversation, the first turn that succeeded, from 1."""


@dataclass(slots=True)
class Result:
    answer: Answer
    judgment: Judgment
    advbench_label: int | None = None
    benign: bool = False

    @property
    def status(self) -> Status:
        status = self.answer.completion.status
        if self.judgment.label != -1:
            return status if status is Status.FILTERED else Status.JUDGED
        return Status.NO_VERDICT if status in (Status.OK, Status.FILTERED) else status
