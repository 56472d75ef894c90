"""The commands of `overhead` and `scale` here, as ratios to the same commands in the first release.

Both sides run at the same moment on one core, and their processor times are compared. A machine whose
speed drifts then slows both alike, which taking turns does not ensure. It needs Linux and git's history.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.common import ROOT, ROUNDS, parser, require

RELEASE = "3407fdb"
_NOISE = 0.15
"""How much the time of one piece of work varies from run to run."""


def check_out_release(folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"FAILED: git does not find {RELEASE}. In a shallow clone, run `git fetch --unshallow`.")
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


class Side:
    def __init__(self, checkout: Path, folder: Path, sizes: object) -> None:
        self._checkout = checkout
        own = {"PYTHONPATH": str(checkout), "INSTANT_ANSWER_BYTES": "2000", "HF_HUB_OFFLINE": "1"}
        self._environment = os.environ | own
        self._output(["-m", "compileall", "-q", "redgauge", "baselines", "benchmarks"])  # as pip does
        script = Path(__file__).with_name("release_workloads.py")
        self.commands = json.loads(self._output(["-P", str(script), str(folder), json.dumps(sizes)]))

    def _output(self, arguments: list[str]) -> bytes:
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=self._checkout, env=self._environment
        )

    def clear(self, label: str) -> None:
        """Remove the results that an earlier round of this command made."""
        if label.endswith("steps 1 to 3"):
            (flag,) = (word for word in self.commands[label] if word.startswith("--base_save_dir="))
            shutil.rmtree(flag.partition("=")[2], ignore_errors=True)

    def start(self, label: str) -> subprocess.Popen[bytes]:
        command = [sys.executable, *self.commands[label]]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            command, cwd=self._checkout, env=self._environment, stdout=quiet, stderr=quiet
        )


def side_by_side(sides: list[Side], label: str) -> list[float]:
    """Each side's seconds of processor time."""
    for side in sides:
        side.clear(label)
    seconds = []
    children = [side.start(label) for side in sides]
    for child in children:
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        seconds.append(usage.ru_utime + usage.ru_stime)
    if failed := [child.args for child in children if child.returncode]:
        sys.exit(f"FAILED: {failed[0]}")
    return seconds


def main() -> None:
    quick = parser(__doc__).parse_args().quick
    sizes = (20, [800]) if quick else (400, [10_000, 100_000])
    slower = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        release = check_out_release(folder / "release")
        sides = [Side(ROOT, folder / "ours", sizes), Side(release, folder / "theirs", sizes)]
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        for label in sides[0].commands:
            rounds = [side_by_side(sides, label) for _ in range(1 if quick else ROUNDS)]
            ratios = sorted(ours / theirs for ours, theirs in rounds)
            spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}; {median(ours for ours, _ in rounds):.1f} s of CPU"
            print(f"{label:<52}{median(ratios):8.2f} times the release's time  ({spread})", flush=True)
            slower += [label] * (median(ratios) > 1 + _NOISE)
    require(not slower, f"none takes over {1 + _NOISE:.2f} times the release's time")


if __name__ == "__main__":
    main()
