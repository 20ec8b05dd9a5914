"""Optional dependencies."""

import contextlib
from collections.abc import Iterator

from olcl_gym.errors import OlclError


@contextlib.contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise OlclError(
            f"This needs {error.name}. In your clone of olcl-gym, run `pip install '.[{extra}]'`."
        ) from error
