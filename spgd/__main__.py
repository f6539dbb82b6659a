"""`python -m spgd`, for a machine on which the package is not installed."""

from spgd.cli import main

if __name__ == "__main__":
    main()
