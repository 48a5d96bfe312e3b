"""Empty, but Django sends its migration signals only to an app that has this module."""
