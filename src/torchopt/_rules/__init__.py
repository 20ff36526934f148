"""Shape and dtype rules, one module for each op family."""
