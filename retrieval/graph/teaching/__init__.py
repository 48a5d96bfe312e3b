"""Where triples and examples come from: files, confirmed answers and generated questions."""
