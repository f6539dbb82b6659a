"""Training the cells that the store lacks, on this machine's cores and GPUs or on Slurm."""
