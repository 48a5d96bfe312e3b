"""A stock Wagtail site with no cache, with django-cachalot and with pgfresh."""
