"""The run folder: its formats, and a finished run as `Results`."""
