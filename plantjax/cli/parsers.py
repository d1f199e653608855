"""The arguments of each command. Nothing here imports JAX, so that --help is fast."""

import argparse
import functools
import re
from collections.abc import Callable
from pathlib import Path

from plantjax.core.errors import UserError, suggestion

_OVERRIDE_PREFIX = "--config."
_Parser = functools.partial(argparse.ArgumentParser, allow_abbrev=False)


def parse(argv: list[str]) -> argparse.Namespace:
    """The result also holds the `command` and the config `overrides`. `argv` is modified."""
    parsers = {
        "train": _train_parser(),
        "evaluate": _evaluate_parser(),
        "predict": _predict_parser(),
        "explain": _photos_parser("explain", "Draw a Grad-CAM heat map over each photo.", "DIR"),
        "export": _export_parser(),
        "app": _app_parser(),
        "compare": _compare_parser(),
        "audit": _audit_parser(),
        "cache": _cache_parser(),
    }
    command = argv.pop(0) if argv and not argv[0].startswith("-") else "train"
    if command not in parsers:
        raise UserError(f"There is no command {command}. {suggestion(command, parsers)}")
    parser = parsers[command]
    if command != "cache":
        parser.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    overrides = _take_overrides(argv) if command in ("train", "audit") else {}
    return parser.parse_intermixed_args(
        argv, argparse.Namespace(command=command, overrides=overrides)
    )


def _take_overrides(argv: list[str]) -> dict[str, str]:
    """Removes the config overrides from `argv`, and returns them by key.

    The forms are --config.KEY=VALUE, --config.KEY VALUE, and --config.KEY alone for true.
    """
    overrides = {}
    i = 0
    while i < len(argv):
        if not argv[i].startswith(_OVERRIDE_PREFIX):
            i += 1
            continue
        name, equals, value = argv.pop(i).removeprefix(_OVERRIDE_PREFIX).partition("=")
        if not equals:
            value = argv.pop(i) if i < len(argv) and not argv[i].startswith("--") else "true"
        overrides[name] = value
    return overrides


def _train_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "plantjax",
        usage="plantjax --config CONFIG [--config.KEY=VALUE ...] [--workdir RUN]\n"
        "       plantjax --config CONFIG --sweep KEY=A,B [--seeds N] [--folds K] ...\n"
        "       plantjax {evaluate,predict,explain,export,app,compare} RUN ...\n"
        "       plantjax audit --config CONFIG [--config.KEY=VALUE ...] --out DIR\n"
        "       plantjax cache [--clear]",
        description="Train a plant-image model. The same command again resumes the run.",
        epilog="Override any key, as in --config.data.path=DIR or --config.train.epochs=5; "
        "docs/config.md lists them. Each other command has its own --help.",
    )
    parser.add_argument("--config", required=True, help="a config file, or a shipped name: demo")
    parser.add_argument("--workdir", metavar="RUN", help="the run folder; by default under runs/")
    sweep = parser.add_argument_group("sweeps")
    sweep.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="values to try, or the name of a list in the config file; repeat it for a grid",
    )
    sweep.add_argument(
        "--seeds", type=_int_at_least(1), default=0, metavar="N", help="runs per setting"
    )
    sweep.add_argument(
        "--folds", type=_int_at_least(2), default=0, metavar="K", help="cross-validate"
    )
    sweep.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="KEY=A",
        help="the baseline's values or name; by default the config unchanged",
    )
    sweep.add_argument(
        "--shard", type=_parse_shard, metavar="I/N", help="run every Nth trial, starting at trial I"
    )
    _add_metric(sweep)
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument(
        "--distributed", action="store_true", help="take the cluster's layout from Slurm or MPI"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    hosts.add_argument("--processes", type=int, metavar="N", help="the number of processes")
    hosts.add_argument("--process-id", type=int, metavar="I", help="this process's index, from 0")
    return parser


def _int_at_least(minimum: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"use a whole number, {minimum} or more, not {text}")
        return int(text)

    return number


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"use I/N, with I from 0 to N-1 or 1 to N, not {text}")
    return int(match[1]), int(match[2])


def _add_metric(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--metric", default="", help="ranks the settings; by default the task's")


def _compare_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "plantjax compare",
        description="Say whether runs differ from the first by more than noise. Runs that differ "
        "only in seed or fold are repeats of one setting.",
    )
    parser.add_argument("runs", nargs="+", metavar="RUN", help="finished runs, or a sweep's folder")
    parser.add_argument(
        "--shared", action="store_true", help="score only the photos that all runs have"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="write the summary files here")
    _add_metric(parser)
    return parser


def _audit_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "plantjax audit",
        usage="plantjax audit [--config CONFIG] --config.data.path=DIR --out DIR",
        description="Look for duplicates, leaks, unreadable files and background bias.",
    )
    parser.add_argument("--config", help="the config whose data and split to audit")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    return parser


def _cache_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "plantjax cache",
        description="Show the cache's size. PLANTJAX_CACHE moves it; PLANTJAX_CACHE_GB limits it.",
    )
    parser.add_argument("--clear", action="store_true", help="remove all but the downloads")
    return parser


def _run_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = _Parser(f"plantjax {command}", description=description)
    parser.add_argument("run", metavar="RUN", help="a finished run folder")
    parser.add_argument("--config", help="the config file that defines a custom model")
    return parser


def _add_split(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", choices=("val", "test"), help="use this split of the run's data")


def _export_parser() -> argparse.ArgumentParser:
    parser = _run_parser("export", "Write a run as one ONNX file, checked against the JAX model.")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    parser.add_argument(
        "--int8", action="store_true", help="quantise, calibrating on training photos"
    )
    parser.add_argument("--data", metavar="DIR", help="for --int8, a copy of the run's data")
    parser.add_argument("--one-view", action="store_true", help="do not average flipped views")
    return parser


def _app_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "plantjax app", description="Serve a web page that predicts on uploaded photos."
    )
    parser.add_argument("runs", nargs="+", metavar="RUN", help="finished runs, or a folder of them")
    parser.add_argument(
        "--config", action="append", default=[], help="a config file that defines your own model"
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="by default only this machine can connect"
    )
    parser.add_argument("--port", type=_int_at_least(1), default=8501)
    return parser


def _evaluate_parser() -> argparse.ArgumentParser:
    parser = _run_parser("evaluate", "Score a run on its test split, or on other labelled photos.")
    _add_split(parser)
    parser.add_argument(
        "--skip-unreadable", action="store_true", help="score --data without its damaged files"
    )
    parser.add_argument(
        "--data", metavar="DIR", help="labelled photos; with --split, a copy of the run's data"
    )
    parser.add_argument("--out", type=Path, metavar="FILE.json", help="write the metrics here")
    return parser


def _photos_parser(command: str, description: str, out_metavar: str) -> argparse.ArgumentParser:
    parser = _run_parser(command, description)
    _add_split(parser)
    parser.add_argument(
        "photos",
        nargs="*",
        type=Path,
        metavar="IMAGE_OR_FOLDER",
        help="photos, folders, or one table of photos",
    )
    parser.add_argument("--data", metavar="DIR", help="with --split, a copy of the run's data")
    parser.add_argument("--out", type=Path, required=True, metavar=out_metavar)
    return parser


def _predict_parser() -> argparse.ArgumentParser:
    parser = _photos_parser("predict", "Write a row of predictions for each photo.", "FILE.csv")
    parser.add_argument(
        "--submission",
        action="store_true",
        help="write PlantVillage's submission file, or a folder of CVPPP's",
    )
    parser.add_argument("--masks", type=Path, metavar="DIR", help="write each photo's mask here")
    parser.add_argument(
        "--tile", type=int, default=0, metavar="PIXELS", help="segment in tiles of this size"
    )
    table = parser.add_argument_group("growth curves, from a table of photos")
    table.add_argument("--plant-column", metavar="NAME", help="by default plant or pot")
    table.add_argument("--time-column", metavar="NAME", help="by default time, day or date")
    return parser
