"""The array language, in which lowerings are written and which each target emits."""
