"""Lowerings that TOSA and StableHLO share. They are written in a small array language, which each target emits."""
