-- Rendered by db_triggers.ddl.trigger_sql from retrieval.graph.schema.WATCHES, and frozen.

CREATE OR REPLACE TRIGGER pgfresh_insert AFTER INSERT ON "kb_triple"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('', '{}');

CREATE OR REPLACE TRIGGER pgfresh_update AFTER UPDATE ON "kb_triple"
FOR EACH ROW WHEN (pg_catalog.record_image_ne(OLD.*, NEW.*))
EXECUTE FUNCTION pgfresh_notify_v1('', '{}');

CREATE OR REPLACE TRIGGER pgfresh_delete AFTER DELETE ON "kb_triple"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('', '{}');

CREATE OR REPLACE TRIGGER pgfresh_truncate AFTER TRUNCATE ON "kb_triple"
FOR EACH STATEMENT
EXECUTE FUNCTION pgfresh_notify_v1('', '{}');

ALTER TABLE "kb_triple"
ENABLE ALWAYS TRIGGER pgfresh_insert,
ENABLE ALWAYS TRIGGER pgfresh_update,
ENABLE ALWAYS TRIGGER pgfresh_delete,
ENABLE ALWAYS TRIGGER pgfresh_truncate;

CREATE OR REPLACE TRIGGER pgfresh_insert AFTER INSERT ON "kb_plan"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

CREATE OR REPLACE TRIGGER pgfresh_update AFTER UPDATE ON "kb_plan"
FOR EACH ROW WHEN (pg_catalog.record_image_ne(ROW(OLD."origin", OLD."plan", OLD."retired", OLD."template", OLD."witness"), ROW(NEW."origin", NEW."plan", NEW."retired", NEW."template", NEW."witness")))
EXECUTE FUNCTION pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

CREATE OR REPLACE TRIGGER pgfresh_delete AFTER DELETE ON "kb_plan"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

CREATE OR REPLACE TRIGGER pgfresh_truncate AFTER TRUNCATE ON "kb_plan"
FOR EACH STATEMENT
EXECUTE FUNCTION pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

ALTER TABLE "kb_plan"
ENABLE ALWAYS TRIGGER pgfresh_insert,
ENABLE ALWAYS TRIGGER pgfresh_update,
ENABLE ALWAYS TRIGGER pgfresh_delete,
ENABLE ALWAYS TRIGGER pgfresh_truncate;
