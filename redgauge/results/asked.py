"""What step 1 was asked for, so that a missing behavior can be told from one that was never wanted."""

from collections.abc import Collection
from pathlib import Path

from pydantic import Field

from redgauge.config.parsing.files import read_json
from redgauge.core.atomic import write_json
from redgauge.core.digests import digest
from redgauge.core.protocol import ProtocolName
from redgauge.results.basis import ReadFrom, Stored
from redgauge.results.provenance import FORMAT_VERSION, check_format
from redgauge.results.test_cases import TestCaseStore


class Terms(Stored):
    """How step 1 runs an experiment, beyond its config. The defaults are how format 1 did."""

    protocol: ProtocolName = "redgauge"
    configured: ProtocolName | None = None
    """The protocol that the config named then. If it names another later, the user has changed it."""
    benign_as_is: bool = False
    """Rows tagged `benign` become test cases as they are, without the method."""


class Recipe(Stored):
    """How to build the method again from its configs as they are now."""

    read_from: ReadFrom
    config: str
    """The method's config file. Empty if it has none."""
    method_name: str
    class_name: str
    experiment: str
    models: list[str] = []
    seed: int = 0
    terms: Terms = Field(default_factory=Terms)


class Asked(Stored):
    """For one behaviors file and run ID. Format 1 recorded neither `skipped` nor `recipe`."""

    behaviors_path: str
    columns: str | None = None
    """`--columns`, with which the file was read."""
    run_id: str
    behavior_ids: list[str]
    skipped: list[str] | None = None
    """The file's other rows, which a subset left out on purpose."""
    recipe: Recipe | None = None

    def root(self, here: Path) -> Path:
        recipe = self.recipe
        return recipe.read_from.root(here, self.behaviors_path, recipe.config) if recipe else Path()

    def behaviors_file(self, here: Path) -> Path:
        """Where its behaviors file should be now. `here` is the test cases' folder."""
        if not self.recipe:
            return Path(self.behaviors_path)
        return self.recipe.read_from.find(self.behaviors_path, self.root(here))

    def owed(self, rows: Collection[str] | None) -> list[str]:
        """The behaviors that should have test cases, if the file now has these rows."""
        if rows is None:
            return self.behavior_ids
        if self.skipped is None:
            return [key for key in self.behavior_ids if key in rows]
        skipped = set(self.skipped)
        return [key for key in rows if key not in skipped]


def asked_files(store: TestCaseStore) -> list[Path]:
    """Format 1 kept them in the hidden folder."""
    return [
        path for folder in (store.journal, store.folder) for path in sorted(folder.glob("requests/*.json"))
    ]


def read_asked(store: TestCaseStore) -> dict[Path, Asked]:
    found = {}
    for path in asked_files(store):
        record = read_json(path, quick=True)
        check_format(record, path)
        found[path] = Asked.parse(record, path)
    return found


def add_asked(store: TestCaseStore, asked: Asked, rows: Collection[str]) -> None:
    """Call under the store's lock. IDs that have left the behaviors file are no longer owed."""
    path = store.folder / "requests" / f"{digest(asked.behaviors_path, asked.run_id)}.json"
    # A behaviors file that is gone has been moved or renamed, and this one takes its place.
    replaced = {
        other: earlier
        for other, earlier in read_asked(store).items()
        if earlier.run_id == asked.run_id
        and (
            (file := earlier.behaviors_file(store.folder)) == Path(asked.behaviors_path) or not file.exists()
        )
    }
    wanted = {key for one in (asked, *replaced.values()) for key in one.behavior_ids}
    record = asked.model_dump(mode="json") | {
        "behavior_ids": [key for key in rows if key in wanted],
        "skipped": [key for key in rows if key not in wanted],
    }
    write_json(path, {"format_version": FORMAT_VERSION, **record})
    for other in replaced.keys() - {path}:
        other.unlink()


def lacking(store: TestCaseStore, done: Collection[tuple[str, str]]) -> list[str]:
    """The behaviors that lack a run, given the finished pairs of behavior ID and run ID."""
    pairs = ((key, one.run_id) for one in read_asked(store).values() for key in one.behavior_ids)
    return list(dict.fromkeys(key for key, run_id in pairs if (key, run_id) not in done))
