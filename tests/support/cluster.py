"""A real Ray cluster on loopback: a head with no CPUs, and two nodes of one CPU each. It is this file's process."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    # With this off, Ray takes loopback for a node's address on any system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
    "HF_HUB_OFFLINE": "1",
}


@contextmanager
def two_nodes():
    """Yields the address, and the process that all of the cluster's descend from."""
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Even with statistics and dashboard off, Ray asks the clouds' metadata services where it runs, unless this
        # file tells it.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = os.environ | ENVIRONMENT | {"HOME": home, "RAY_TMPDIR": home}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with psutil.Popen([sys.executable, "-P", __file__], env=environment, cwd=home, **pipes) as root:
            try:
                yield next(line.split()[1] for line in root.stdout if line.startswith("address ")), root
            finally:
                for process in [*root.children(recursive=True), root]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def nodes_up(root):
    return sum(one.name() == "raylet" and one.status() != psutil.STATUS_ZOMBIE for one in root.children())


def addresses(root):
    """Every host that the cluster's processes listen on, or are connected to."""
    hosts = set()
    for process in root.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            links = [one for one in process.net_connections() if one.type == socket.SOCK_STREAM]
            hosts |= {end.ip.removeprefix("::ffff:") for link in links for end in (link.laddr, link.raddr) if end}
    return hosts


if __name__ == "__main__":
    from ray.cluster_utils import Cluster

    # No TPUs, or Ray would ask a metadata service for their kind.
    node = {"num_gpus": 0, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1", "dashboard_agent_listen_port": 0}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"num_cpus": 0, "include_dashboard": False})
    for _ in range(2):
        cluster.add_node(num_cpus=1, **node)
    print("address", cluster.address, flush=True)
    sys.stdin.read()
