from django.db import migrations, models


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel("Account", [("id", models.AutoField(primary_key=True))]),
        migrations.CreateModel(
            "Entry",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("owner", models.ForeignKey("ledger.Account", models.CASCADE)),
                ("amount", models.IntegerField()),
                ("note", models.TextField(null=True)),
            ],
        ),
    )
