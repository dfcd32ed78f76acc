BEGIN;
ALTER TABLE offsetstore_positions ADD COLUMN epoch_number INTEGER NOT NULL DEFAULT 0;
ALTER TABLE offsetstore_positions ADD COLUMN epoch_offset INTEGER NOT NULL DEFAULT 0;
ALTER TABLE offsetstore_positions ADD COLUMN epoch_writes INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER IF NOT EXISTS offsetstore_forget_epoch AFTER UPDATE OF next_offset, topic_id ON offsetstore_positions
WHEN OLD.epoch_offset <> 0 AND NEW.epoch_writes = OLD.epoch_writes
BEGIN
    UPDATE offsetstore_positions SET epoch_number = 0, epoch_offset = 0
    WHERE group_name = NEW.group_name AND topic = NEW.topic AND partition_id = NEW.partition_id;
END;
COMMIT;
BEGIN;
ALTER TABLE offsetstore_positions ADD COLUMN progress TEXT NOT NULL DEFAULT '';
ALTER TABLE offsetstore_positions ADD COLUMN progress_writes INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER IF NOT EXISTS offsetstore_forget_progress AFTER UPDATE OF next_offset, topic_id ON offsetstore_positions
WHEN OLD.progress <> '' AND NEW.progress_writes = OLD.progress_writes
BEGIN
    UPDATE offsetstore_positions SET progress = ''
    WHERE group_name = NEW.group_name AND topic = NEW.topic AND partition_id = NEW.partition_id;
END;
COMMIT;
