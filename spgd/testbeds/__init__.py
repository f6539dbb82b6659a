"""One module for each testbed, named like its block in params.yaml and defining `Settings`."""
