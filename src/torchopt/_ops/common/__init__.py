"""What the decompositions share."""
