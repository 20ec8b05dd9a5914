"""Compare driving policies in open and closed loop. Importing this package registers its envs."""

import pkgutil

# Inside a clone, this folder shadows an installed copy, which alone holds wrappers, agents and eval.
__path__ = pkgutil.extend_path(__path__, __name__)
__version__ = "0.1.0"
