"""`redgauge view`: the report's page with every case's text, for trees too large for one file."""

import contextlib
from typing import Annotated

import typer

from redgauge.analysis.commands import name_list
from redgauge.cli import flags, reporting
from redgauge.config import defaults


def view(
    results_dir: reporting.ResultsTree = defaults.RESULTS,
    behaviors_path: reporting.BehaviorsFile = None,
    columns: flags.Columns = None,
    methods: reporting.Methods = "all",
    models: reporting.Models = "all",
    judge_name: reporting.JudgeName = None,
    judge_validation: reporting.JudgeValidation = None,
    group_by: reporting.GroupBy = "",
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="Default: any free port.")] = 0,
) -> None:
    """Serve the report, with all prompts and answers, to a browser on this machine only."""
    from redgauge.analysis.render.page.server import ReportServer
    from redgauge.analysis.report import build_report

    report = build_report(
        results_dir,
        behaviors_path,
        columns=columns,
        judge_name=judge_name,
        judge_validation=judge_validation,
        methods=name_list(methods),
        models=name_list(models),
        group_by=name_list(group_by),
    )
    with ReportServer(report, port) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"Open {server.address}\nPress Ctrl-C to stop.", flush=True)
        server.serve_forever()
