"""The command-line options and the exit behaviour that both benchmarks have."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from harness.errors import BenchmarkError

BUILD_FOLDER = Path(__file__).resolve().parents[2] / "build"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive integer")
    return int(text)


def names(text: str) -> list[str]:
    return list(dict.fromkeys(name for name in text.split(",") if name))


def common_parser(description: str | None) -> argparse.ArgumentParser:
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
        help="holds photos/calibration/, photos/evaluation/ and photos/labels.csv",
    )
    add("--only", type=names, metavar="MODEL,...", help="the models to run (default: all)")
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


def run_main(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
