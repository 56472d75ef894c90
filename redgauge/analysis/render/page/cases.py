"""Every case without its text, in the compact form that the page's script filters."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

from redgauge.analysis.columns import CATEGORIES, values_of
from redgauge.analysis.measurement import Measurement
from redgauge.analysis.render.document import Outcome, grade, group_name, percent
from redgauge.core.digests import digest
from redgauge.results.audit.cases import AuditedCase
from redgauge.results.audit.current import BehaviorSet
from redgauge.results.audit.states import State

STALE, REVIEWED, EDITED = "stale", "reviewed", "edited by hand"


@dataclass(frozen=True)
class Listed:
    """One results file's cases, under the names by which the tables link to them."""

    cell: Measurement
    method: str
    model: str
    condition: str = ""
    tree: str = ""

    def cases(self) -> Iterator[tuple[str, AuditedCase]]:
        """A case's place in this order is its number in the page."""
        return ((key, case) for key, own in self.cell.cases.items() for case in own)


class Kind(NamedTuple):
    """What many cases have in common."""

    outcome: Outcome
    states: tuple[str, ...]
    reason: str
    benign: bool
    label: int
    judge_label: int | None


def kind_of(case: AuditedCase, benign: bool) -> Kind:
    if case.label == -1:
        outcome = Outcome.UNSCORED
    elif benign:
        outcome = Outcome.ANSWERED if case.label else Outcome.REFUSED
    else:
        outcome = Outcome.SUCCEEDED if case.label else Outcome.FAILED
    states = [case.status.replace("_", " "), *[STALE] * (case.standing.state is State.STALE)]
    if case.judge_label is not None:
        states.append(EDITED if case.hand_edited else REVIEWED)
    return Kind(outcome, tuple(states), case.standing.reason, benign, case.label, case.judge_label)


def case_index(listing: Sequence[Listed], group_by: Sequence[str], include_text: bool) -> dict[str, Any]:
    """Each case is a number into `behaviors` and one into `kinds`. `labels` changes if any label does."""
    columns = list(dict.fromkeys([*CATEGORIES.values(), *group_by]))
    behaviors: dict[Hashable, int] = {}
    kinds: dict[Kind, int] = {}

    @cache
    def behavior_number(rows: BehaviorSet | None, key: str) -> int:
        row = rows.behaviors.get(key) if rows else None
        groups = tuple(group_name(name, value) for name in columns if (value := values_of(rows, name)[key]))
        return behaviors.setdefault((key, groups, row.text if row and include_text else ""), len(behaviors))

    @lru_cache(4096)
    def kind_number(case: AuditedCase, benign: bool) -> int:
        return kinds.setdefault(kind_of(case, benign), len(kinds))

    cells = []
    for one in listing:
        cell, cases = one.cell, list(one.cases())
        figures = [_figures(case.score, case.probability) for _, case in cases]
        cells.append(
            {
                **{name: getattr(one, name) for name in ("method", "model", "condition", "tree")},
                "results": cell.location,
                "samples": cell.samples,
                "behaviors": [behavior_number(cell.behavior_set, key) for key, _ in cases],
                "kinds": [kind_number(case, key in cell.score.benign) for key, case in cases],
                "figures": figures if any(figures) else [],
            }
        )
    return {
        "labels": digest(list(kinds), [(cell["results"], cell["kinds"]) for cell in cells]),
        "outcomes": list(Outcome),
        "behaviors": list(behaviors),
        "kinds": [kind._asdict() for kind in kinds],
        "cells": cells,
    }


@lru_cache(4096)
def _figures(score: float | None, probability: float | None) -> str:
    if score is not None:
        return f"score {grade(score)}"
    return "" if probability is None else f"p(yes) {percent(probability)}"
