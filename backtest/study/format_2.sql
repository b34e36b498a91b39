-- From format 1 to format 2. A new market leaves markets.returns empty.
CREATE TABLE signatures (
    market INTEGER PRIMARY KEY REFERENCES markets,
    local_times BLOB,
    signs BLOB NOT NULL
);
INSERT INTO signatures SELECT id, NULL, signs_of(returns, length(times) / 8) FROM markets;
ALTER TABLE runs ADD COLUMN level REAL;
ALTER TABLE runs ADD COLUMN share REAL NOT NULL DEFAULT 1;
ALTER TABLE runs ADD COLUMN residuals BLOB;
UPDATE runs SET level = 0.05 / (number * number);
ALTER TABLE vault ADD COLUMN local_boundary INTEGER;
ALTER TABLE vault ADD COLUMN zoned INTEGER;
ALTER TABLE openings ADD COLUMN unfinished_call TEXT
