"""What is kept on the disk: trained cells, result files, checkpoints, and what made them."""
