"""Data set cards, readers, downloads, splits and the search for copies."""
