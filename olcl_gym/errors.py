"""Errors that users can fix. The command line prints these without a traceback."""


class OlclError(Exception):
    """A fault in the input or the set-up. The message names the cause and the fix."""


class SettingsError(OlclError, ValueError):
    """An argument that is unknown, out of range, or at odds with another."""


class ScenarioError(OlclError, ValueError):
    """A scenario that cannot be read or driven."""
