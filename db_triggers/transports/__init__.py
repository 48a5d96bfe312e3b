"""The ways in which a change travels from a trigger to the listener."""
