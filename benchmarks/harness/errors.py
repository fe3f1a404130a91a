"""The benchmarks' own error, and how any error is told in one line."""


class BenchmarkError(Exception):
    """A failure whose message is fit to show as it is."""


def one_line(error: Exception) -> str:
    first = str(error).strip().partition("\n")[0]
    return first if isinstance(error, BenchmarkError) else f"{type(error).__name__}: {first}"
