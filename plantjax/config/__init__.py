"""The config: its keys (`schema`), their validation (`values`) and config files (`files`)."""
