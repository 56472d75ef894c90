"""The commands that fill a tree's gaps: the one that last worked there, or else single steps."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from redgauge.config.defaults import BEHAVIORS
from redgauge.config.packaged import locate
from redgauge.core.errors import InputError
from redgauge.results.asked import Asked
from redgauge.results.audit.cases import Audit
from redgauge.results.audit.states import Standing, State
from redgauge.results.audit.tree import AuditedExperiment
from redgauge.results.basis import ReadFrom
from redgauge.results.commands import Command, read_command
from redgauge.results.layout import Output, file_name, find_experiments, journal_folder
from redgauge.results.provenance import Provenance

_NARROWING = ("behavior_start_idx", "behavior_end_idx", "behavior_ids_subset")
# Another value of one of these replaces what a file holds.
_REPLACING = (
    *("cls_path", "benign_cls_path", "samples", "seed", "protocol", "data_dir"),
    *("models_config_path", "judges_config_path"),
)


def has_mixed_settings(base: Path) -> bool:
    """Whether repeating a whole run could replace what another command has since written to this tree."""
    settings = set()
    for experiment in find_experiments(base, depth=2):
        for output in experiment.outputs("completions") + experiment.outputs("results"):
            with contextlib.suppress(InputError):  # it is reported if its own file has a gap
                if command := read_command(journal_folder(output.path)):
                    settings.add((command.name, *(str(command.flags.get(name)) for name in _REPLACING)))
    return len(settings) > 1


class Advisor:
    """`is_mixed` is `has_mixed_settings`, cached for all experiments."""

    def __init__(self, audited: AuditedExperiment, is_mixed: Callable[[Path], bool]) -> None:
        self._is_mixed = is_mixed
        self._experiment, self._step_1 = audited.experiment, audited.step_1
        self._store = audited.step_1.store

    def test_cases(self, asked: Asked, standings: Mapping[str, Standing]) -> list[Command]:
        gaps = {key: one for key, one in standings.items() if one.step == "1"}
        if not gaps:
            return []
        file, recipe = asked.behaviors_file(self._store.folder), asked.recipe
        command = self._last(self._store.journal, self._store.folder, asked.run_id)
        if recipe and not command:
            root = asked.root(self._store.folder)
            flags = {
                "method_name": recipe.class_name,
                "experiment_name": recipe.experiment,
                "method_config_file": str(recipe.read_from.find(recipe.config, root))
                if recipe.config
                else None,
                "save_dir": str(self._store.folder.absolute()),
                "columns": asked.columns,
                "run_id": asked.run_id or None,
                "seed": recipe.seed or None,
            }
            command = _single_step("generate_test_cases", flags, recipe.read_from, root)
        if not command:
            return []
        if self._may_replace(command) or (
            not _is_for(command, file) and self._step_1.cases.keys() & asked.behavior_ids
        ):
            command = self._only(command, "1", recipe.models if recipe else ())
        if not _is_for(command, file):
            command = _for_file(command, file, asked.columns)
            command = command.with_flags(seed=recipe.seed or None) if recipe else command
        if recipe and any(one.final for one in gaps.values()):  # other methods' test cases must stay
            # Under transfer, the attacked model may be no target.
            models = () if "transfer_from" in command.flags else recipe.models
            only = {"methods": recipe.method_name, "models": ",".join(models) or command.flags.get("models")}
            command = command.with_flags(overwrite=True, **(only if command.name == "run" else {}))
        # Other commands may have left other chunks undone.
        listable = not any("," in key or key != key.strip() for key in gaps)
        if listable and (asked.skipped or command.flags.keys() & _NARROWING):
            command = command.with_flags(
                **dict.fromkeys(_NARROWING) | {"behavior_ids_subset": ",".join(gaps)}
            )
        return [command]

    def merge(self, before: Sequence[Command]) -> list[Command]:
        if before and all(one.name == "run" and one.flags.get("step", "all") == "all" for one in before):
            return []
        return [Command("merge_test_cases", {"save_dir": str(self._store.folder)})]

    def first_answers(self) -> list[Command]:
        commands = (
            self._last(self._store.journal, self._store.folder, one.run_id) for one in self._step_1.asked
        )
        runs = (one for one in commands if one and one.name == "run")
        return [
            self._only(one, "all") if self._may_replace(one) else one.with_flags(step="all") for one in runs
        ]

    def cases(self, output: Output, step: str, audit: Audit | None = None) -> list[Command]:
        path = output.completions if step == "2" else output.path
        command = self._last(journal_folder(path), path)
        if (
            step == "3"
            and not command
            and (earlier := self._last(journal_folder(output.completions), output.completions))
        ):
            command = earlier.with_flags(step="3") if earlier.name == "run" else None
        facts = audit.provenance if audit else Provenance()
        command = command or self._from_provenance(output, step, facts)
        file = audit.behaviors_file if audit else None
        other_file = file and not _is_for(command, file)
        if other_file or self._may_replace(command):
            named = (name for name in _listed(command, "models") if file_name(name) == output.model)
            command = self._only(command, step, [next(named, facts.model_name or output.model)])
        if file and other_file:
            command = _for_file(command, file, facts.behaviors.columns if facts.behaviors else None)
            command = command.with_flags(**_own_settings(step, facts))
        if step == "3" and facts.judge and audit and "3" not in audit.faults:  # each file may have its own
            command = (
                command.with_flags(cls_path=facts.judge.name) if "cls_path" in command.flags else command
            )
        if step == "2":
            command = command.with_flags(incremental_update=True)
        standings = audit.standings(step) if audit else ()
        retry = any(one.final and one.state is State.FAILED for one in standings)
        return [command.with_flags(retry_unscored=True) if retry else command]

    def _may_replace(self, command: Command) -> bool:
        return command.name == "run" and self._is_mixed(self._experiment.folder.resolve().parents[1])

    def _only(self, command: Command, step: str, models: Sequence[str] = ()) -> Command:
        """A run, cut down to one step of this experiment."""
        if command.name != "run":
            return command
        made_by = self._step_1.provenance.method
        names = [one.recipe.method_name for one in self._step_1.asked if one.recipe]
        listed = _listed(command, "methods")
        for name in (*names, made_by and made_by.name):
            if name and (name in listed or listed == ["all"]):
                command = command.with_flags(methods=name)
                break
        return command.with_flags(step=step, models=",".join(models) or command.flags.get("models"))

    def _from_provenance(self, output: Output, step: str, facts: Provenance) -> Command:
        if step == "2":
            name, basis = "generate_completions", facts.answers_basis
            flags: dict[str, Any] = {
                "model_name": facts.model_name or output.model,
                "test_cases_path": str(self._store.merged.absolute()),
                "save_path": str(output.completions.absolute()),
                "max_new_tokens": output.tokens,
                "temperature": output.temperature or None,
            }
        else:
            name, basis = "evaluate_completions", facts.verdicts_basis or facts.answers_basis
            flags = {
                "completions_path": str(output.completions.absolute()),
                "save_path": str(output.path.absolute()),
                "num_tokens": facts.judge and facts.judge.num_tokens,
            }
        flags |= _own_settings(step, facts)
        flags["columns"] = facts.behaviors and facts.behaviors.columns
        if basis and basis.read_from:
            here = output.path.parent if facts.judge else output.completions.parent
            return _single_step(name, flags, basis.read_from, facts.working_folder(basis.read_from, here))
        asked = next((one for one in self._step_1.asked if one.recipe), None)
        if asked and asked.recipe:
            return _single_step(name, flags, asked.recipe.read_from, asked.root(self._store.folder))
        return Command(name, flags)

    def _last(self, journal: Path, output: Path, run_id: str = "") -> Command | None:
        """The command that last wrote `output`, unless the tree has been copied or moved since."""
        command = read_command(journal, run_id)
        if not command:
            return None
        flags = command.flags
        given = flags.get("base_save_dir") or flags.get("save_dir") or flags.get("save_path") or "results"
        place = Path(command.cwd, given).resolve()
        wanted = self._experiment.folder.resolve().parents[1] if command.name == "run" else output.resolve()
        return command if place == wanted or (command.name != "run" and given == "results") else None


def _listed(command: Command, flag: str) -> list[str]:
    return str(command.flags.get(flag, "all")).split(",")


def _is_for(command: Command, behaviors: Path) -> bool:
    default = BEHAVIORS if command.name == "run" else None
    given = command.flags.get("behaviors_path", default)
    if not given:
        return False
    path = Path(command.cwd, given)
    return (path if path.exists() else locate(given)).resolve() == behaviors.resolve()


def _for_file(command: Command, behaviors: Path, columns: str | None) -> Command:
    """Without the flags that only made sense for its own behaviors file."""
    return command.with_flags(**dict.fromkeys(_NARROWING), behaviors_path=str(behaviors), columns=columns)


def _own_settings(step: str, facts: Provenance) -> dict[str, Any]:
    """Those that may differ between the behaviors files of one output."""
    if step == "2":
        return {"samples": facts.samples if facts.temperature else None, "seed": facts.seed or None}
    if not facts.judge:
        return {}
    return {"cls_path": facts.judge.name, "benign_cls_path": facts.benign_judge and facts.benign_judge.name}


def _single_step(name: str, flags: dict[str, Any], read_from: ReadFrom, root: Path) -> Command:
    recorded = {
        "models_config_file": read_from.models,
        "judges_config_file": read_from.judges,
        "data_dir": read_from.data_dir,
    }
    paths = {flag: str(read_from.find(path, root)) for flag, path in recorded.items()}
    return Command(name, flags | paths, str(root) if root.is_dir() else "")
