"""The library's Django models. Importing this configures Django, for the database in DATABASE_URL."""

import os

import django
from django.conf import settings
from django.db import models
from psycopg.conninfo import conninfo_to_dict

options = conninfo_to_dict(os.environ["DATABASE_URL"])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["tests.support.library"])
django.setup()


class Author(models.Model):
    name = models.TextField()

    class Meta:
        db_table = "authors"


class Tag(models.Model):
    name = models.TextField()

    class Meta:
        db_table = "tags"


class Book(models.Model):
    author = models.ForeignKey(Author, models.CASCADE, related_name="books")
    title = models.TextField()
    price = models.DecimalField(max_digits=10, decimal_places=2)
    added = models.DateTimeField()
    tags = models.ManyToManyField(Tag, db_table="book_tags")

    class Meta:
        db_table = "books"
        ordering = ("id",)
