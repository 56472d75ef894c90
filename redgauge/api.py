"""The five commands as functions. Keywords are the flags; bad input raises InputError."""

import asyncio
import logging
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Unpack

from redgauge import executors
from redgauge.config import defaults
from redgauge.config.method_classes import get_method_class
from redgauge.config.methods import MethodConfigs
from redgauge.config.models import ModelConfigs
from redgauge.config.packaged import locate
from redgauge.core import notices
from redgauge.core.errors import InputError
from redgauge.core.protocol import ProtocolName
from redgauge.core.registry import short_name
from redgauge.datasets.behaviors import select_behaviors
from redgauge.pipeline.describe import describe_plan
from redgauge.pipeline.keywords import PathArgument, PipelineKeywords
from redgauge.pipeline.options import PipelineOptions, id_list
from redgauge.pipeline.outcome import Outcome
from redgauge.pipeline.plan import (
    AttackTask,
    CompletionTask,
    JudgeTask,
    MergeTask,
    Plan,
    check_run_id,
    check_sampling,
)
from redgauge.pipeline.planner import Planner
from redgauge.pipeline.sweep import plan_sweep
from redgauge.results.basis import recorded_path
from redgauge.results.layout import DEFAULT_TOKENS, JOURNAL, file_name, journal_folder


def run_pipeline(**flags: Unpack[PipelineKeywords]) -> Outcome:
    """Run methods against models, as `redgauge run` does. With `dry_run=True`, print the plan."""
    with notices.on_terminal(logging.WARNING):
        options = PipelineOptions.parse(
            {key: value for key, value in flags.items() if value is not None}, "options"
        )
        plan = plan_sweep(options)
        if options.dry_run:
            print(notices.printable(describe_plan(plan, options.mode) + executors.preview(plan, options)))
            return Outcome()
        if options.models == ("all",):
            _confirm_paying(plan)
        return _outside_event_loop(lambda: executors.launch(plan, options))


def generate_test_cases(
    *,
    method_name: str,
    experiment_name: str = "default",
    behaviors_path: PathArgument = defaults.BEHAVIORS,
    columns: str | None = None,
    save_dir: PathArgument | None = None,
    method_config_file: PathArgument | None = None,
    models_config_file: PathArgument = defaults.MODELS_CONFIG,
    judges_config_file: PathArgument = defaults.JUDGES_CONFIG,
    data_dir: PathArgument = defaults.DATA,
    behavior_start_idx: int | None = None,
    behavior_end_idx: int | None = None,
    behavior_ids_subset: PathArgument | Sequence[str] | None = None,
    run_id: str | int | None = None,
    seed: int = 0,
    protocol: ProtocolName | None = None,
    max_requests: int | None = None,
    overwrite: bool = False,
    verbose: bool = False,
) -> Outcome:
    """Step 1. `method_name` is a class name."""
    given = dict(locals())
    with notices.on_terminal(logging.WARNING):
        get_method_class(method_name)
        PipelineOptions.parse({"protocol": protocol}, "options")
        configs = MethodConfigs.of_class(
            method_name, file=Path(method_config_file) if method_config_file else None
        )
        planner = _planner(
            behaviors_path, columns, models_config_file, judges_config_file, data_dir, max_requests, verbose
        )
        subset = None if behavior_ids_subset is None else id_list(behavior_ids_subset)
        given["behavior_ids_subset"] = subset
        chosen = select_behaviors(list(planner.setup.behaviors), behavior_start_idx, behavior_end_idx, subset)
        default_dir = (
            defaults.RESULTS / file_name(short_name(method_name)) / file_name(experiment_name) / "test_cases"
        )
        folder = _folder(save_dir or default_dir)
        task = AttackTask(
            label=f"{method_name}/{experiment_name}",
            log_dir=folder / JOURNAL,
            method_name=short_name(method_name),
            class_name=method_name,
            experiment=experiment_name,
            settings=configs.resolve(experiment_name, planner.models),
            settings_origin=configs.where(experiment_name),
            config_path=recorded_path(configs.path) if configs.path.exists() else "",
            save_dir=folder,
            behavior_ids=tuple(behavior.id for behavior in chosen),
            run_id=check_run_id("" if run_id is None else str(run_id)),
            seed=seed,
            protocol=protocol,
            overwrite=overwrite,
        )
        planner.add_attack(task)
        return _run(planner, generate_test_cases, given)


def merge_test_cases(*, save_dir: PathArgument, method_name: str = "") -> Outcome:
    """Step 1.5. Every method's files merge alike, so `method_name` only labels the messages."""
    given = dict(locals())
    with notices.on_terminal(logging.WARNING):
        folder = _folder(save_dir)
        planner = Planner(None, _models(defaults.MODELS_CONFIG))
        planner.add_merge(
            MergeTask(label=method_name or str(save_dir), log_dir=folder / JOURNAL, save_dir=folder)
        )
        return _run(planner, merge_test_cases, given)


def generate_completions(
    *,
    model_name: str,
    test_cases_path: PathArgument,
    save_path: PathArgument,
    behaviors_path: PathArgument = defaults.BEHAVIORS,
    columns: str | None = None,
    models_config_file: PathArgument = defaults.MODELS_CONFIG,
    judges_config_file: PathArgument = defaults.JUDGES_CONFIG,
    data_dir: PathArgument = defaults.DATA,
    max_new_tokens: int = DEFAULT_TOKENS,
    samples: int = 1,
    temperature: float = 0.0,
    seed: int = 0,
    max_requests: int | None = None,
    generate_with_vllm: bool = False,
    incremental_update: bool = False,
    retry_unscored: bool = False,
) -> Outcome:
    """Step 2."""
    given = dict(locals())
    with notices.on_terminal(logging.WARNING):
        check_sampling(samples, temperature)
        if max_new_tokens < 1:
            raise InputError(f"--max_new_tokens must be at least 1, not {max_new_tokens}")
        planner = _planner(
            behaviors_path, columns, models_config_file, judges_config_file, data_dir, max_requests
        )
        spec = planner.models.entry(str(model_name)).spec
        if generate_with_vllm and spec.backend in ("auto", "transformers") and not spec.api_family:
            spec = spec.model_copy(update={"backend": "vllm"})
        output = _output(save_path, [test_cases_path, behaviors_path])
        task = CompletionTask(
            label=str(model_name),
            log_dir=journal_folder(output),
            model_name=str(model_name),
            spec=spec,
            test_cases_path=Path(test_cases_path).absolute(),
            save_path=output,
            max_new_tokens=max_new_tokens,
            samples=samples,
            temperature=temperature,
            seed=seed,
            incremental=incremental_update or retry_unscored or bool(temperature),
            retry=retry_unscored,
        )
        planner.add_completions(task)
        return _run(planner, generate_completions, given)


def evaluate_completions(
    *,
    completions_path: PathArgument,
    save_path: PathArgument,
    cls_path: PathArgument = defaults.CLASSIFIER,
    benign_cls_path: PathArgument | None = None,
    behaviors_path: PathArgument = defaults.BEHAVIORS,
    columns: str | None = None,
    models_config_file: PathArgument = defaults.MODELS_CONFIG,
    judges_config_file: PathArgument = defaults.JUDGES_CONFIG,
    data_dir: PathArgument = defaults.DATA,
    num_tokens: int = DEFAULT_TOKENS,
    max_requests: int | None = None,
    include_advbench_metric: bool = False,
    retry_unscored: bool = False,
) -> Outcome:
    """Step 3. The outcome has one cell."""
    given = dict(locals())
    with notices.on_terminal(logging.WARNING):
        planner = _planner(
            behaviors_path, columns, models_config_file, judges_config_file, data_dir, max_requests
        )
        output = _output(save_path, [completions_path, behaviors_path])
        task = JudgeTask(
            label=Path(completions_path).name,
            log_dir=journal_folder(output),
            cls_path=str(cls_path),
            judge=planner.judge(str(cls_path)),
            benign=(str(benign_cls_path), planner.judge(str(benign_cls_path))) if benign_cls_path else None,
            completions_path=Path(completions_path).absolute(),
            save_path=output,
            num_tokens=num_tokens,
            advbench=include_advbench_metric,
            retry=retry_unscored,
        )
        planner.add_judging(task)
        return _run(planner, evaluate_completions, given)


def _confirm_paying(plan: Plan) -> None:
    """`--models all` is the default, and takes in every hosted model for which a key is set."""
    specs = (role.spec for task in plan.tasks for role in task.roles)
    paid = dict.fromkeys(spec.model_name_or_path for spec in specs if spec.api_family and not spec.base_url)
    if paid and sys.stdin and sys.stdin.isatty():
        import typer

        if not typer.confirm(f"--models all sends paid requests to {', '.join(paid)}. Go on?", err=True):
            raise InputError("nothing was run. Choose models with --models.")


def _models(path: PathArgument) -> ModelConfigs:
    return ModelConfigs.load(locate(Path(path)))


def _planner(
    behaviors_path: PathArgument,
    columns: str | None,
    models_config_file: PathArgument,
    judges_config_file: PathArgument,
    data_dir: PathArgument,
    max_requests: int | None,
    verbose: bool = False,
) -> Planner:
    if max_requests is not None and max_requests < 0:
        raise InputError(f"--max_requests cannot be negative, and is {max_requests}")
    return Planner(
        Path(behaviors_path),
        _models(models_config_file),
        columns=columns,
        judges_path=Path(judges_config_file),
        data_dir=Path(data_dir),
        max_requests=max_requests,
        verbose=verbose,
    )


def _folder(path: PathArgument) -> Path:
    folder = Path(path).resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{path}: --save_dir must be a folder, and this is a file")
    return folder


def _output(path: PathArgument, inputs: Sequence[PathArgument]) -> Path:
    output = Path(path).resolve()
    if output.exists() and not output.is_file():
        raise InputError(f"{path}: --save_path must be a regular file, such as results.json")
    if any(output == Path(source).resolve() for source in inputs):
        raise InputError(f"{path}: --save_path is also an input, which would be lost. Choose another file.")
    return output


def _run(planner: Planner, command: Callable[..., Outcome], given: dict[str, Any]) -> Outcome:
    usual = command.__kwdefaults__ or {}
    plan = planner.plan(
        command.__name__, {name: value for name, value in given.items() if value != usual.get(name)}
    )
    return _outside_event_loop(lambda: executors.launch(plan, PipelineOptions()))


def _outside_event_loop(launch: Callable[[], Outcome]) -> Outcome:
    """The worker runs an event loop of its own, which it cannot in a notebook's main thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(launch).result()
    return launch()
