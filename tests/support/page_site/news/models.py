from django.db import models


class Story(models.Model):
    headline = models.TextField()
    is_draft = models.BooleanField(default=False)


class Banner(models.Model):
    text = models.TextField()
