"""The TOSA target."""
