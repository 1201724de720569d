"""The paper's radar benchmark (§10), as an implementation of the `tracking` protocols."""
