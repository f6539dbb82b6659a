"""What testbeds are made of."""
