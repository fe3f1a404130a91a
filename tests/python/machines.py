"""Builds a program on a compiled model for another machine, and runs it under qemu."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from helpers import load_results, report, succeed
from layers import Layers

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Linux:
    """`target` is qc's, which differs from the compiler's `triple` for Android."""

    triple: str
    qemu: str
    target: str = ""

    def compiler(self):
        flags = ["-mfpu=vfpv3-d16"] if self.qemu == "arm" else []
        return ["clang-19", f"--target={self.triple}", "-fuse-ld=lld", *flags]

    def command(self, program, cpu, threads):
        root = [] if self.qemu == "x86_64" else ["-L", f"/usr/{self.triple}"]
        emulator = [] if cpu == "native" else [f"qemu-{self.qemu}", "-cpu", cpu, *root]
        return [*emulator, program, str(threads)]


@dataclass(frozen=True)
class CortexM:
    target: str
    cpu: str

    def compiler(self):
        return [
            *["arm-none-eabi-gcc", f"-mcpu={self.cpu}", "--specs=rdimon.specs"],
            f"-mfloat-abi={'hard' if self.target.endswith('hf') else 'soft'}",
            *["-Wl,--section-start=.vectors=0,--fatal-warnings", HERE / "start_cortex_m.c"],
        ]

    def command(self, program, board, threads):
        assert threads == 1
        plain = ["-display", "none", "-monitor", "none", "-serial", "none", "-semihosting"]
        return ["qemu-system-arm", "-machine", board, *plain, "-kernel", program]


X86 = Linux("x86_64-linux-gnu", "x86_64")
AARCH64 = Linux("aarch64-linux-gnu", "aarch64")
ARM = Linux("arm-linux-gnueabihf", "arm")


class Model:
    """A model with its samples, and the interpreter's results for them."""

    def __init__(self, path, samples, folder, *options):
        self.path, self.folder, self.options = path, folder, options
        data, results = folder / "samples", folder / "results"
        data.mkdir()
        for position, sample in enumerate(samples):
            np.savez(data / f"{position}.npz", **sample)
        succeed("qc-run", path, *options, "--data", data, "-o", results, "--backend", "interpreter")
        self.expected = [y for ys in load_results(results).values() for y in ys.values()]
        (folder / "inputs").write_bytes(b"".join(x.tobytes() for s in samples for x in s.values()))

    @classmethod
    def of(cls, add_layers, folder):
        layers = Layers()
        add_layers(layers)
        return cls(layers.save(folder), layers.samples, folder)

    def compile(self, machine, *options, library="libnet.a", flags=()):
        """Returns the variants."""
        self.machine = machine
        target = ["--target", machine.target or machine.triple]
        done = report("qc-compile", self.path, *self.options, *target, *options, "-o", self.folder)
        subprocess.run(
            [
                *machine.compiler(),
                *["-std=gnu99", "-Wall", "-Wextra", "-Werror", "-I", self.folder, *flags],
                *[HERE / "run_anywhere.c", self.folder / library, "-lm"],
                *["-o", self.folder / "program"],
            ],
            check=True,
        )
        return done["variants"]

    def instructions(self):
        listing = subprocess.check_output(
            ["llvm-objdump-19", "-d", "--no-show-raw-insn", self.folder / "libnet.a"], text=True
        )
        return set(re.findall(r":\s+\t(\w+)", listing))

    def needed_symbols(self, library):
        def symbols(kind):
            command = ["llvm-nm-19", "-j", kind, self.folder / library]
            return set(subprocess.check_output(command, text=True).split())

        return symbols("--undefined-only") - symbols("--defined-only")

    def run(self, cpu, threads=1):
        command = self.machine.command(self.folder / "program", cpu, threads)
        return subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=120, check=False
        )

    def outputs(self, cpu, threads=1):
        """The variant that ran, and what it gave."""
        (self.folder / "outputs").unlink(missing_ok=True)
        done = self.run(cpu, threads)
        assert done.returncode == 0, done.stderr
        written = np.fromfile(self.folder / "outputs", np.float32)
        parts = np.split(written, np.cumsum([y.size for y in self.expected])[:-1])
        shaped = [part.reshape(y.shape) for part, y in zip(parts, self.expected, strict=True)]
        return done.stdout.strip(), shaped

    def check(self, cpu, threads=1):
        """Returns the variant that ran."""
        variant, outputs = self.outputs(cpu, threads)
        for actual, expected in zip(outputs, self.expected, strict=True):
            np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))
        return variant
