"""For `torchrun -m gcpl_med_cli`."""

from gcpl_med_cli.main import main

main()
