"""The jobs that the command line, the bundles and MONAI Label all call."""
