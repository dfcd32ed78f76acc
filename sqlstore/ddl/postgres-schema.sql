CREATE TABLE offsetstore_schema (version integer PRIMARY KEY);
CREATE TABLE offsetstore_positions (
    group_name   text COLLATE "C" NOT NULL,
    topic        text COLLATE "C" NOT NULL,
    partition_id integer NOT NULL,
    next_offset  bigint,                         -- the next record to read; NULL when none is stored
    topic_id     text    NOT NULL DEFAULT '',
    metadata     text    NOT NULL DEFAULT '',
    token        bigint  NOT NULL DEFAULT 0,     -- the number of claims so far
    claimed      boolean NOT NULL DEFAULT FALSE, -- whether that token may write
    last_tx      bigint  NOT NULL DEFAULT 0,     -- the random mark of the last Transact
    PRIMARY KEY (group_name, topic, partition_id)
) WITH (fillfactor = 40);
INSERT INTO offsetstore_schema VALUES (1);
