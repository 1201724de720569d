"""Sensor management for Stone Soup by expected information gain. It needs the `stonesoup` extra."""

from hermix.integrations.stonesoup.manager import HermiteSensorManager
from hermix.integrations.stonesoup.reward import InformationGainReward
from hermix.integrations.stonesoup.states import convert_state

__all__ = ["HermiteSensorManager", "InformationGainReward", "convert_state"]
