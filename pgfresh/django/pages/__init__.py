"""Django's side of `pgfresh.pages`."""
