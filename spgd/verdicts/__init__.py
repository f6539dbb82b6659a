"""From a frame of results to verdicts. Nothing here knows of the pipeline or of torch."""
