"""The `spgd` command."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from spgd import __version__
from spgd.errors import Stopped, UserError
from spgd.project.create import create_project
from spgd.project.stage import run_stage
from spgd.running import executors
from spgd.running.launch import enter_study, launch_study, pack_study

SLURM_OPTIONS = ("partition", "account", "minutes", "gpus", "cpus", "memory", "sbatch")
_OURS_TO_SET = (
    "array",
    "output",
    "error",
    "signal",
    "open_mode",
    "cpus_per_task",
    "time",
    "no_requeue",
)


def init(arguments: argparse.Namespace) -> None:
    try:
        notes = create_project(arguments.folder)
    except OSError as error:
        raise UserError(f"cannot write to {error.filename}: {error.strerror}") from None
    print(*notes, sep="\n", end="\n" * bool(notes))
    print(f"The study is ready. Edit params.yaml in {arguments.folder}, and run `dvc repro` there.")


def launch(arguments: argparse.Namespace) -> None:
    given = {n: value for n in SLURM_OPTIONS if (value := getattr(arguments, n)) is not None}
    if given and not arguments.slurm:
        raise UserError("a partition, account, time or resources are for a cluster; add --slurm")
    if "sbatch" in given:
        given["sbatch"] = dict(given["sbatch"])
        given |= {"gpus": 1} if executors.asks_for_gpus(given["sbatch"]) else {}
    launch_study({"slurm": arguments.slurm, "most": arguments.jobs} | given, arguments.dry_run)


def pack(arguments: argparse.Namespace) -> None:
    pack_study(arguments.folder.resolve())


def train(arguments: argparse.Namespace) -> None:
    from spgd.running import bundle

    os.environ[executors.VARIABLE] = json.dumps({"most": arguments.jobs})
    run_stage(bundle.train)


def collect(arguments: argparse.Namespace) -> None:
    from spgd.running import bundle

    folder = arguments.folder.resolve()
    enter_study()
    bundle.collect(folder)


def check(arguments: argparse.Namespace) -> None:
    from spgd.selfcheck.command import check_machine

    check_machine(arguments.device, arguments.seconds)


def compare(arguments: argparse.Namespace) -> None:
    from spgd.project.compare import compare_results  # The other commands need no pandas.

    compare_results(arguments)


def sweep(arguments: argparse.Namespace) -> None:
    from spgd.project.sweep import run_sweep

    run_sweep(arguments.settings, arguments.against, arguments.tuned)


def ui(arguments: argparse.Namespace) -> None:
    from spgd.tracking.ui import serve_ui

    serve_ui(arguments.port)


def port(text: str) -> int:
    if not 0 < int(text) < 2**16:
        raise argparse.ArgumentTypeError("must be from 1 to 65535")
    return int(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def minutes(text: str) -> int:
    """As Slurm writes a time limit, but for minutes:seconds, which is often misread."""
    if not (parts := re.fullmatch(r"(\d+)|(?:(\d+)-)?(\d+):(\d\d):\d\d", text)):
        raise argparse.ArgumentTypeError("must be minutes, or [days-]hours:minutes:seconds")
    plain, days, hours, rest = (int(part or 0) for part in parts.groups())
    if (total := plain + 1440 * days + 60 * hours + rest) < 5:
        raise argparse.ArgumentTypeError("must be at least 5 minutes")
    return total


def sbatch_option(text: str) -> tuple[str, str | bool]:
    if not (parts := re.fullmatch(r"-*([a-z][a-z_-]+)(?:=(.+))?", text)):
        raise argparse.ArgumentTypeError("must be a long option of sbatch, such as qos=high")
    if (name := parts[1].replace("-", "_")) in _OURS_TO_SET:
        raise argparse.ArgumentTypeError(f"spgd sets {parts[1]} itself; see --time and --cpus")
    return name, parts[2] or True


def add_launch(command: argparse.ArgumentParser) -> None:
    command.add_argument("--dry-run", action="store_true", help="only list what would be trained")
    command.add_argument("--jobs", type=positive, help="at most this many jobs at once")
    slurm = command.add_argument_group("on a cluster; none of these makes a result stale")
    slurm.add_argument("--slurm", action="store_true", help="submit a job array")
    slurm.add_argument("--partition")
    slurm.add_argument("--account")
    slurm.add_argument("--time", dest="minutes", type=minutes, help="for each job; default: 240")
    slurm.add_argument("--gpus", type=int, choices=[0, 1], help="for each job; default: 0")
    slurm.add_argument("--cpus", type=positive, help="for each job; default: 4")
    slurm.add_argument("--memory", help="for each job, such as 16G")
    slurm.add_argument(
        "--sbatch",
        action="append",
        type=sbatch_option,
        metavar="OPTION[=VALUE]",
        help="any other option of sbatch, such as qos=high or gres=gpu:a100:1; repeatable",
    )
    command.set_defaults(run=launch)


def add_bundles(add: Callable[..., argparse.ArgumentParser]) -> None:
    command = add("pack", help="put what is left to train in a folder, for another machine")
    command.add_argument("folder", type=Path, help="a new one, or an earlier bundle")
    command.set_defaults(run=pack)
    command = add("train", help="in such a folder: train it, with only torch and NumPy")
    command.add_argument("--jobs", type=positive, help="at most this many jobs at once")
    command.set_defaults(run=train)
    command = add("collect", help="add the cells that were trained in such a folder to the store")
    command.add_argument("folder", type=Path)
    command.set_defaults(run=collect)


def add_check(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N; default: %(default)s")
    add("--seconds", type=positive, default=5, help="for each timing; default: %(default)s")
    command.set_defaults(run=check)


def add_compare(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", nargs="?", type=Path, help="a row for each run: CSV, Parquet or a spreadsheet")
    add("--candidate", required=True, help="the optimizer to judge against all others")
    add("--metric", required=True, help="NaN for a run that diverged, inf for a censored one")
    add("--better", choices=["higher", "lower"], help="not needed for spgd's own metrics")
    add("--margin", type=float, help="a smaller relative difference is equivalent; default: 0.01")
    add("--test-share", type=float, help="if each seed splits one data set anew: the part held out")
    add("--looks", type=positive, help="if you add seeds until it is decided: how often you judge")
    add("--out", type=Path, default=Path("comparison"), help="a folder; default: %(default)s")
    for name in ("task", "optimizer", "seed"):
        add(f"--{name}", default=name, metavar="NAME", help="the column or parameter that holds it")
    add = command.add_argument_group("for a file that needs them").add_argument
    add("--encoding", help="default: UTF-8")
    add("--decimal", choices=[".", ","], metavar="MARK")
    add("--sheet")
    add = command.add_argument_group("instead of a file").add_argument
    add("--experiment", action="append", help="of MLFLOW_TRACKING_URI or this project; repeatable")
    add("--filter", help="MLflow's search, such as \"params.lr = '0.1'\"")
    command.set_defaults(run=compare)


def add_sweep(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("settings", nargs="+", metavar="KEY=VALUES", help="one or two; a bare KEY runs nothing new")
    add("--against", metavar="OPTIMIZER", help="default: each testbed's strongest baseline")
    add("--tuned", action="store_true", help="draw the tuned runs, not those as configured")
    command.set_defaults(run=sweep)


def main() -> None:
    parser = argparse.ArgumentParser(prog="spgd", description="Paired comparisons of optimizers.")
    parser.add_argument("--version", action="version", version=f"spgd {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    start = commands.add_parser("init", help="start a study in a folder, or upgrade one")
    start.add_argument("folder", type=Path, help="created if need be; nothing of yours is lost")
    start.set_defaults(run=init)
    add_launch(commands.add_parser("launch", help="`dvc repro`, with a choice of where to train"))
    add_bundles(commands.add_parser)
    add_check(commands.add_parser("check", help="test and time training on this machine's GPU"))
    add_compare(commands.add_parser("compare", help="judge results from a file or from MLflow"))
    add_sweep(commands.add_parser("sweep", help="run and draw an experiment for each value"))
    browse = commands.add_parser("ui", help="open the tracked runs in the MLflow UI, on 127.0.0.1")
    browse.add_argument("--port", type=port, default=5000, help="default: %(default)s")
    browse.set_defaults(run=ui)
    arguments = parser.parse_args()
    try:
        arguments.run(arguments)
    except UserError as error:
        sys.exit(f"error: {error}")
    except (KeyboardInterrupt, Stopped):
        print("Stopped.", file=sys.stderr)
        sys.exit(130)
