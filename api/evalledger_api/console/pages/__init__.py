"""One module for each part of the console. Each asks through its `Viewer`, and nothing else."""
