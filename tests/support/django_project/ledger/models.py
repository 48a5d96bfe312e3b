from django.db import models


class Account(models.Model):
    id = models.BigAutoField(primary_key=True)


class Entry(models.Model):
    account = models.ForeignKey(Account, models.CASCADE)
    amount = models.BigIntegerField()
    payee = models.ForeignKey(Account, models.CASCADE, null=True, related_name="+")
    doubled = models.GeneratedField(
        expression=models.F("amount") * 2, output_field=models.BigIntegerField(), db_persist=True
    )
