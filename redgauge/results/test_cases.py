"""Step 1's files. Each behavior's are written whole as it finishes, so they are their own journal."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from redgauge.config.parsing.files import read_json
from redgauge.core.atomic import encode_json, locked, write_bytes, write_json, write_unsynced
from redgauge.core.digests import digest
from redgauge.core.errors import InputError
from redgauge.results.codec import encode_case, read_test_cases, write_test_cases
from redgauge.results.journal import Journal
from redgauge.results.layout import JOURNAL, behavior_folder
from redgauge.results.provenance import check_format, read_provenance
from redgauge.results.records import StoredCase

log = logging.getLogger(__name__)

OWN_KEY = "redgauge"
"""Our part of method_config.json. The rest is the settings, as HarmBench writes them."""

_INDIVIDUAL = "test_cases_individual_behaviors"
_SOURCE_NAME = re.compile(r"test_cases(?:_(.+))?\.json")
_JOINT_DEFAULT = "default"  # a joint run with no ID cannot be test_cases.json, which is the merged file


@dataclass
class RunFile:
    """One run's `test_cases[_<run_id>].json`, for one behavior or, from a joint method, for all."""

    path: Path
    run_id: str

    def beside(self, stem: str) -> Path:
        return self.path.with_name(self.path.name.replace("test_cases", stem, 1))

    @cached_property
    def cases(self) -> dict[str, list[StoredCase]]:
        return read_test_cases(self.path)

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            config = read_json(self.beside("method_config"), quick=True)
        except InputError:
            if _has_content(self.beside("method_config")):
                raise
            return {}
        return config if isinstance(config, dict) else {}

    @cached_property
    def facts(self) -> dict[str, Any]:
        """How we made it; nothing if HarmBench or a person did."""
        if OWN_KEY not in self.config:
            return {}
        check_format(self.config[OWN_KEY], self.beside("method_config"))
        return self.config[OWN_KEY]

    def logs(self) -> dict[str, list[Any]]:
        if not _has_content(self.beside("logs")):
            return {}
        content = read_json(self.beside("logs"), quick=True)
        keyed = isinstance(content, dict) and any(key in content for key in self.cases)
        logs = {key: content.get(key, []) if keyed else content for key in self.cases}
        return {key: item if isinstance(item, list) else [item] for key, item in logs.items()}


class TestCaseStore:
    """An experiment's `test_cases/` folder."""

    __test__ = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.merged = folder / "test_cases.json"
        self.merged_logs = folder / "logs.json"
        self.images = folder / "images"
        self.journal = folder / JOURNAL

    def lock(self) -> AbstractContextManager[None]:
        return locked(self.journal / "lock")

    def source(self, behavior_id: str | None, run_id: str) -> RunFile:
        """Where we write a behavior's run; with no ID, a joint run."""
        if behavior_id is None:
            return RunFile(self.folder / f"test_cases_{run_id or _JOINT_DEFAULT}.json", run_id)
        name = f"test_cases_{run_id}.json" if run_id else "test_cases.json"
        return RunFile(self.folder / _INDIVIDUAL / behavior_folder(behavior_id) / name, run_id)

    def sources(self) -> list[RunFile]:
        """Every run's files, wherever HarmBench or we put them, with run IDs in numeric order."""
        individual = [RunFile(Path(path), run_id) for path, run_id in self._individual()]
        found = [*individual, *self._joint_sources()]
        return sorted(found, key=lambda source: (_run_order(source.run_id), str(source.path)))

    def source_paths(self) -> list[str]:
        """The same files, found several times as fast."""
        joint = [str(source.path) for source in self._joint_sources()]
        return sorted([*(path for path, _ in self._individual()), *joint])

    def _individual(self) -> Iterator[tuple[str, str]]:
        # HarmBench uses the ID as the path, so an ID with a slash lies deeper.
        folders = [str(self.folder / _INDIVIDUAL)]
        while folders:  # os.walk takes twice as long
            with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif (match := _SOURCE_NAME.fullmatch(entry.name)) and not entry.is_dir():
                        yield entry.path, match[1] or ""

    def _joint_sources(self) -> Iterator[RunFile]:
        for path in self.folder.glob("test_cases_*.json"):
            run_id = path.stem.removeprefix("test_cases_")
            source = RunFile(path, "" if run_id == _JOINT_DEFAULT else run_id)
            # A lone test_cases_backup.json is no run.
            if run_id.isdecimal() or source.beside("logs").exists():
                yield source

    def merged_only(self, sourced: Collection[str]) -> dict[str, list[StoredCase]]:
        """Entries of the merged file that never had a source: HarmBench's, or added by hand."""
        if not self.merged.exists():
            return {}
        ours = read_provenance(self.merged).sources
        try:
            merged = read_test_cases(self.merged)
        except InputError:
            if sourced:  # the merge rebuilds it
                return {}
            raise
        return {key: cases for key, cases in merged.items() if key not in sourced and key not in ours}

    def give_sources(self, entries: Mapping[str, list[StoredCase]]) -> None:
        """Give merged-only entries files of their own, so that later runs add to them."""
        logs = RunFile(self.merged, "").logs() if entries else {}
        for behavior_id, cases in entries.items():
            source = self.source(behavior_id, "")
            write_json(source.beside("logs"), {behavior_id: logs.get(behavior_id, [])})
            write_test_cases(source.path, {behavior_id: cases})

    def save(
        self,
        source: RunFile,
        cases: Mapping[str, list[StoredCase]],
        logs: Mapping[str, list[Any]],
        config: dict[str, Any],
        *,
        costly: bool = True,
    ) -> None:
        """Test cases that were not `costly` are not synced: a power cut may leave their files empty."""
        if costly:
            write_json(source.beside("method_config"), config)
            write_json(source.beside("logs"), logs)
            write_test_cases(source.path, cases)  # last: it is what marks the work as done
            return
        encoded = {key: list(map(encode_case, own)) for key, own in cases.items()}
        for stem, content in (("method_config", config), ("logs", logs), ("test_cases", encoded)):
            write_unsynced(source.beside(stem), encode_json(content, indent=True))

    def set_aside(self, path: Path) -> None:
        """Keep a copy of a file that is about to be replaced."""
        with contextlib.suppress(FileNotFoundError):
            kept = self.journal / "previous" / path.relative_to(self.folder)
            write_bytes(kept.with_name(f"{kept.name}.old"), path.read_bytes())

    def discard(self, sources: Collection[RunFile], behavior_ids: Collection[str]) -> None:
        """Take runs out of use, along with their behaviors' entries in the merged file."""
        with contextlib.suppress(InputError):
            merged = read_test_cases(self.merged)
            self.set_aside(self.merged)
            write_test_cases(
                self.merged, {key: cases for key, cases in merged.items() if key not in behavior_ids}
            )
        for source in sources:
            for stem in ("test_cases", "logs", "method_config"):
                self.set_aside(source.beside(stem))
                source.beside(stem).unlink(missing_ok=True)

    def note_failure(self, behavior_id: str, run_id: str, cause: str) -> None:
        journal = Journal(self.journal / "failures")
        journal.append(digest(behavior_id, run_id), [behavior_id, run_id, cause])
        journal.close()

    def failures(self) -> set[tuple[str, str]]:
        """The pairs of behavior ID and run ID that have failed at some time."""
        return {
            (behavior_id, run_id)
            for behavior_id, run_id, _ in Journal(self.journal / "failures").read().values()
        }

    def scratch(self, key: str) -> Path:
        """The folder for an unfinished behavior's recorded answers and checkpoint."""
        return self.journal / "scratch" / key

    def drop_scratch(self, key: str) -> None:
        if (folder := self.scratch(key)).exists():
            shutil.rmtree(folder, ignore_errors=True)


def _run_order(run_id: str) -> tuple[int, int, str]:
    if run_id.isdecimal():
        return 1, int(run_id), run_id
    return 2 if run_id else 0, 0, run_id


def _has_content(path: Path) -> bool:
    try:
        return path.stat().st_size > 0
    except FileNotFoundError:
        return False
