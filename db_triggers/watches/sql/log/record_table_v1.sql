-- The trigger function of a watch with no scope.
DECLARE
    ignored boolean;
BEGIN
    ignored := pgfresh_log.append_v1(TG_RELID, '{*}');
    RETURN NULL;
END
