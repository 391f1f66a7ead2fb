"""The commands of the command line, one to a module. `vistx/cli.py` declares their flags."""
