CREATE TABLE offsetstore_schema (version INTEGER PRIMARY KEY);
CREATE TABLE offsetstore_positions (
    group_name   TEXT    NOT NULL,
    topic        TEXT    NOT NULL,
    partition_id INTEGER NOT NULL,
    next_offset  INTEGER,
    topic_id     TEXT    NOT NULL DEFAULT '',
    metadata     TEXT    NOT NULL DEFAULT '',
    token        INTEGER NOT NULL DEFAULT 0,
    claimed      INTEGER NOT NULL DEFAULT 0,
    last_tx      INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (group_name, topic, partition_id)
) STRICT, WITHOUT ROWID;
INSERT INTO offsetstore_schema VALUES (1);
