"""The runner: it cuts a job into tasks, drives and scores them, and saves the rows."""
