"""The search for hard variants of a scene. `olcl attack` and `olcl train --attack` both use it."""
