"""Tools that watch a pipeline or take its failures apart."""
