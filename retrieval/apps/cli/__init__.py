"""Search's commands. `pgfresh.cli` lists them, and imports a module when one of its commands is run."""
