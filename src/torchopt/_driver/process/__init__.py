"""Work in a child process, which may crash or hang without harming its parent."""
