"""Running stages on this machine's cores and GPUs."""

import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from threading import Lock

from spgd.running.pipeline import Stage
from spgd.running.workers import usable_workers


class Local:
    """A ResNet gets a GPU to itself, or else the whole processor. Small stages share the cores."""

    def __init__(self, stages: list[Stage], logs: Path, parallel: int | None) -> None:
        self.logs, self.starting, self.cancelled = logs, Lock(), False
        self.processes: list[subprocess.Popen[bytes]] = []
        # A stage that names its GPU must see them all.
        named = any(":" in stage.work.job["device"] for stage in stages)
        gpus: list[str | None] = [*([] if named else visible_gpus()[:parallel])] or [None]
        self.free_gpus: SimpleQueue[str | None] = SimpleQueue()
        for gpu in gpus:
            self.free_gpus.put(gpu)
        small = ThreadPoolExecutor(parallel or max(2, usable_workers() // 4))
        self.pools = small, ThreadPoolExecutor(len(gpus))
        self.futures: dict[str, Future[None]] = {}
        for number, stage in enumerate(stage for stage in stages if not stage.is_large):
            gpu = gpus[number % len(gpus)]
            self.futures[stage.name] = small.submit(self._run, stage, gpu)
        for stage in (stage for stage in stages if stage.is_large):
            self.futures[stage.name] = self.pools[1].submit(self._run_alone, stage)

    def unfinished(self) -> set[str]:
        return {name for name, future in self.futures.items() if not future.done()}

    def log(self, stage: Stage) -> Path:
        return self.logs / f"{stage.work.stage}.log"

    def cancel(self) -> None:
        with self.starting:
            self.cancelled = True
            for process in self.processes:
                process.terminate()
        for pool in self.pools:
            pool.shutdown(cancel_futures=True)

    def _run_alone(self, stage: Stage) -> None:
        # PyTorch's threads crawl when another process takes a core.
        self.pools[0].shutdown()
        gpu = self.free_gpus.get()
        try:
            self._run(stage, gpu)
        finally:
            self.free_gpus.put(gpu)

    def _run(self, stage: Stage, gpu: str | None) -> None:
        environment = os.environ | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
        with self.starting, self.log(stage).open("wb") as log:
            if self.cancelled:
                return
            # In a group of its own, Ctrl-C reaches it only as a request to save and stop.
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(stage.command, env=environment, process_group=0, **streams)  # type: ignore[call-overload]
            self.processes.append(process)
        process.wait()


def visible_gpus() -> list[str]:
    count = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    gpus = int(subprocess.check_output(count).split()[-1])
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (named.split(",") if named else list(map(str, range(gpus))))[:gpus]
