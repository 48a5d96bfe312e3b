from django.db import models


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


class Legacy(models.Model):
    class Meta:
        managed = False
        db_table = "legacy"
