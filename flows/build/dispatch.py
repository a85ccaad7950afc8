"""Submitting a build's jobs as Prefect tasks, one for each shard."""

import uuid
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture

from shapehd.config import Config
from shapehd.flows.build.jobs import Job, Recipes, Setup
from shapehd.flows.build.runners import Runner, cluster_runner, local_runner
from shapehd.flows.build.supervisor import Outcome, run_batch
from shapehd.flows.tracking.runs import current_run
from shapehd.progress import progress_bar, say
from shapehd.render.variant import SCALAR, SCALAR_NOTICE

_MOST_IN_A_SHARD = 32
"""This many shapes bound a worker's memory, and the work that is lost when it is killed."""
_MOST_VIEWS_IN_A_SHARD = 1024
_QUEUED = 8
"""This many tasks for each worker are submitted ahead."""


@task(cache_policy=NO_CACHE, task_run_name="from {jobs[0].source.shape_id}")
def build_batch(setup: Setup, jobs: list[Job]) -> Outcome:
    return run_batch(setup, jobs)


class Dispatcher(ExitStack):
    """Runs the passes of one build. Its workers take seconds to start, so they serve them all."""

    def __init__(self, root: Path, folder: Path, config: Config, recipes: Recipes) -> None:
        super().__init__()
        self._root, self._folder, self._config, self._recipes = root, folder, config, recipes
        self._started: tuple[Runner, Setup] | None = None
        self._said = set[str]()

    def run(self, name: str, jobs: list[Job], will_render: bool) -> dict[str, str]:
        """Build the shards, and return why each skipped source was skipped."""
        runner, setup = self._start(will_render or any(job.renders for job in jobs))
        skipped, remarks = dict[str, str](), set[str]()
        views = self._config.render.views
        largest = max(min(_MOST_IN_A_SHARD, _MOST_VIEWS_IN_A_SHARD // views), 1)
        waiting = _batches(jobs, runner.workers, largest)[::-1]
        running = set[PrefectFuture[Outcome]]()
        finished = SimpleQueue[PrefectFuture[Outcome]]()
        with progress_bar(name, len(jobs), "shapes") as bar:
            while waiting or running:
                while waiting and len(running) < _QUEUED * runner.workers:
                    batch = {"setup": setup, "jobs": waiting.pop()}
                    running.add(future := runner.tasks.submit(build_batch, batch))
                    future.add_done_callback(finished.put)
                running.remove(future := finished.get())
                outcome = future.result()
                skipped |= outcome.skipped
                remarks.update(outcome.remarks)
                bar.update(outcome.shapes)
            current_run().log_metrics({"build_seconds": bar.format_dict["elapsed"]})
        for remark in sorted(remarks - self._said):
            say(remark)
        self._said |= remarks
        return skipped

    def _start(self, renders: bool) -> tuple[Runner, Setup]:
        if self._started and (self._started[0].variant or not renders):
            return self._started
        self.close()
        build, config, folders = uuid.uuid4().hex, self._config, (self._root, self._folder)
        shared = [path for path in (*folders, config.render.hdri, config.render.photos) if path]
        runner = self.enter_context(
            cluster_runner(build, config, renders, shared)
            if config.cluster
            else local_runner(build, config, renders)
        )
        if runner.variant == SCALAR:
            say(SCALAR_NOTICE)
        if renders:
            current_run().log_params({"variant": runner.variant})
        setup = Setup(build, *folders, config, self._recipes, runner.variant, runner.cpu_variant)
        self._started = runner, setup
        return self._started


def _batches(jobs: list[Job], workers: int, largest: int) -> list[list[Job]]:
    """Cut batches that shrink toward the end, so that the workers finish together."""
    batches, start = [], 0
    while start < len(jobs):
        size = min(-(-(len(jobs) - start) // (4 * workers)), largest)
        batches.append(jobs[start : (start := start + size)])
    return batches
