-- A record may leave out bytes that an earlier one holds. `repeats.py` describes the columns.
ALTER TABLE records ADD repeat_size INTEGER NOT NULL DEFAULT 0;
ALTER TABLE records ADD repeat_offset INTEGER NOT NULL DEFAULT 0;
ALTER TABLE records ADD source_distance INTEGER NOT NULL DEFAULT 0;
ALTER TABLE records ADD source_offset INTEGER NOT NULL DEFAULT 0;

-- Each record as it was given. One whose source is lost comes out short, and so reads as damaged.
CREATE VIEW whole_records AS
SELECT id, CASE repeat_size WHEN 0 THEN data ELSE CAST(
  substr(data, 1, repeat_offset)
  || coalesce((
    SELECT substr(source.data, r.source_offset + 1, r.repeat_size) FROM records AS source
    WHERE source.id = r.id - r.source_distance), '')
  || substr(data, repeat_offset + 1) AS BLOB) END AS data
FROM records AS r;
