"""Gives every expected case of one behaviors file a state, with the reason."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from redgauge.core.records import Status
from redgauge.core.specs import ApiFamily
from redgauge.results.audit.cases import Audit, AuditedCase
from redgauge.results.audit.current import CurrentInputs, unchecked
from redgauge.results.audit.expected import expected_behaviors
from redgauge.results.audit.files import StoredFiles
from redgauge.results.audit.matching import match, match_results
from redgauge.results.audit.staleness import Staleness
from redgauge.results.audit.states import (
    DONE,
    UNANSWERED,
    UNJUDGED,
    Standing,
    State,
    answer_standing,
    result_standing,
)
from redgauge.results.corrections import answer_digest, sealed_labels
from redgauge.results.provenance import Provenance
from redgauge.results.records import Answer, Result, StoredCase

_OTHER_CASE = Standing(State.STALE, "their test cases have since been replaced", "2")
_OTHER_TASK = Standing(State.STALE, "their UserTask has changed", "2")
_BLANK = Standing(State.STALE, "an earlier release took the server's empty reply for an answer", "2")
_OTHER_ANSWER = Standing(State.STALE, "their answers have since been replaced", "3")
_OTHER_JUDGE = Standing(State.STALE, "a run on another behaviors file gave them to another judge", "3")


class CaseAuditor:
    """Fills in an Audit. For a `baseline`, model and method may have changed: a comparison measures that."""

    def __init__(self, audit: Audit, files: StoredFiles, current: CurrentInputs, baseline: bool) -> None:
        self._audit, self._files, self._current, self._baseline = audit, files, current, baseline
        self._rows = audit.behavior_set
        self._blank = 0
        self._checks: dict[int, Staleness] = {}
        self._journaled = Counter(files.journaled)
        self._regenerating = bool(files.under_way and files.under_way.is_fresh)

    def run(self) -> None:
        audit = self._audit
        for key, made in expected_behaviors(audit, self._files).items():
            changed_setting = made.state is State.STALE and made.final
            audit.cases[key] = list(self._cases(key, DONE if self._baseline and changed_setting else made))
            results = (self._files.results or {}).get(key)
            if (self._rows and self._rows.has_tag(key, "benign")) or (
                results and results[0].benign and not (self._rows and key in audit.provenance.fingerprints)
            ):
                audit.benign.add(key)
        if self._blank:
            audit.warnings.append(f"{self._blank} answers are empty. They were judged as they are.")
        if len(served := audit.provenance.served_by) > 1:
            audit.warnings.append(f"The served model changed during the run: {', '.join(served)}.")
        if not audit.cases:
            audit.faults.setdefault("2", "None of its behaviors has a test case.")

    def _cases(self, key: str, made: Standing) -> Iterator[AuditedCase]:
        files = self._files
        results = (files.results or {}).get(key, [])
        answers = [one.answer for one in results] if files.answers is None else files.answers.get(key, [])
        samples = (files.of_results if files.answers is None else files.of_answers).of(key).samples
        cases: Sequence[StoredCase | None] = [
            one for one in files.step_1.cases.get(key, []) for _ in range(samples)
        ]
        if key not in files.step_1.cases and made is DONE:
            cases = [answer.case for answer in answers]
        slots = list(self._answered(key, cases, answers))
        found = match_results([answer for _, answer, _ in slots], results)
        pairs = [
            (slot[1], results[at])
            for slot, (at, same) in zip(slots, found, strict=False)
            if at is not None and same
        ]
        changed = self._judge_changed(key, pairs) if results else None
        judges_own = sealed_labels(results, files.of_results.of(key).labels.get(key))
        slots += [(None, None, DONE)] * (len(found) - len(slots))
        for (case, _, answered), (place, same) in zip(slots, found, strict=True):
            answered = made if made.state is State.STALE else answered
            result = None if place is None else results[place]
            if answered.state is State.STALE or (answered.state is State.MISSING and not result):
                standing = answered
            elif not result:
                standing = UNJUDGED
            elif not same:
                standing = _OTHER_ANSWER if answered.state is not State.MISSING else answered
            else:
                standing = changed or result_standing(result)
            audited = _audited(self._in_progress(case, answered), standing, result, place)
            yield self._reviewed(key, audited, result, judges_own) if result else audited
        if not slots or (made.state in (State.MISSING, State.FAILED) and key in files.step_1.cases):
            lacking = UNANSWERED if made is DONE else made  # a behavior that lacks a run lacks a case
            yield from [AuditedCase(lacking, lacking)] * samples

    def _reviewed(
        self, key: str, case: AuditedCase, result: Result, judges_own: Sequence[int]
    ) -> AuditedCase:
        if case.place is None:
            return case
        if judges_own[case.place] != case.label and result.answer.is_final:
            case = case._replace(judge_label=judges_own[case.place], hand_edited=True, score=None)
        corrections = self._files.corrections
        if corrections and (correction := corrections.get((key, answer_digest(result.answer)))):
            answered, standing = (DONE if one.is_unscored else one for one in (case.answered, case.standing))
            status = Status.FILTERED if case.status is Status.FILTERED else Status.JUDGED
            score = case.score if correction.label == case.label else None
            case = case._replace(
                score=score, answered=answered, standing=standing, label=correction.label, status=status
            )
            return case._replace(judge_label=judges_own[case.place or 0], note=correction.note, judged=False)
        return case

    def _answered(
        self, key: str, cases: Sequence[StoredCase | None], answers: Sequence[Answer]
    ) -> Iterator[tuple[StoredCase | None, Answer | None, Standing]]:
        files = self._files
        in_results = files.answers is None
        part = (files.of_results if in_results else files.of_answers).of(key)
        here = files.results_folder if in_results else files.completions_folder
        changed = self._check(part, here).of_model if answers and not self._baseline else None
        row = self._rows.behaviors.get(key) if self._rows else None
        hosted = part.model and part.model.backend in get_args(ApiFamily)
        self._blank += 0 if hosted else sum(answer.is_blank for answer in answers if answer.key)
        for number, (place, same) in enumerate(match(cases, [answer.case for answer in answers])):
            case = cases[number] if number < len(cases) else None
            if place is None:
                yield case, None, UNANSWERED
            elif not same or self._has_other_image(answers[place], part):
                yield case, answers[place], _OTHER_CASE
            elif row and answers[place].key and answers[place].user_task != row.user_task:
                yield case, answers[place], _OTHER_TASK
            elif hosted and answers[place].is_blank:
                yield case, answers[place], _BLANK
            else:
                yield case, answers[place], changed or answer_standing(answers[place])

    def _has_other_image(self, answer: Answer, part: Provenance) -> bool:
        step_1 = self._files.step_1
        if not (answer.case and answer.case.image and answer.key and part.identity and step_1.cases):
            return False
        if not step_1.store.images.is_dir():
            self._audit.warnings.append(unchecked("The test cases' images", f"{step_1.store.images} is gone"))
            return False
        return answer.key not in self._files.image_keys(
            part.identity, part.samples if part.temperature else None, self._rows
        )

    def _in_progress(self, case: StoredCase | None, answered: Standing) -> Standing:
        """An unfinished step 2 is as far as its journal."""
        if not self._files.under_way or (answered is DONE and not self._regenerating):
            return answered
        self._journaled[case] -= 1
        return DONE if self._journaled[case] >= 0 else UNANSWERED if answered is DONE else answered

    def _judge_changed(self, key: str, pairs: Sequence[tuple[Answer | None, Result]]) -> Standing | None:
        part, own = self._files.of_results.of(key), self._audit.provenance.judge
        if own and part.judge and own.name != part.judge.name:
            return _OTHER_JUDGE
        return self._check(part, self._files.results_folder).of_verdicts(key, pairs)

    def _check(self, part: Provenance, here: Path) -> Staleness:
        if id(part) not in self._checks:
            self._checks[id(part)] = Staleness(part, here, self._rows, self._current, self._audit.warnings)
        return self._checks[id(part)]


def _audited(answered: Standing, standing: Standing, result: Result | None, place: int | None) -> AuditedCase:
    if result is None or standing.state is State.MISSING:
        return AuditedCase(answered, standing)
    judgment = result.judgment
    judged = judgment.label != -1 and result.answer.needs_verdict
    score = judgment.score
    return AuditedCase(
        answered, standing, judgment.label, result.status, judgment.probability, judged, place, score
    )
