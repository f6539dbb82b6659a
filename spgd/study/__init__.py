"""From params.yaml to the small files that the other stages depend on."""
