from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import models


def link():
    return models.ForeignKey(
        "shop.Maker", models.DO_NOTHING, null=True, related_name="+", db_constraint=False
    )


class Note(models.Model):
    kind = models.ForeignKey(ContentType, models.CASCADE, db_constraint=False)
    about = models.BigIntegerField()
    target = GenericForeignKey("kind", "about")


class Device(models.Model):
    maker, seller, buyer, owner, lender, shipper, insurer, mender = (link() for _ in range(8))
    slug = models.SlugField(unique=True)
    serial = models.UUIDField(null=True)
    shelf = models.IntegerField(null=True)
    sold = models.DateField(unique=True, null=True)
    status = models.TextField(default="new", db_column="state")
    notes = GenericRelation(Note, "about", "kind")

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["serial"], name="one_serial"),
            models.UniqueConstraint(fields=["shelf", "status"], name="one_on_a_shelf"),
        )


class Router(Device):
    ports = models.IntegerField()
