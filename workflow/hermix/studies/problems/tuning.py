"""Tuning: every variant of each policy runs on trials that the comparison does not use."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby

import numpy as np
import xarray as xr

from hermix.problems.experiment import PolicyEntry, list_variants
from hermix.studies.datasets import concatenate_datasets, create_variable
from hermix.studies.problems.results import TUNING_STUDY
from hermix.studies.runner import NamedPolicy

type Simulator = Callable[[Sequence[NamedPolicy], int, Sequence[int], str], xr.Dataset]
"""From policies, a seed, trial indices and a study name to a batch of trials."""


def check_tuning_budget(policies: Mapping[str, PolicyEntry], max_variant_count: int) -> None:
    """Raise ValueError if a policy has no variant, or more than `max_variant_count`."""
    for name, entry in policies.items():
        if not 1 <= (count := len(list_variants(entry))) <= max_variant_count:
            raise ValueError(
                f"the policy {name!r} must have 1 to {max_variant_count} variants, which is "
                f"problems.tuning_variants; its grid has {count}"
            )


def tune_policies(
    simulate: Simulator, policies: Mapping[str, PolicyEntry], seed: int, trials: Sequence[int]
) -> xr.Dataset:
    """Return `score`, the main metric over (trial, variant), for the tuning `trials`."""
    variants = [
        (name, label, variant)
        for name, entry in policies.items()
        for label, variant in list_variants(entry).items()
    ]
    names, labels, functions = zip(*variants, strict=True)
    named_variants = list(zip(names, functions, strict=True))
    result = simulate(named_variants, seed, trials, TUNING_STUDY)
    main = result.isel(metric=0)
    score = create_variable(
        "trial variant", main.metric_value, main.metric_label.item(), main.metric_units.item()
    )
    variables = {
        "score": score,
        "variant_policy": create_variable("variant", names, "policy that is tuned"),
        "variant_arguments": create_variable("variant", labels, "arguments of the policy"),
    }
    return xr.Dataset(variables, {"trial": result.trial}, {"better": main.better.item()})


def rank_variants(batches: Iterable[xr.Dataset]) -> xr.Dataset:
    """Return each variant's mean score over `batches`, its rank, and whether it is chosen."""
    groups = groupby(batches, lambda batch: batch.variant_policy.values[0])
    tuning = concatenate_datasets(
        [concatenate_datasets(list(parts), "trial") for _, parts in groups], "variant"
    )
    scores, names = tuning.score.mean("trial", keep_attrs=True), tuning.variant_policy.values
    order = np.argsort(-scores.values if tuning.better == "higher" else scores.values, stable=True)
    best_indices = order[np.unique(names[order], return_index=True)[1]]
    is_chosen = np.isin(np.arange(len(names)), best_indices)
    return tuning.drop_dims("trial").assign(
        variant_score=scores,
        variant_rank=create_variable("variant", order.argsort() + 1, "rank of the score"),
        variant_chosen=create_variable("variant", is_chosen, "whether the variant is used"),
    )


def select_best_variants(
    policies: Mapping[str, PolicyEntry], ranking: xr.Dataset
) -> list[NamedPolicy]:
    """Return the name and the best variant of each policy, by the result of `rank_variants`."""
    best = ranking.isel(variant=ranking.variant_chosen)
    labels = dict(zip(best.variant_policy.values, best.variant_arguments.values, strict=True))
    return [(name, list_variants(entry)[labels[name]]) for name, entry in policies.items()]
