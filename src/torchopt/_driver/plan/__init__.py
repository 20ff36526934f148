"""From pipeline text to a checked list of passes."""
