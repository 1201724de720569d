"""The paper's three values for Taylor, which every fit of the scenario is measured against."""

TAYLOR_TARGETS = {"surrogate_rmse": 2.7190, "spearman": 0.6554, "detection_rate": 0.8850}
# A misfit is the distance from a target in these units.
MISFIT_UNITS = {"surrogate_rmse": 0.3, "spearman": 0.05, "detection_rate": 0.02}
