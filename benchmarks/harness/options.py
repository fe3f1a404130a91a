"""The command-line options and the exit behaviour that the benchmarks share."""

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

from harness.catalog import find_models
from harness.errors import BenchmarkError

BUILD_FOLDER = Path(__file__).resolve().parents[2] / "build"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive integer")
    return int(text)


def names(text: str) -> list[str]:
    return list(dict.fromkeys(name for name in text.split(",") if name))


def model_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--models", type=Path, required=True, metavar="DIR", help="made by scripts/fetch-models")
    add(
        "--data",
        type=Path,
        required=True,
        metavar="DIR",
        help="holds photos/, text/, speech/ and models/",
    )
    add("--only", type=names, metavar="MODEL,...", help="the models to run (default: all)")
    return parser


def chosen_models(arguments: argparse.Namespace, known: Iterable[str]) -> list[Path]:
    return find_models(arguments.models, arguments.data, known, arguments.only)


def common_parser(description: str | None) -> argparse.ArgumentParser:
    parser = model_parser(description)
    add = parser.add_argument
    add(
        "--bin",
        type=Path,
        default=BUILD_FOLDER / "bin",
        metavar="DIR",
        help="where qc's tools are (default: build/bin)",
    )
    add(
        "--work",
        type=Path,
        default=BUILD_FOLDER / "benchmark-work",
        metavar="DIR",
        help="where built models are kept between runs (default: build/benchmark-work)",
    )
    add(
        "--reuse-quantized",
        action="store_true",
        help="keep the file that qc-quantize made last time, and only compile it again",
    )
    add("--json", action="store_true", help="print the results as JSON")
    return parser


def add_counts(parser: argparse.ArgumentParser, *counts: tuple[str, int | None, str]) -> None:
    """Add options that take a positive number, each given as its name, default and meaning."""
    for option, default, meaning in counts:
        text = f"{meaning} (default: {default or 'all'})"
        parser.add_argument(option, type=positive, default=default, metavar="N", help=text)


def add_timing(parser: argparse.ArgumentParser, rounds: int = 20) -> None:
    parser.add_argument(
        "--threads",
        type=lambda text: [positive(count) for count in text.split(",")],
        default=[1, 2],
        metavar="N,...",
        help="thread counts (default: 1,2)",
    )
    add_counts(parser, ("--rounds", rounds, "turns that each engine gets"))


def run_main(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}; run: pip install -r benchmarks/requirements.txt")
    except KeyboardInterrupt:
        sys.exit("interrupted")
