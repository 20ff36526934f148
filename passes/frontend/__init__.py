"""The entries to the evaluator, and what follows it on the way to backend form."""
