"""A Wagtail site with no cache, with django-cachalot, with wagtail-cache and with pgfresh."""
