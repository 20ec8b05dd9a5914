"""The runner, statistics, the report and the command line."""
