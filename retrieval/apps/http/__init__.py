"""The search service over HTTP. Importing the package alone needs no extra."""
