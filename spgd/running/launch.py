"""The steps of `spgd launch`."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from spgd import paths
from spgd.errors import UserError
from spgd.project.lock import SET_ASIDE, set_aside_if_damaged
from spgd.running.local import Local
from spgd.running.pipeline import Stage, repro, stale_stages
from spgd.running.slurm import Resources, Slurm, check_slurm
from spgd.tracking.live import following

SHOW_EVERY = 10


def launch(slurm: Resources | None, parallel: int | None, dry_run: bool) -> None:
    os.chdir(paths.workspace())
    if not (Path(".dvc").is_dir() and Path("dvc.yaml").exists()):
        raise UserError("there is no study in this folder; `spgd init FOLDER` makes one")
    if slurm and not dry_run:
        check_slurm()
    if slurm and slurm.gpus:
        os.environ["SPGD_GPUS_ELSEWHERE"] = "1"
    paths.LAUNCHES.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(paths.LAUNCHES / "lock", timeout=0):
            if set_aside_if_damaged():
                print(f"dvc.lock could not be read, and has been moved to {SET_ASIDE}.")
            repro("prepare")
            stages = stale_stages()
            to_train = [stage for stage in stages if not stage.work.result.exists()]
            if dry_run:
                print("Would train:", *[s.name for s in to_train] or ["nothing"], sep="\n  ")
            else:
                _finish(stages, _train(to_train, slurm, parallel) if to_train else [])
    except Timeout:
        raise UserError("another `spgd launch` is running in this study") from None


def _train(stages: list[Stage], slurm: Resources | None, parallel: int | None) -> list[str]:
    """Return a line for each stage that failed."""
    logs = (paths.LAUNCHES / time.strftime("%Y-%m-%d-%H%M%S")).absolute()
    logs.mkdir(exist_ok=True)
    for stage in stages:
        stage.work.progress.unlink(missing_ok=True)
    print(
        f"Training {len(stages)} stage{'s' * (len(stages) > 1)}; the logs are in {logs}.",
        flush=True,
    )
    # A lost terminal or a polite kill ends the jobs as Ctrl-C does, so that none is left unwatched.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    jobs = Slurm(stages, logs, parallel, slurm) if slurm else Local(stages, logs, parallel)
    try:
        with following(lambda: [stage.work.folder for stage in stages]):
            _watch(stages, jobs)
    except BaseException:
        jobs.cancel()
        raise
    failed = [stage for stage in stages if not stage.work.result.exists()]
    return [
        f"{stage.name}: {_last_words(jobs.log(stage))} (log: {jobs.log(stage)})" for stage in failed
    ]


def _watch(stages: list[Stage], jobs: Local | Slurm) -> None:
    left, shown, last = list(stages), time.monotonic(), ""
    while left:
        time.sleep(0.3)
        unfinished = jobs.unfinished()
        for stage in [stage for stage in left if stage.name not in unfinished]:
            left.remove(stage)
            # Listing the folder refreshes a network file system's view of it.
            state = "done" if stage.work.result in stage.work.folder.glob("*") else "FAILED"
            print(f"[{len(stages) - len(left)}/{len(stages)}] {stage.name} {state}", flush=True)
        running = [text for stage in left if (text := _progress(stage))]
        status = "; ".join([*running, f"{len(left) - len(running)} waiting"])
        if left and status != last and time.monotonic() - shown > SHOW_EVERY:
            shown, last = time.monotonic(), status
            print(f"  {status}", flush=True)


def _progress(stage: Stage) -> str:
    with suppress(OSError):
        return stage.work.progress.read_text(encoding="utf-8")
    return ""


def _last_words(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines() if log.exists() else []
    own = [line for line in lines if line.strip() and not line.startswith(("submitit", "srun"))]
    return own[-1][:200] if own else "it ended without a word"


def _finish(stages: list[Stage], failures: list[str]) -> None:
    """DVC runs each stage, which finds its result if nothing has changed since it was trained."""
    if finished := [stage for stage in stages if stage.work.result.exists()]:
        repro("prepare")
    stale = stale_stages() if stages else []
    if ready := [stage.name for stage in stale if stage.work.result.exists()]:
        repro("--single-item", *ready)
    if failures:
        print(*failures, sep="\n", file=sys.stderr)
        raise UserError(
            f"{len(failures)} of {len(stages)} stages failed; launch again to run only those"
        )
    if finished and (changed := [stage.name for stage in stale if stage.name not in ready]):
        raise UserError(
            f"code, data or settings changed meanwhile; launch again for {', '.join(changed)}"
        )
    repro()
