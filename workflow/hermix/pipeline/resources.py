"""The memory and run time that a job requests from a compute cluster."""

from collections.abc import Callable

# A submitted job runs inside up to two Snakemake processes of about 150 MB each.
SNAKEMAKE_MEMORY_MB = 400


def request_memory(script_memory_mb: int) -> Callable[..., int]:
    """Return a `mem_mb` function: the script's memory, doubled on each retry, plus Snakemake's."""
    return lambda wildcards, attempt: SNAKEMAKE_MEMORY_MB + script_memory_mb * 2 ** (attempt - 1)


def request_runtime(minutes: int | Callable[..., int]) -> Callable[..., int]:
    """Return a `runtime` function that doubles on each retry. `minutes` may take the wildcards."""
    return lambda wildcards, attempt: (
        (minutes(wildcards) if callable(minutes) else minutes) * 2 ** (attempt - 1)
    )
