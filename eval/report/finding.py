"""One card at the top of the report."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One statement. Names stand between backticks."""

    evidence: Literal["established", "not established", "observed"]  # passed a test, did not, or had none
    title: str
    text: str
    section: str  # where on the page the evidence is


def tested(passed: object, title: str, otherwise: str, text: str, section: str) -> Finding:
    """A finding with one title if its test passed, and with another if not."""
    return (
        Finding("established", title, text, section)
        if passed
        else Finding("not established", otherwise, text, section)
    )
