"""What the benchmarks share."""

import os

# Some peers report their use over the network, and read these switches as they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("NNCF_CI", "1")
