"""Tell a file's format from its first bytes, and turn any failure to read it into a named error."""

import contextlib
from collections.abc import Iterator

import numpy as np

from olcl_gym.errors import ScenarioError

# Raise this whenever the same file gives a different Scenario: caches and resumed runs follow it.
READER_VERSION = 1


@contextlib.contextmanager
def reading(place: str) -> Iterator[None]:
    """Name `place` in every error. A field that is missing or of the wrong type is a fault of the file."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ScenarioError as error:
        raise ScenarioError(f"{place}: {error}") from error
    except OSError as error:
        raise ScenarioError(f"{place}: cannot be read: {error.strerror or error}") from error
    except KeyError as error:
        raise ScenarioError(f"{place}: the field {error} is missing") from error
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        raise ScenarioError(f"{place}: a field has the wrong type or shape ({error!s:.200})") from error
