"""Simpler methods, given the same splits and views, for reports to compare against."""
