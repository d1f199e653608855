"""Files to arrays: sources -> index -> groups -> split -> cache."""
