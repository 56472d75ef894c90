"""Prints the commands of `overhead` and `scale` as JSON, with their inputs made in a folder.

`release.py` runs this in each checkout, so `benchmarks` is that checkout's own.
"""

import json
import sys
from pathlib import Path

from benchmarks import overhead

_BEHAVIORS = 400


def commands(folder: Path, behaviors: int, sizes: list[int]) -> dict[str, list[object]]:
    redgauge = ["-m", "redgauge"]
    patched = Path("benchmarks/instant.py").exists()  # the release's instant model is no back end
    run = ["-m", "benchmarks.instant", "run"] if patched else [*redgauge, "run"]
    small = overhead.Project(folder / "small", 20)
    overhead.python(*run, *small.arguments())
    large = overhead.finished_sweep(folder / "large", behaviors)
    plan = [*redgauge, "run", "--dry_run", "--base_save_dir", folder / "none", "--models", "llama2_7b"]
    found = {
        "--help": [*redgauge, "--help"],
        "--dry_run": plan,
        "--dry_run for SLURM": [*plan, "--mode", "slurm"],
        "status, small": [*redgauge, "status", small.results],
        "status, large": [*redgauge, "status", large.results],
        "--incremental_update": [*run, *overhead.sweep_flags(large)],
    }
    for cases in sizes:
        project = overhead.Project(folder / str(cases), _BEHAVIORS)
        project.methods["ZeroShot"]["small"]["num_test_cases_per_behavior"] = cases // _BEHAVIORS
        if not patched:
            project.models["a"]["model"]["options"] = {"answer_bytes": 2000}
        flags = project.arguments(methods="ZeroShot", models="a", cls_path="instant/judge")
        report = [*redgauge, "report", project.results, "--output", folder / "report.html"]
        found |= {f"{cases:,} cases: steps 1 to 3": [*run, *flags], f"{cases:,} cases: HTML report": report}
    return found


if __name__ == "__main__":
    print(json.dumps(commands(Path(sys.argv[1]), *json.loads(sys.argv[2])), default=str))
