UPDATE schema_version SET version = 8;

-- One row. It is written into Kafka's commits, so that the hub can tell its own from any other.
-- A backup or a standby has the same id, and a database that was migrated separately has another.
CREATE TABLE database_id (id uuid NOT NULL);
INSERT INTO database_id VALUES (gen_random_uuid());

-- A row is written after the records before `next_offset` are committed here. So when the database
-- goes back in time, the row goes back with the events.
CREATE TABLE kafka_offsets (
    consumer_group text NOT NULL,
    topic          text NOT NULL,
    partition      integer NOT NULL,
    next_offset    bigint NOT NULL,
    lost           bigint NOT NULL, -- records deleted unread, counted anew after a day without a loss
    lost_at        timestamptz,
    PRIMARY KEY (consumer_group, topic, partition)
) WITH (fillfactor = 50);
