from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("ledger", "0001_initial"),)
    operations = (
        migrations.AlterField("Account", "id", models.BigAutoField(primary_key=True)),
        migrations.AlterField("Entry", "amount", models.BigIntegerField()),
        migrations.RenameField("Entry", "owner", "account"),
        migrations.RemoveField("Entry", "note"),
        migrations.AlterModelTable("Entry", "ledger_renamed"),
        migrations.AddField(
            "Entry", "payee", models.ForeignKey("ledger.Account", models.CASCADE, null=True, related_name="+")
        ),
        migrations.AddField(
            "Entry",
            "doubled",
            models.GeneratedField(
                expression=models.F("amount") * 2, output_field=models.BigIntegerField(), db_persist=True
            ),
        ),
        migrations.AlterModelTable("Entry", None),
    )
