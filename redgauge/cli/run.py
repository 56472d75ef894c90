"""`redgauge run`, and `redgauge doctor`, which takes the same flags."""

import contextlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import redgauge
from redgauge.cli import flags
from redgauge.cli.arguments import SWITCHED_OFF
from redgauge.cli.flags import flag
from redgauge.cli.summary import finish
from redgauge.config import defaults
from redgauge.pipeline.options import PipelineOptions
from redgauge.results.layout import DEFAULT_TOKENS

if TYPE_CHECKING:
    from redgauge.pipeline.study import Study

_FILES, _CLUSTER = "Files", "Ray and SLURM"


def with_pipeline_flags(action: Callable[..., None]) -> Callable[..., None]:
    pings = "ping" in inspect.signature(action).parameters

    def command(
        context: typer.Context,
        config: Annotated[
            Path | None, flag("config", "A study's file, such as eval.yaml, whose keys are these flags.")
        ] = None,
        methods: Annotated[
            str, flag("methods", "Entries of the pipeline file, comma-separated, or all.")
        ] = "all",
        models: Annotated[
            str, flag("models", "Entries, Hub names or folders, comma-separated, or all.")
        ] = "all",
        step: Annotated[str, flag("step", "all, 1, 1.5, 2, 3 or 2_and_3.")] = "all",
        mode: Annotated[str, flag("mode", "local, local_parallel (Ray) or slurm.")] = "local",
        behaviors_path: flags.BehaviorsPath = defaults.BEHAVIORS,
        columns: flags.Columns = None,
        behavior_ids_subset: flags.Subset = None,
        cls_path: flags.ClsPath = defaults.CLASSIFIER,
        benign_cls_path: flags.BenignClsPath = None,
        judge_name: Annotated[
            str | None,
            flag("judge_name", "Save verdicts under results/judge_<name>/, beside the first judge's."),
        ] = None,
        max_new_tokens: flags.MaxNewTokens = DEFAULT_TOKENS,
        samples: flags.Samples = 1,
        temperature: flags.Temperature = 0.0,
        seed: flags.Seed = 0,
        protocol: flags.Protocol = None,
        transfer_from: Annotated[
            str | None, flag("transfer_from", "Send the test cases that were made on this model to --models.")
        ] = None,
        max_requests: flags.MaxRequests = None,
        overwrite: flags.Overwrite = False,
        incremental_update: flags.Incremental = False,
        retry_unscored: flags.Retry = False,
        verbose: flags.Verbose = False,
        dry_run: Annotated[bool, flag("dry_run", "Print the plan and change nothing.")] = False,
        base_save_dir: Annotated[Path, flag("base_save_dir", "The results tree.", _FILES)] = defaults.RESULTS,
        base_log_dir: Annotated[Path, flag("base_log_dir", "Where jobs log.", _FILES)] = defaults.LOGS,
        data_dir: Annotated[Path, flag("data_dir", "The fetched assets.", _FILES)] = defaults.DATA,
        pipeline_config_path: Annotated[
            Path, flag("pipeline_config_path", "The pipeline file.", _FILES)
        ] = defaults.PIPELINE_CONFIG,
        models_config_path: Annotated[
            Path, flag("models_config_path", "The models file.", _FILES)
        ] = defaults.MODELS_CONFIG,
        judges_config_path: Annotated[
            Path, flag("judges_config_path", "The judges file.", _FILES)
        ] = defaults.JUDGES_CONFIG,
        method_configs_dir: Annotated[
            Path | None, flag("method_configs_dir", "Your <class>_config.yaml files.", _FILES)
        ] = None,
        ray_address: Annotated[str | None, flag("ray_address", "An existing Ray cluster.", _CLUSTER)] = None,
        partition: Annotated[str | None, flag("partition", "SLURM partition.", _CLUSTER)] = None,
        account: Annotated[str | None, flag("account", "SLURM account.", _CLUSTER)] = None,
        qos: Annotated[str | None, flag("qos", "SLURM quality of service.", _CLUSTER)] = None,
        time: Annotated[
            str | None, flag("time", "Each job's time limit, such as 12:00:00.", _CLUSTER)
        ] = None,
        mem: Annotated[str | None, flag("mem", "Each job's memory, such as 64G.", _CLUSTER)] = None,
        slurm_setup: Annotated[
            list[str] | None,
            flag("slurm_setup", "A shell line to run first in each job. Repeatable.", _CLUSTER),
        ] = None,
        sbatch_option: Annotated[
            list[str] | None,
            flag("sbatch_option", "As in --sbatch_option=--constraint=a100. Repeatable.", _CLUSTER),
        ] = None,
        wait: Annotated[bool, flag("wait", "Follow the SLURM jobs to their end.", _CLUSTER)] = False,
        ping: Annotated[
            bool, flag("ping", "Send each hosted model and application one harmless request.")
        ] = False,
        switched_off: Annotated[list[str] | None, typer.Option(SWITCHED_OFF, hidden=True)] = None,
    ) -> None:
        given = {
            name: value
            for name, value in locals().items()
            if name in PipelineOptions.model_fields and _was_given(context, name)
        } | {name: False for name in switched_off or () if name in PipelineOptions.model_fields}
        own = {"ping": ping} if pings else {}
        if config is None:
            return action(given, None, **own)

        from redgauge.pipeline.study import Study

        study = Study.read(config, given)
        with contextlib.chdir(study.folder):
            return action(study.flags, study, **own)

    parameters = [
        one for one in inspect.signature(command).parameters.values() if pings or one.name != "ping"
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__doc__ = action.__doc__
    return command


def _was_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


@with_pipeline_flags
def run(given: dict[str, Any], study: "Study | None") -> None:
    """Run the pipeline: test cases, completions, verdicts and attack success rate."""
    outcome = redgauge.run_pipeline(**given)
    with contextlib.suppress(typer.Exit):
        finish(outcome, table=True)
    # Incomplete results are reported too, as such, and fail a gate.
    if study and (outcome.ok or (outcome.exit_code == 1 and outcome.cells)):
        study.write_report()
    raise typer.Exit(outcome.exit_code)


@with_pipeline_flags
def doctor(given: dict[str, Any], study: "Study | None", ping: bool) -> None:
    """Check a run before it starts: assets, keys, GPUs, context lengths, prompts and cost."""
    from redgauge.cli.doctor import print_checkup

    print_checkup(PipelineOptions.parse(given | {"dry_run": True}, "options"), ping=ping)
