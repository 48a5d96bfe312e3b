"""Models that are looked up in many ways."""
