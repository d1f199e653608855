"""The config: its keys (`schema`), its checks (`values`) and its files (`files`)."""
