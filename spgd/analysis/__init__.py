"""From result files to metrics. Nothing here trains."""
