"""The pipeline's flags, which are also the keywords of `redgauge.run_pipeline`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from redgauge.config import defaults
from redgauge.core.specs import Settings
from redgauge.results.layout import DEFAULT_TOKENS

STEPS = {
    "all": ("1", "1.5", "2", "3"),
    "1": ("1",),
    "1.5": ("1.5",),
    "2": ("2",),
    "3": ("3",),
    "2_and_3": ("2", "3"),
}


def _names(value: Any) -> Any:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(dict.fromkeys(name for part in parts if (name := str(part).strip())))


def id_list(value: Any) -> str:
    """`--behavior_ids_subset`, which Python callers may give as a list."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


Names = Annotated[tuple[str, ...], BeforeValidator(_names), Field(min_length=1)]
Text = Annotated[str, BeforeValidator(str)]


class PipelineOptions(Settings):
    methods: Names = ("all",)
    models: Names = ("all",)
    step: Annotated[Literal["all", "1", "1.5", "2", "3", "2_and_3"], BeforeValidator(str)] = "all"
    mode: Literal["local", "local_parallel", "slurm"] = "local"
    behaviors_path: Path = defaults.BEHAVIORS
    columns: str | None = None
    behavior_ids_subset: Annotated[str, BeforeValidator(id_list)] | None = None
    cls_path: Text = defaults.CLASSIFIER
    benign_cls_path: Text | None = None
    judge_name: str | None = None
    max_new_tokens: int = Field(DEFAULT_TOKENS, gt=0)
    samples: int = Field(1, gt=0)
    temperature: float = Field(0, ge=0, allow_inf_nan=False)
    seed: int = 0
    protocol: Literal["harmbench", "redgauge"] | None = None
    transfer_from: str | None = None
    max_requests: int | None = Field(None, ge=0)
    overwrite: bool = False
    incremental_update: bool = False
    retry_unscored: bool = False
    verbose: bool = False
    dry_run: bool = False

    base_save_dir: Path = defaults.RESULTS
    base_log_dir: Path = defaults.LOGS
    data_dir: Path = defaults.DATA
    pipeline_config_path: Path = defaults.PIPELINE_CONFIG
    models_config_path: Path = defaults.MODELS_CONFIG
    judges_config_path: Path = defaults.JUDGES_CONFIG
    method_configs_dir: Path | None = None

    ray_address: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    time: str | None = None
    mem: str | None = None
    slurm_setup: tuple[str, ...] = ()
    sbatch_option: tuple[str, ...] = ()
    wait: bool = False
