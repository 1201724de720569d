"""The ensemble of radar scenarios that agree with the paper's three values for Taylor."""
