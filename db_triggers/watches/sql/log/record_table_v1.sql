-- The trigger function of a watch with no scope. A third argument has it skip an UPDATE that changed nothing.
DECLARE
    ignored integer;
BEGIN
    IF TG_NARGS < 3 OR record_image_ne(OLD, NEW) THEN
        ignored := pgfresh_log.append_v1(TG_RELID, '{*}'::text[]);
    END IF;
    RETURN NULL;
END
