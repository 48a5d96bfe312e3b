"""Generations, the lease and rounds: what the listener knows. Nothing here does I/O."""
