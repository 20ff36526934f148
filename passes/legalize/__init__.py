"""The entries to the legalizer, which takes backend form to a target."""
