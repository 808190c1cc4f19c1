"""One reader from any file to upright RGB, and the transforms that follow it."""
