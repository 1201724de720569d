"""Figures, tables and HTML pages. Every value is read from a netCDF result."""
