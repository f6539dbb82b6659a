"""`spgd launch`: training the stale stages side by side, here or on Slurm."""
