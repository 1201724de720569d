"""Figures. They only draw: every number comes from a result."""
