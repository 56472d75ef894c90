"""Turns tasks into a plan: finds what is left of each, and checks all it needs before any model loads."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from redgauge.config import defaults
from redgauge.config.judges import JudgeSpec, resolve_judge
from redgauge.config.models import ModelConfigs
from redgauge.config.packaged import locate
from redgauge.core.digests import sha256
from redgauge.core.errors import InputError, MissingAssetError
from redgauge.core.interfaces import Role
from redgauge.core.records import Behavior
from redgauge.core.specs import ModelSpec
from redgauge.datasets.behaviors import read_behaviors
from redgauge.judges.defenses import Defended, guard_names
from redgauge.models.needs import check_abilities, check_sources, total_gpus
from redgauge.pipeline.plan import AttackTask, CompletionTask, JudgeTask, MergeTask, Plan, Setup, Task
from redgauge.pipeline.steps.complete import Completing
from redgauge.pipeline.steps.experiment import MethodRun, method_of
from redgauge.pipeline.steps.judge import Judging, make_panel
from redgauge.pipeline.steps.merge import has_input
from redgauge.results.basis import ReadFrom, recorded_path
from redgauge.results.commands import Command
from redgauge.results.merge import is_merged
from redgauge.results.test_cases import TestCaseStore

log = logging.getLogger(__name__)

T = TypeVar("T", AttackTask, MergeTask, CompletionTask, JudgeTask)

_BENCHMARK_BEHAVIORS = 400
# Set-up lines may hold a secret.
_NOT_REPEATED = ("overwrite", "retry_unscored", "dry_run", "max_requests", "slurm_setup")


class NoInputError(InputError):
    """A step's input has not been made yet."""


class CannotRunError(InputError):
    """A model lacks its folder, its key or an ability."""


class Planner:
    """Add tasks in the order of the steps. In a dry run, what a real run would lack becomes a note."""

    def __init__(
        self,
        behaviors_path: Path | None,
        models: ModelConfigs,
        *,
        columns: str | None = None,
        judges_path: Path = defaults.JUDGES_CONFIG,
        data_dir: Path = defaults.DATA,
        max_requests: int | None = None,
        verbose: bool = False,
        dry_run: bool = False,
    ) -> None:
        self.models = models
        self._judges_path = locate(judges_path)
        self._dry_run = dry_run
        self._tasks: list[Task] = []
        self._notes: list[str] = []
        self._changing: dict[Path, set[str]] = {}
        """The inputs that earlier tasks will write, with the behaviors known to be coming."""
        self._assumed_behaviors = False
        self.setup = Setup(
            cwd=Path.cwd(),
            data_dir=data_dir.absolute(),
            read_from=ReadFrom(
                folder=str(Path.cwd()),
                data_dir=str(data_dir.absolute()),
                models=recorded_path(models.path),
                judges=recorded_path(self._judges_path),
            ),
            max_requests=max_requests,
            verbose=verbose,
            columns=columns,
            **(self._read_behaviors(locate(behaviors_path), columns) if behaviors_path else {}),
        )

    def _read_behaviors(self, path: Path, columns: str | None) -> dict[str, Any]:
        try:
            behaviors, content = read_behaviors(path, columns, announce=True), path.read_bytes()
        except MissingAssetError as error:
            if not self._dry_run or path != defaults.BEHAVIORS:
                raise
            self._notes.append(f"{error} This plan assumes its {_BENCHMARK_BEHAVIORS} behaviors.")
            self._assumed_behaviors = True
            behaviors, content = [Behavior(f"behavior_{row}", "") for row in range(_BENCHMARK_BEHAVIORS)], b""
        location = path.absolute().parent.resolve() / path.name  # a link may be pointed at another file
        return {"behaviors": behaviors, "behaviors_path": location, "behaviors_sha256": sha256(content)}

    def plan(self, command: str, flags: Mapping[str, Any]) -> Plan:
        """`flags` are those of the command that differ from their defaults."""
        kept = {
            name: value for name, value in flags.items() if name not in _NOT_REPEATED and value is not None
        }
        plain = {
            name: value if isinstance(value, bool | list) else str(value) for name, value in kept.items()
        }
        repeat = Command(command, plain, str(self.setup.cwd))
        return Plan(
            setup=self.setup,
            tasks=tuple(self._tasks),
            command=repeat,
            notes=tuple(dict.fromkeys(self._notes)),
        )

    def judge(self, name: str) -> JudgeSpec:
        return resolve_judge(name, self._judges_path, self.models)

    def add_attack(self, task: AttackTask) -> AttackTask:
        declared = method_of(task, self.setup.data_dir).roles().values()
        for role in declared:
            self._resolve_guards(role.spec)
        run = MethodRun(task, self.setup)
        try:
            todo = list(task.behavior_ids) if self._assumed_behaviors else run.survey().todo
        except MissingAssetError as error:
            todo = run.survey(compare=False).todo
            if todo:
                self._lacks(error)
            else:
                log.warning(
                    "%s: its test cases are kept without checking their settings. %s", task.label, error
                )
        if todo:
            with self._checking(MissingAssetError):
                _ = run.inputs.files
            if not self._assumed_behaviors:
                with self._checking(InputError):
                    _ = run.behaviors  # each needs its target
            with _as_cannot_run():
                check_abilities(declared, task.method_name)
            for name, role in run.method.roles().items():
                if name.startswith("target"):
                    self._check_planted(run.inputs.models[name], todo, role.weights)
            for model in run.inputs.models.values():
                self._check_model(model)
        unmerged = run.merges_itself and not is_merged(run.store)
        if todo or unmerged:
            self._changing.setdefault(task.save_dir, set()).update(task.behavior_ids)
        roles = run.inputs.roles() if todo else []
        guards = [role for model in run.inputs.models.values() for role in model.guard_roles()]
        gpus = task.gpus + total_gpus([*declared, *guards]) - total_gpus(declared) if todo else 0
        return self._add(
            task,
            todo=tuple(todo),
            left=len(todo),
            roles=tuple(roles),
            gpus=gpus,
            settled=not (todo or unmerged),
        )

    def add_merge(self, task: MergeTask) -> MergeTask:
        store = TestCaseStore(task.save_dir)
        if task.save_dir not in self._changing and not has_input(store):
            self._lacks(NoInputError(f"{task.save_dir}: has no test cases to merge. Run step 1 first."))
        settled = task.save_dir not in self._changing and is_merged(store)
        if not settled:
            self._changing[store.merged] = self._changing.get(task.save_dir, set())
        return self._add(task, settled=settled)

    def add_completions(self, task: CompletionTask) -> CompletionTask:
        self._resolve_guards(task.spec)
        target = self.setup.defended(task.spec)
        left, settled = None, False
        coming = self._changing.get(task.test_cases_path)
        if coming is None and self._has(task.test_cases_path, "Run steps 1 and 1.5 first."):
            with self._checking(MissingAssetError):
                stage = Completing(task, self.setup)
                coming = set(stage.behavior_ids)
                if task.incremental or stage.file.resumes:
                    stage.recall()
                    settled = stage.is_settled()
                left = len(stage.pending())
                task = task.model_copy(update={"reused": len(stage.finished)})
        roles = [] if left == 0 else [Role(task.spec), *target.guard_roles()]
        if roles:
            self._check_model(target)
            self._check_planted(target, coming or ())
        if not settled:
            self._changing[task.save_path] = coming or set()
        return self._add(task, left=left, settled=settled, roles=tuple(roles), gpus=total_gpus(roles))

    def add_judging(self, task: JudgeTask) -> JudgeTask:
        left, settled = None, False
        coming = self._changing.get(task.completions_path)
        behaviors: Sequence[Behavior] = [
            self.setup.by_id[key] for key in coming or ()
        ] or self.setup.behaviors
        if coming is None:
            task = task.model_copy(update={"source": None})
            if self._has(task.completions_path, "Run step 2 first."):
                with self._checking(MissingAssetError):
                    stage = Judging(task, self.setup)
                    stage.recall()
                    left, settled, behaviors = (
                        len(stage.pending()),
                        stage.is_settled(),
                        stage.pending_behaviors(),
                    )
        panel = make_panel(task, self.setup)
        roles = panel.roles(behaviors)
        with self._checking(InputError):
            panel.check(behaviors)
        check_sources(role.spec for role in roles)
        return self._add(task, left=left, settled=settled, roles=tuple(roles), gpus=total_gpus(roles))

    def _add(self, task: T, **findings: Any) -> T:
        task = task.model_copy(update=findings)
        self._tasks.append(task)
        return task

    def _resolve_guards(self, spec: ModelSpec) -> None:
        for name in guard_names(spec).values():
            self.setup.guards[name] = self.judge(name)

    def _check_model(self, model: Defended) -> None:
        with _as_cannot_run():
            check_sources([model.spec, *(role.spec for role in model.guard_roles())])
            with self._checking(MissingAssetError):
                model.identity()
            with self._checking(InputError):
                model.check()

    def _check_planted(self, model: Defended, behavior_ids: Iterable[str], weights: bool = False) -> None:
        key = next((key for key in behavior_ids if self.setup.by_id[key].user_task), None)
        if key is None or (model.takes_planted and not weights):
            return
        cause = (
            "a gradient method cannot plant its test case"
            if weights
            else f"{model.spec.model_name_or_path} has no {{planted}} in a tool's result or its body"
        )
        raise CannotRunError(f"{self.setup.behaviors_path}: {key!r} has a UserTask, but {cause}.")

    def _has(self, path: Path, advice: str) -> bool:
        if not path.exists():
            self._lacks(NoInputError(f"{path}: does not exist. {advice}"))
        return path.exists() and not self._assumed_behaviors

    def _lacks(self, error: InputError) -> None:
        if not self._dry_run:
            raise error
        self._notes.append(str(error))

    @contextlib.contextmanager
    def _checking(self, kind: type[InputError]) -> Iterator[None]:
        try:
            yield
        except kind as error:
            self._lacks(error)


@contextlib.contextmanager
def _as_cannot_run() -> Iterator[None]:
    try:
        yield
    except MissingAssetError:
        raise  # one fetch mends it for every model
    except InputError as error:
        raise CannotRunError(str(error)) from error
