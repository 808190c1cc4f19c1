"""Metrics, plots and pages."""
