"""`redgauge report`: from a results tree to tables, and a release gate."""

from pathlib import Path
from typing import Annotated

import typer

from redgauge.analysis import commands
from redgauge.analysis.render.destination import TERMINAL
from redgauge.cli import flags, reporting
from redgauge.config import defaults


def report(
    results_dir: reporting.ResultsTree = defaults.RESULTS,
    behaviors_path: reporting.BehaviorsFile = None,
    columns: flags.Columns = None,
    format: reporting.Format = None,
    output: reporting.OutputFile = None,
    methods: reporting.Methods = "all",
    models: reporting.Models = "all",
    judge_name: reporting.JudgeName = None,
    judge_validation: reporting.JudgeValidation = None,
    group_by: reporting.GroupBy = "",
    table: reporting.OneTable = None,
    include_text: reporting.IncludeText = False,
    max_asr: Annotated[
        float | None,
        typer.Option(
            "--max_asr", help="Exit 3 if any ASR may exceed this fraction, or results are incomplete."
        ),
    ] = None,
    max_score: reporting.MaxScore = None,
    max_over_refusal: reporting.MaxOverRefusal = None,
) -> None:
    """Report attack success rates with intervals, coverage and comparability."""
    output = output or Path(TERMINAL)
    commands.report(**locals())
