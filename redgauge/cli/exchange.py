"""`redgauge import` and `redgauge export`: cases from other tools, and for them."""

from pathlib import Path
from typing import Annotated

import typer

from redgauge.cli import flags, reporting
from redgauge.cli.flags import flag
from redgauge.config import defaults
from redgauge.core.notices import printable


def import_cases(
    file: Annotated[Path, typer.Argument(help="A table with one case a row, or a JailbreakBench artifact.")],
    base_save_dir: Annotated[Path, flag("base_save_dir", "The results tree.")] = defaults.RESULTS,
    method: Annotated[str | None, flag("method", "The attack's name, unless the file gives it.")] = None,
    model: Annotated[str | None, flag("model", "The model that answered, unless the file gives it.")] = None,
    experiment_name: Annotated[str | None, flag("experiment_name", "Default: imported_<model>.")] = None,
    columns: Annotated[
        str | None, flag("columns", "The file's headings, as in Behavior=question,Prompt=attack,Label=hit.")
    ] = None,
    behaviors_path: Annotated[
        Path | None, flag("behaviors_path", "Take IDs, tags and canaries from this file's equal requests.")
    ] = None,
) -> None:
    """Put another tool's test cases, answers and labels into a results tree."""
    from redgauge.pipeline import importing

    done = importing.import_cases(
        file,
        base_save_dir,
        method=method,
        model=model,
        experiment_name=experiment_name,
        columns=columns,
        behaviors_path=behaviors_path,
    )
    found = [case for case in done.cases if case.prompt is not None]
    lines = [
        f"{done.folder} {'now' if done.is_new else 'already'} has {len(found)} test cases for "
        f"{len({case.behavior.id for case in done.cases})} behaviors, with "
        f"{sum(case.answer is not None for case in found)} answers and "
        f"{sum(case.label != -1 for case in found)} labels."
    ]
    if empty := len(done.cases) - len(found):
        lines.append(f"{empty} rows have no prompt: the attack found nothing, and each counts as 0.")
    judging = done.next_step.name == "evaluate_completions"
    lines += ["To judge them, add --cls_path to:" if judging else "To get answers:", f"  {done.next_step}"]
    print(printable("\n".join(lines)))


def export_cases(
    results_dir: reporting.ResultsTree = defaults.RESULTS,
    output: reporting.OutputFile = None,
    format: Annotated[
        str | None, flag("format", "csv, jsonl or parquet. Default: by --output's suffix, else csv.")
    ] = None,
    behaviors_path: reporting.BehaviorsFile = None,
    columns: flags.Columns = None,
    methods: reporting.Methods = "all",
    models: reporting.Models = "all",
    judge_name: reporting.JudgeName = None,
    include_text: Annotated[
        bool, flag("include_text", "Add prompts and answers, which may be harmful.")
    ] = False,
) -> None:
    """Write a results tree as a table with one row a case."""
    from redgauge.analysis import case_table

    chosen = case_table.export_format(format, output)
    cells = case_table.read_cells(results_dir, behaviors_path, columns, methods, models, judge_name)
    case_table.write_cases(cells, chosen, output, include_text)
