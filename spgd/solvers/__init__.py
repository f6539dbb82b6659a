"""Classical solvers for the convex testbed, in double precision and NumPy."""
