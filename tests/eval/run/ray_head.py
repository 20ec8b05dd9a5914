"""Run a Ray cluster on loopback until the input closes, and print its address.

Ray's API server asks the clouds' metadata addresses where it runs, even with usage reporting off, so it is
never started. Declaring no TPUs keeps Ray from asking about those. Its one GPU is only a number.
"""

import contextlib
import os
import subprocess
import sys

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextlib.contextmanager
def ray_head(**variables):
    """Yield the address of a new cluster, whose workers have these environment variables."""
    environment = os.environ | LOOPBACK_ONLY | {name: str(value) for name, value in variables.items()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], env=environment, text=True, **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address


if __name__ == "__main__":
    from unittest import mock

    import ray

    with mock.patch("ray._private.node.Node.start_api_server"):
        cluster = ray.init(
            "local",
            num_cpus=2,
            num_gpus=1,
            resources={"TPU": 0},
            object_store_memory=10**8,
            log_to_driver=False,
        )
    print(cluster.address_info["gcs_address"], flush=True)
    sys.stdin.read()
    ray.shutdown()
