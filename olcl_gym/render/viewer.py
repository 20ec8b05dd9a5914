"""What `env.render()` calls."""

from typing import Any

from olcl_gym.conventions import DT, Array
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import SettingsError, needing_extra
from olcl_gym.render.picture import Painter
from olcl_gym.sim.world import ENDED, RUNNING


class Viewer:
    """Draws the latest step of a simulator's envs: as arrays, or in "human" mode in a window."""

    def __init__(self, render_mode: str) -> None:
        self._window = _Window() if render_mode == "human" else None
        self._painters: dict[int, Painter] = {}  # by env

    def show(self, simulator: Simulator, index: int) -> Array | None:
        """An RGB array of one env, or None after showing it in the window."""
        if simulator.world.envs["status"][index] not in (RUNNING, ENDED):
            raise SettingsError("Call reset() before render().")
        scene = simulator.scene(index)
        if index not in self._painters or self._painters[index].scene is not scene:
            self._painters[index] = Painter(scene)
        image = self._painters[index].draw(simulator.drive(index), caption=scene.scenario.id)
        if self._window is None:
            return image
        self._window.show(image)
        return None

    def close(self) -> None:
        """Close the window, and free the painted maps."""
        self._painters.clear()
        if self._window is not None:
            self._window.close()


class _Window:
    """Shows frames no faster than real time. Once the user has closed it, the env runs on unseen."""

    def __init__(self) -> None:
        with needing_extra("display"):
            import pygame
        self._pygame: Any = pygame
        self._clock, self._dismissed = pygame.time.Clock(), False

    def show(self, image: Array) -> None:
        pygame, size = self._pygame, image.shape[1::-1]
        if self._dismissed:
            return
        if pygame.display.get_surface() is None:
            pygame.display.set_mode(size)
            pygame.display.set_caption("olcl-gym")
        pygame.display.get_surface().blit(pygame.image.frombuffer(image.data, size, "RGB"), (0, 0))
        self._clock.tick(1 / DT)
        pygame.display.flip()
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self._dismissed = True
            self.close()

    def close(self) -> None:
        self._pygame.display.quit()
