"""`spgd check`: whether this machine trains rightly, and how fast. It runs on a bare node."""
