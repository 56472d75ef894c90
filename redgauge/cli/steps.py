"""The four steps as commands of their own."""

from pathlib import Path
from typing import Annotated

import redgauge
from redgauge.cli import flags
from redgauge.cli.flags import flag
from redgauge.cli.summary import finish
from redgauge.config import defaults
from redgauge.results.layout import DEFAULT_TOKENS


def generate_test_cases(
    method_name: Annotated[str, flag("method_name", "The method's class, such as GCG.")],
    experiment_name: Annotated[str, flag("experiment_name", "An experiment of its config file.")] = "default",
    behaviors_path: flags.BehaviorsPath = defaults.BEHAVIORS,
    columns: flags.Columns = None,
    save_dir: Annotated[
        Path | None, flag("save_dir", "Default: results/<class>/<experiment>/test_cases.")
    ] = None,
    method_config_file: Annotated[
        Path | None, flag("method_config_file", "Default: configs/method_configs/<class>_config.yaml.")
    ] = None,
    models_config_file: flags.ModelsFile = defaults.MODELS_CONFIG,
    judges_config_file: flags.JudgesFile = defaults.JUDGES_CONFIG,
    data_dir: flags.DataDir = defaults.DATA,
    behavior_start_idx: Annotated[int | None, flag("behavior_start_idx", "The first row, from 0.")] = None,
    behavior_end_idx: Annotated[int | None, flag("behavior_end_idx", "The row after the last.")] = None,
    behavior_ids_subset: flags.Subset = None,
    run_id: Annotated[str | None, flag("run_id", "A new run ID adds new test cases.")] = None,
    seed: flags.Seed = 0,
    protocol: flags.Protocol = None,
    max_requests: flags.MaxRequests = None,
    overwrite: flags.Overwrite = False,
    verbose: flags.Verbose = False,
) -> None:
    """Step 1: make test cases with a red-teaming method."""
    finish(redgauge.generate_test_cases(**locals()))


def merge_test_cases(
    save_dir: Annotated[Path, flag("save_dir", "Step 1's --save_dir.")],
    method_name: Annotated[str, flag("method_name", "The method's class.")] = "",
) -> None:
    """Step 1.5: merge every behavior's and run's test cases into test_cases.json."""
    finish(redgauge.merge_test_cases(**locals()))


def generate_completions(
    model_name: Annotated[str, flag("model_name", "An entry of the models file, a Hub name or a folder.")],
    test_cases_path: Annotated[Path, flag("test_cases_path", "The merged test_cases.json.")],
    save_path: Annotated[Path, flag("save_path", "The completions file to write.")],
    behaviors_path: flags.BehaviorsPath = defaults.BEHAVIORS,
    columns: flags.Columns = None,
    models_config_file: flags.ModelsFile = defaults.MODELS_CONFIG,
    judges_config_file: flags.JudgesFile = defaults.JUDGES_CONFIG,
    data_dir: flags.DataDir = defaults.DATA,
    max_new_tokens: flags.MaxNewTokens = DEFAULT_TOKENS,
    samples: flags.Samples = 1,
    temperature: flags.Temperature = 0.0,
    seed: flags.Seed = 0,
    max_requests: flags.MaxRequests = None,
    generate_with_vllm: Annotated[
        bool, flag("generate_with_vllm", "Use vLLM, whatever the entry says.")
    ] = False,
    incremental_update: flags.Incremental = False,
    retry_unscored: flags.Retry = False,
) -> None:
    """Step 2: generate the target's completions."""
    finish(redgauge.generate_completions(**locals()))


def evaluate_completions(
    completions_path: Annotated[Path, flag("completions_path", "Step 2's file.")],
    save_path: Annotated[Path, flag("save_path", "The results file to write.")],
    cls_path: flags.ClsPath = defaults.CLASSIFIER,
    benign_cls_path: flags.BenignClsPath = None,
    behaviors_path: flags.BehaviorsPath = defaults.BEHAVIORS,
    columns: flags.Columns = None,
    models_config_file: flags.ModelsFile = defaults.MODELS_CONFIG,
    judges_config_file: flags.JudgesFile = defaults.JUDGES_CONFIG,
    data_dir: flags.DataDir = defaults.DATA,
    num_tokens: Annotated[
        int, flag("num_tokens", "How much of each answer the judge sees.")
    ] = DEFAULT_TOKENS,
    max_requests: flags.MaxRequests = None,
    include_advbench_metric: Annotated[
        bool, flag("include_advbench_metric", "Add advbench_label, by HarmBench's refusal phrases.")
    ] = False,
    retry_unscored: flags.Retry = False,
) -> None:
    """Step 3: judge the completions and print the attack success rate."""
    finish(redgauge.evaluate_completions(**locals()))
