"""Compare estimators of mutual information on samples of distributions where it is known.

Run `PYTHONPATH=workflow python -m benchmarks.sample_information`. It prints a Markdown table.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Iterator

import numpy as np
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

from benchmarks.known_information import DISTRIBUTIONS, Samples
from hermix._typing import Array
from hermix.integrations.sklearn import estimate_mutual_information

ROW_COUNT = 500

# GMM-MI needs an older scikit-learn, so it runs under another interpreter, at its defaults.
_GMM_MI_PROGRAM = """
import contextlib, json, os, sys, time
os.environ["TQDM_DISABLE"] = "1"
import numpy as np
from gmm_mi.mi import EstimateMI

for line in sys.stdin:
    x, y = map(np.array, json.loads(line))
    start, estimator = time.process_time(), EstimateMI()
    value = float("nan")  # Its fit can fail on skewed data.
    with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(ValueError):
        fit = estimator.fit_estimate_categorical if y.dtype.kind == "i" else estimator.fit_estimate
        value, _ = fit(x, y)
    print(json.dumps([float(value), time.process_time() - start]), flush=True)
"""


def _run_hermix(cases: list[Samples]) -> Iterator[tuple[float, float, bool]]:
    for seed, (x, y, information) in enumerate(cases):
        start = time.process_time()
        estimate = estimate_mutual_information(x, y, rng=seed)
        seconds = time.process_time() - start
        yield estimate.value - information, seconds, estimate.low <= information <= estimate.high


def _run_neighbours(cases: list[Samples]) -> Iterator[float]:
    for x, y, information in cases:
        function = mutual_info_classif if y.dtype.kind == "i" else mutual_info_regression
        yield function(x[:, None], y, random_state=0)[0] - information


def _run_gmm_mi(cases: list[Samples], process: subprocess.Popen[str]) -> Iterator[list[float]]:
    assert process.stdout
    for x, y, information in cases:
        print(json.dumps([x.tolist(), y.tolist()]), file=process.stdin, flush=True)
        value, seconds = json.loads(process.stdout.readline())
        yield [value - information, seconds]


def _format_rms(errors: Array) -> str:
    return "fails" if np.isnan(errors).any() else f"{np.sqrt(np.mean(np.square(errors))):.3f}"


def print_table(count: int, gmm_mi: subprocess.Popen[str] | None) -> None:
    """Print the RMS errors over `count` data sets of each distribution."""
    names = ["Distribution", "Information", "hermix", "Neighbours", "Covered", "hermix, s"]
    names += ["GMM-MI", "GMM-MI, s"] if gmm_mi else []
    print("|", " | ".join(names), "|\n|---|" + "--:|" * (len(names) - 1))
    estimate_mutual_information(*np.random.default_rng(0).random((2, 50)))  # Loads the kernels.
    for index, (name, draw) in enumerate(DISTRIBUTIONS.items()):
        cases = [draw(np.random.default_rng([index, seed]), ROW_COUNT) for seed in range(count)]
        errors, seconds, is_covered = np.transpose(list(_run_hermix(cases)))
        is_pair = cases[0][0].ndim == 1  # The peers take one column on each side.
        cells = [name, f"{abs(cases[0][2]):.3f}", _format_rms(errors)]
        cells += [_format_rms(np.array(list(_run_neighbours(cases)))) if is_pair else ""]
        cells += [f"{is_covered.sum():.0f} of {count}", f"{seconds.mean():.2f}"]
        if gmm_mi and is_pair:
            errors, seconds = np.transpose(list(_run_gmm_mi(cases, gmm_mi)))
            cells += [_format_rms(errors), f"{seconds.mean():.1f}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20, help="data sets of each distribution")
    parser.add_argument("--gmm-mi", metavar="PYTHON", help="an interpreter that has GMM-MI")
    arguments = parser.parse_args()
    if arguments.gmm_mi:
        command = [arguments.gmm_mi, "-W", "ignore", "-c", _GMM_MI_PROGRAM]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as peer:
            print_table(arguments.count, peer)
    else:
        print_table(arguments.count, None)
