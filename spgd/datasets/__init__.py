"""Where data comes from, and how it is split and encoded."""
