"""Loads a folder's checkpoints, and checks them against the serial model and the promises made."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from job import Job
from trainer import metadata_of
from violation import ViolationError, require

import gradsum as gs
from model import Progress, Variables, describe, job_of, steps_of


@dataclass
class Found:
    """A checkpoint that has loaded."""

    name: str
    progress: Progress
    whole: bool
    manifest: dict[str, Any]

    def is_overtaken_by(self, earlier: "Found") -> bool:
        """Whether servers saved it only after another job had resumed its run and come as far."""
        resumed = [each["run"] for each in earlier.manifest["resumed"]]
        further = earlier.whole and earlier.manifest["step"] >= self.manifest["step"]
        return self.manifest["final"] and self.manifest["run"] in resumed and further


@dataclass
class Promise:
    """Some checkpoint has all steps of `progress`: that one, or one that was trained on from it."""

    progress: Progress
    whole: bool
    because: str

    def is_kept_by(self, found: Found) -> bool:
        if (found.progress >= self.progress).all():
            return True
        # A job that resumes from before a marked checkpoint replaces it once it has come as far.
        job = job_of(self.progress)
        resumed = found.progress[job].any() and job_of(found.progress) > job
        return (
            not self.whole and bool(resumed) and steps_of(found.progress) >= steps_of(self.progress)
        )


class Audit:
    def __init__(self, folder: Path, jobs: list[Job]) -> None:
        """`jobs` are by number, and the caller adds to them."""
        self._folder = folder
        self._jobs = jobs
        self._promises: list[Promise] = []
        self._found: list[Found] = []

    def promise(self, progress: Progress, *, whole: bool, because: str) -> None:
        if progress.any():
            self._promises.append(Promise(progress, whole, because))

    def latest_whole(self) -> Found | None:
        """As of the last check."""
        for place, each in reversed(list(enumerate(self._found))):
            if each.whole and not any(map(each.is_overtaken_by, self._found[:place])):
                return each
        return None

    def check(self) -> None:
        """A server may be saving meanwhile, so only a folder that has stood still is judged."""
        while True:
            paths = self._list()
            try:
                self._check(paths)
            except (ViolationError, gs.Error, FileNotFoundError):
                if self._list() == paths:
                    raise
            else:
                return

    def _list(self) -> list[Path]:
        return sorted(self._folder.glob("checkpoint-??????"))

    def _check(self, paths: list[Path]) -> None:
        # Loading is most of a life's work, and a checkpoint can only break when another goes.
        known = {each.name: each for each in self._found}
        if not known.keys() <= {path.name for path in paths}:
            known = {}
        self._found = [known.get(path.name) or self._load(path) for path in paths]
        saves = [
            Promise(job.saved, True, f"job {job.plan.number}'s save was acknowledged")
            for job in self._jobs
            if job.saved is not None
        ]
        for promise in saves + self._promises:
            fit = [each for each in self._found if each.whole or not promise.whole]
            require(
                any(map(promise.is_kept_by, fit)),
                f"{promise.because}, but no {'whole ' * promise.whole}checkpoint has "
                f"{describe(promise.progress)}; there are "
                + str({each.name: describe(each.progress) for each in fit}),
            )
        with gs.local(threads=1) as worker:
            offered, latest = worker.find_checkpoint(self._folder), self.latest_whole()
        require(
            (offered and offered.step) == (latest and steps_of(latest.progress)),
            f"find_checkpoint gives {offered}, but the latest whole is {latest and latest.name}",
        )

    def _load(self, path: Path) -> Found:
        with gs.local(threads=1) as worker:
            # One that lacks the replicated parameter would not fit its declaration.
            if (peek := worker.find_checkpoint(path)) and not peek.lacks:
                Variables(worker, replicated=False)
            checkpoint = worker.load(path)
            variables = Variables(worker, replicated=False)
            progress, differences = variables.progress(), variables.differences()
        title = f"{path.name}, with {describe(progress)},"
        require(progress.any(), f"{title} was saved before anything had changed")
        job = self._jobs[job_of(progress)]
        number, whole = job.plan.number, not checkpoint.lacks
        require((progress <= job.at_most()).all(), f"{title} has steps that nobody made")
        if not whole and job.plan.replicated:
            differences.discard("weights")
        require(not differences, f"{title} differs from the serial model in {differences}")
        require(checkpoint.step == steps_of(progress), f"{title} says step {checkpoint.step}")
        counts = set(progress[number, : job.plan.workers])
        require(len(counts) == 1 or job.plan.consistency == "async", f"{title} has half a step")
        if whole and (job.holds_metadata or checkpoint.metadata):
            expected = metadata_of(number, checkpoint.step)
            require(
                checkpoint.metadata == expected, f"{title} passes for whole, but is {checkpoint}"
            )
        return Found(path.name, progress, whole, json.loads((path / "manifest.json").read_text()))
