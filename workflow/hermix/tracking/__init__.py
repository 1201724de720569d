"""Closed-loop simulation of sensor management, for any truth model, sensor, tracker and policy.

A *trial* is one run of the closed loop. A *track* is one target in one trial. Shapes are written
with n state coordinates, m measurement coordinates, a action coordinates and K components.
"""

from hermix.tracking.gaussian_sum import GaussianSumTracker
from hermix.tracking.imm import InteractingMultipleModel
from hermix.tracking.metrics import Metric
from hermix.tracking.objectives import EntropyChange, PosteriorEntropy
from hermix.tracking.problem import Problem
from hermix.tracking.protocols import Policy, SensorModel, Tracker, TruthModel
from hermix.tracking.simulation import simulate_trials
from hermix.tracking.step import Step
from hermix.tracking.trials import draw_trials
