"""One model's completions and results, read once for the audit."""

from collections import Counter
from collections.abc import Collection, Hashable
from functools import cached_property
from pathlib import Path

from redgauge.core.errors import InputError
from redgauge.results import keys
from redgauge.results.audit.current import BehaviorSet
from redgauge.results.audit.step_1 import TestCasesAudit
from redgauge.results.codec import decode_answer, read_completions, read_results
from redgauge.results.corrections import read_corrections
from redgauge.results.layout import is_unfinished
from redgauge.results.provenance import Provenance, read_provenance
from redgauge.results.records import Answer, Result, StoredCase
from redgauge.results.stage_file import StageFile


class StoredFiles:
    """`answers` and `results` are None where there is no file. An unreadable results file raises.

    `written` are files that the caller has just finished, whatever another command has begun since.
    """

    def __init__(
        self,
        step_1: TestCasesAudit,
        completions: Path | None,
        results: Path | None,
        written: Collection[Path] = (),
    ) -> None:
        self.step_1 = step_1
        self.completions_folder = completions.parent if completions else Path()
        self.results_folder = results.parent if results else Path()
        self.faults = {"1": step_1.problems[0]} if step_1.problems else {}
        """By step, what is wrong with its whole file."""
        for step, path in (("2", completions), ("3", results)):
            if path and path not in written and is_unfinished(path):
                self.faults[step] = (
                    f"Step {step} is unfinished: it failed, was interrupted or is still running."
                )
        self.under_way = StageFile(completions) if completions and "2" in self.faults else None
        self.answers: dict[str, list[Answer]] | None = None
        self.results: dict[str, list[Result]] | None = None
        self.of_answers = self.of_results = Provenance()
        if results and results.exists():
            self.results, self.of_results = read_results(results), read_provenance(results)
            if not self.results:
                self.faults.setdefault("3", "The results file holds no case.")
        elif results:
            self.faults.setdefault("3", "There is no results file: step 3 has not judged these answers.")
        if completions and completions.exists():
            try:
                answers = read_completions(completions, self.results)
                self.answers, self.of_answers = answers, read_provenance(completions)
            except InputError as error:
                self.faults["2"] = f"The results cannot be checked against {error}"
        self.corrections = read_corrections(results) if results else {}
        self._image_keys: dict[Hashable, set[str]] = {}

    @property
    def behavior_ids(self) -> list[str]:
        return list(dict.fromkeys([*(self.results or ()), *(self.answers or ())]))

    @cached_property
    def journaled(self) -> Counter[StoredCase | None]:
        """The test cases that an unfinished step 2 has answered."""
        values = self.under_way.journaled().values() if self.under_way else ()
        return Counter(
            decode_answer(one).case for one in values if isinstance(one, dict) and "test_case" in one
        )

    def image_keys(self, answering: str, samples: int | None, rows: BehaviorSet | None) -> set[str]:
        """The keys that answers to test cases with images have, with the images as they are now."""
        if (asked := (answering, samples, rows)) not in self._image_keys:
            pictured = {key: [case for case in own if case.image] for key, own in self.step_1.cases.items()}
            images, behaviors = self.step_1.store.images, rows.behaviors if rows else {}
            digests = keys.case_digests(pictured, images, behaviors, samples).values()
            self._image_keys[asked] = {keys.answer_key(answering, one) for own in digests for one in own}
        return self._image_keys[asked]
