"""The views, and the middleware that tells their visitors apart."""
