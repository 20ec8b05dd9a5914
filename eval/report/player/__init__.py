"""The player, which draws drives from their states in a page. `Shows` puts it into any page."""

from olcl_gym.eval.report.player.shows import Shows, View

__all__ = ["Shows", "View"]
