from django.db.backends.postgresql import base


class DatabaseWrapper(base.DatabaseWrapper):
    schema_name = "public"
    _in_effect = None

    def create_cursor(self, name=None):
        if self._in_effect != (self.connection, self.schema_name):
            self._in_effect = self.connection, self.schema_name
            with self.connection.cursor() as cursor:
                cursor.execute(f"SET search_path = {self.schema_name}")
        return super().create_cursor(name)
