"""Train, validation and test splits that do not leak: groups, near-duplicates and series."""
