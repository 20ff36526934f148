"""Runs IR at any stage. It shares no rule or decomposition with the passes that it checks."""
