"""Whole slides: tiles at the scale of training, classified into a tissue map."""
