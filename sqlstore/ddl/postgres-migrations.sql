DO $$ BEGIN
    SET LOCAL lock_timeout = '250ms';
    ALTER TABLE offsetstore_positions
        ADD COLUMN IF NOT EXISTS epoch_number integer NOT NULL DEFAULT 0,
        ADD COLUMN IF NOT EXISTS epoch_offset bigint NOT NULL DEFAULT 0,
        ADD COLUMN IF NOT EXISTS epoch_writes bigint NOT NULL DEFAULT 0;
    CREATE OR REPLACE FUNCTION offsetstore_forget_epoch() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.epoch_number := 0; NEW.epoch_offset := 0; RETURN NEW; END';
    CREATE TRIGGER offsetstore_forget_epoch BEFORE UPDATE OF next_offset, topic_id ON offsetstore_positions
        FOR EACH ROW WHEN (OLD.epoch_offset <> 0 AND NEW.epoch_writes = OLD.epoch_writes)
        EXECUTE PROCEDURE offsetstore_forget_epoch();
EXCEPTION WHEN duplicate_object THEN NULL;
END $$;
DO $$ BEGIN
    SET LOCAL lock_timeout = '250ms';
    ALTER TABLE offsetstore_positions
        ADD COLUMN IF NOT EXISTS progress text NOT NULL DEFAULT '',
        ADD COLUMN IF NOT EXISTS progress_writes bigint NOT NULL DEFAULT 0;
    CREATE OR REPLACE FUNCTION offsetstore_forget_progress() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.progress := ''''; RETURN NEW; END';
    CREATE TRIGGER offsetstore_forget_progress BEFORE UPDATE OF next_offset, topic_id ON offsetstore_positions
        FOR EACH ROW WHEN (OLD.progress <> '' AND NEW.progress_writes = OLD.progress_writes)
        EXECUTE PROCEDURE offsetstore_forget_progress();
EXCEPTION WHEN duplicate_object THEN NULL;
END $$;
