"""What every other package builds on: facts, the graph, diagnostics, the builder, patterns and passes."""
