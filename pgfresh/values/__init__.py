"""Keys, copies and sizes of Python values."""
