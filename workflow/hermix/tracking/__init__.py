"""Closed-loop simulation of sensor management, for any truth model, sensor, tracker and policy.

A *trial* is one run of the closed loop. A *track* is one target in one trial. Shapes are written
with n state coordinates, m measurement coordinates, a action coordinates and K components.
"""

lazy from hermix.tracking.gaussian_sum import GaussianSumTracker
lazy from hermix.tracking.imm import InteractingMultipleModel
lazy from hermix.tracking.losses import ExpectedLoss
lazy from hermix.tracking.metrics import Metric
lazy from hermix.tracking.objectives import EntropyChange, PosteriorEntropy
lazy from hermix.tracking.problem import Problem
lazy from hermix.tracking.protocols import Policy, SensorModel, Tracker, TruthModel
lazy from hermix.tracking.simulation import simulate_trials
lazy from hermix.tracking.step import Step
lazy from hermix.tracking.trials import draw_trials
