-- Format 1. docs/study.md explains it. Arrays are little-endian, 8 bytes a value.
CREATE TABLE markets (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    assets TEXT NOT NULL,
    clock TEXT NOT NULL,
    first_time TEXT NOT NULL,
    last_time TEXT NOT NULL,
    times BLOB NOT NULL,
    returns BLOB NOT NULL
);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL CHECK (kind IN ('development', 'vault')),
    number INTEGER NOT NULL,
    recorded TEXT NOT NULL,
    strategy TEXT NOT NULL,
    code_hash TEXT NOT NULL,
    market INTEGER NOT NULL REFERENCES markets,
    fingerprint TEXT NOT NULL,
    cv TEXT NOT NULL,
    terms TEXT NOT NULL,
    periods_per_year REAL NOT NULL,
    sharpe REAL,
    verdict TEXT NOT NULL,
    reasons TEXT NOT NULL,
    returns BLOB NOT NULL
);
CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    params TEXT NOT NULL,
    run INTEGER NOT NULL REFERENCES runs,
    sharpe REAL
);
CREATE INDEX trials_by_key ON trials (key);
CREATE TABLE trial_returns (
    trial INTEGER NOT NULL REFERENCES trials,
    run INTEGER NOT NULL REFERENCES runs,
    returns BLOB NOT NULL,
    PRIMARY KEY (trial, run)
);
CREATE TABLE vault (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    sealed TEXT NOT NULL,
    size TEXT NOT NULL,
    clock TEXT NOT NULL,
    boundary INTEGER NOT NULL,
    first_time TEXT NOT NULL,
    runs_that_saw_it INTEGER NOT NULL
);
CREATE TABLE openings (
    number INTEGER PRIMARY KEY,
    opened TEXT NOT NULL
);
