#!/usr/bin/env python3
"""Write the benchmarks' samples to files, to try qc's tools on them by hand.

Example:
    benchmarks/samples.py --models build/models --data DIR --only minilm -o build/samples

Each model gets MODEL/calibration/, MODEL/held-out/, and MODEL/flags.txt with the options that
qc's tools need for it. Where those include --state, each file is a stream: its arrays have a
leading axis of steps, and it has none for the state or for constant inputs.
"""

from pathlib import Path

from harness import catalog, options


def main() -> int:
    parser = options.model_parser(__doc__)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="where the samples go")
    add(
        "--calibration-samples",
        type=options.positive,
        metavar="N",
        help="samples or streams to calibrate on (default: each model's own number)",
    )
    arguments = parser.parse_args()
    for path in options.chosen_models(arguments, catalog.CATALOG):
        folder = arguments.output / path.stem
        model = catalog.open_model(path)
        catalog.write_splits(model, arguments.data, folder, arguments.calibration_samples)
        print(folder, flush=True)
    return 0


if __name__ == "__main__":
    options.run_main(main)
