import threading

from django.db import models

current = threading.local()


class Maker(models.Model):
    name = models.TextField()


class Tag(models.Model):
    slug = models.SlugField(primary_key=True)


class Product(models.Model):
    maker = models.ForeignKey(Maker, models.CASCADE, related_name="products")
    price = models.IntegerField()
    details = models.JSONField(default=dict)
    added = models.DateTimeField(auto_now_add=True)
    tags = models.ManyToManyField(Tag)


class OwnProducts(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(maker_id=getattr(current, "maker", None))


class OwnProduct(Product):
    objects = OwnProducts()

    class Meta:
        proxy = True


class Legacy(models.Model):
    class Meta:
        managed = False
        db_table = "legacy"
