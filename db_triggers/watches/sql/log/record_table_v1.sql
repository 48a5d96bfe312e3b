-- The trigger function of a watch with no scope.
DECLARE
    ignored integer;
BEGIN
    ignored := pgfresh_log.append_v1(TG_RELID, '{*}');
    RETURN NULL;
END
