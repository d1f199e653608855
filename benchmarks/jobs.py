"""The benchmark's jobs. Each runs in a process of its own, and the two sides take turns."""

import dataclasses
import functools
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import launching
import process
import subsets
from cases import SIDES, Case, Mode
from plantjax.augment.preprocessing import NORMALISATIONS
from plantjax.config import files, values
from plantjax.core import hardware
from plantjax.models import pretrained

HERE = Path(__file__).parent
Result = dict[str, Any]
_FEW = 2048  # Photos for jobs that do not depend on how many there are.
_SHARED_SET = 3734
_HEADLINE_CASES = 2  # AlexNet and ResNet-34.

# plantjax tunes glibc's allocator for itself, so the peer gets the same.
PEER_MALLOC = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736:glibc.malloc.hugetlb=1"
)


@dataclasses.dataclass
class Jobs:
    mode: Mode
    data: Path
    scratch: Path
    peer_python: str
    deadline: float
    results: dict[str, Result]
    warmed: set[Path] = dataclasses.field(default_factory=set)  # Caches that a command has filled.

    def in_order(self) -> dict[str, Callable[[], Result]]:
        """By name, the most wanted first, in case time runs out."""
        cases, job = self.mode.cases, functools.partial
        first, headline = next(iter(cases.values())), list(cases)[:_HEADLINE_CASES]
        jobs: dict[str, Callable[[], Result]] = {}
        if self.mode.on_gpu_path:
            jobs["checks/correctness"] = job(self._call, "ours", "correctness", first)
        # This chooses the peer's decoder, so it precedes the peer's commands.
        jobs["pipeline/peer"] = job(self._call, "peer", "pipeline", first, one_core=True)
        jobs |= self._comparisons(headline)
        jobs |= {f"peak/{side}": job(self._call, side, "peak", first) for side in SIDES}
        jobs["pipeline/ours"] = job(self._call, "ours", "pipeline", first, one_core=True)
        if self.mode.on_gpu_path:
            jobs["checks/last row"] = job(
                self._call, "ours", "last_row", first, images=first.images
            )
        for name, case in cases.items():
            if name not in headline:
                jobs |= self._comparisons([name])
            if case.tries_options:
                jobs[f"{name}/options"] = job(self._call, "ours", "options", case)
        if self.mode.on_gpu_path:
            for name, case in cases.items():
                jobs |= self._commands(name, case, "warm")
        else:
            for times in (1, 10):
                jobs[f"streaming/{times}"] = job(self._streaming, times * _SHARED_SET)
        return jobs

    def _comparisons(self, names: list[str]) -> dict[str, Callable[[], Result]]:
        """These cases' commands, and then their steps, each with its profile."""
        commands: dict[str, Callable[[], Result]] = {}
        steps = {}
        for name in names:
            case, is_first = self.mode.cases[name], name == next(iter(self.mode.cases))
            is_augmented = any(files.load_config(case.config).augment.values())
            if is_first or (is_augmented and not self.mode.on_gpu_path):  # GPU time is short.
                commands[f"{name}/workers"] = functools.partial(
                    self._call, "peer", "workers", case, images=case.images
                )
            commands |= self._commands(name, case, "cold")
            if not self.mode.on_gpu_path:  # Side by side, since a shared CPU's speed drifts.
                commands |= self._commands(name, case, "warm")
            for side in SIDES:
                steps[f"{name}/step/{side}"] = functools.partial(self._call, side, "step", case)
        return commands | steps

    def _commands(self, name: str, case: Case, caches: str) -> dict[str, Callable[[], Result]]:
        return {
            f"{name}/{caches}/{side}": functools.partial(self._command, side, case, caches)
            for side in SIDES
            # A peer that compiles nothing has no cache, so its cold command stands for both.
            if side == "ours" or caches == "cold" or self.mode.compile
        }

    def _command(self, side: str, case: Case, caches: str) -> Result:
        """A whole training command. The system's page cache holds the photos for both sides."""
        cache = self._cache(side, case)
        if caches == "cold":
            shutil.rmtree(cache, ignore_errors=True)
        elif cache not in self.warmed:  # This call began after the cold one, so warm them first.
            self._command(side, case, "cold")
        self.warmed.add(cache)
        if side == "peer":
            return self._call("peer", "train", case, images=case.images)
        return self._launch(case, self._overrides(case, case.images))

    def _streaming(self, images: int) -> Result:
        """A small model over photos that are cached at their full size."""
        case = Case("demo", 32, images)
        overrides = {"data.image_size": 80, "augment.crop": 0.92, "train.epochs": 1}
        return self._launch(case, self._overrides(case, images) | overrides) | {"images": images}

    def _launch(self, case: Case, overrides: dict[str, Any]) -> Result:
        workdir = self._new_workdir()
        arguments = "--config", case.config, "--workdir", workdir
        command = launching.command(*arguments, overrides=overrides)
        measured = self._measure("ours", case, command)
        result = json.loads((workdir / "result.json").read_text())
        lines = (workdir / "metrics.jsonl").read_text().splitlines()
        return measured | {
            "epochs": [json.loads(line)["images_per_second"] for line in lines],
            "val_accuracy": result["val"].get("accuracy"),
            "test_accuracy": result["test"].get("accuracy"),
            "peak_device_bytes": result["peak_device_bytes"],
            "seconds": result["seconds"],
        }

    def _call(
        self, side: str, job: str, case: Case, *, images: int = 0, one_core: bool = False
    ) -> Result:
        overrides = self._overrides(case, images or min(case.images, _FEW))
        if side == "peer":
            overrides["train.precision"] = self.mode.peer_precision
        config = values.resolve(files.load_config(case.config), overrides)
        model = config.model
        counterpart = pretrained.timm_weights(model.name) if model.pretrained else None
        named = pretrained.full_name(model.pretrained, model.name) if counterpart else ""
        config = dataclasses.replace(config, model=dataclasses.replace(model, pretrained=named))
        request, answer = self.scratch / "settings.json", self.scratch / "answer.json"
        cores = len(os.sched_getaffinity(0))
        # Where the workers were tuned for the first case only, the others take its number.
        tuned = [
            self.results.get(f"{name}/workers", {}) for name in (self._name(case), *self.mode.cases)
        ]
        settings = {
            "config": dataclasses.asdict(config),
            "normalisation": NORMALISATIONS[(counterpart or model).normalisation],
            "architecture": counterpart and counterpart.architecture,
            "feature_batch_size": (
                hardware.GPU if self.mode.on_gpu_path else hardware.CPU
            ).feature_batch_size,
            "classes": len(list(Path(overrides["data.path"], "train").iterdir())),
            "workdir": str(self._new_workdir()),
            "decoder": self.results.get("pipeline/peer", {}).get("decoder", "torchvision"),
            "workers": next((found["workers"] for found in tuned if "workers" in found), cores),
            "worker_counts": sorted(
                {0, 1, cores} if cores <= 4 else {cores * 3 // 4, cores - 1, cores}
            ),
            "partial": str(answer),
        } | {
            key: getattr(self.mode, key)
            for key in ("device", "compile", "seconds", "matrix_side", "on_gpu_path")
        }
        request.write_text(json.dumps(settings))
        answer.unlink(missing_ok=True)
        python = self.peer_python if side == "peer" else sys.executable
        try:
            measured = self._measure(
                side, case, [python, HERE / f"{side}.py", job, request, answer], one_core
            )
        except (process.Failed, TimeoutError) as error:
            if not answer.exists():
                raise
            measured = {"error": str(error) or "out of time"}  # Keep what it had finished.
        return measured | json.loads(answer.read_text())

    def _measure(self, side: str, case: Case, command: list[Any], one_core: bool = False) -> Result:
        cache = self._cache(side, case)
        cache.mkdir(parents=True, exist_ok=True)
        env = {
            "PLANTJAX_CACHE": str(cache),
            "JAX_PLATFORMS": "cpu" if one_core or self.mode.device == "cpu" else "cuda,cpu",
        }
        if side == "peer":
            env = {"TORCHINDUCTOR_CACHE_DIR": str(cache), "GLIBC_TUNABLES": PEER_MALLOC}
        return process.measure(command, env, self.scratch / "log", self.deadline, one_core=one_core)

    def _overrides(self, case: Case, images: int) -> dict[str, Any]:
        held_out = case.held_out or self.mode.held_out
        is_labelled = files.load_config(case.config).task == "classify"
        folder = self.scratch / f"{'photos' if is_labelled else 'rosettes'}-{images}-{held_out}"
        if not folder.exists():
            sizes = {"train": images, "val": held_out, "test": held_out // 4}
            subsets.make(self.data, folder, sizes) if is_labelled else subsets.rosettes(
                folder, sizes
            )
        overrides = self.mode.overrides | case.overrides
        overrides |= {"data.path": str(folder), "train.batch_size": case.batch_size}
        if case.random_weights:
            path = self.scratch / f"{case.config}.safetensors"
            overrides["model.pretrained"] = str(path)
            if not path.exists():
                path.touch()
                self._call("peer", "random_weights", case)
        return overrides

    def _name(self, case: Case) -> str:
        return next((name for name, known in self.mode.cases.items() if known is case), case.config)

    def _cache(self, side: str, case: Case) -> Path:
        return self.scratch / "cache" / side / self._name(case)

    def _new_workdir(self) -> Path:
        shutil.rmtree(self.scratch / "run", ignore_errors=True)
        return self.scratch / "run"
