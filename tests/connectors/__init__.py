import socket

import pytest

# The kernel puts these in every network namespace, down and with no address.
_IDLE_TUNNELS = {"tunl0", "sit0", "ip6tnl0", "ip_vti0", "ip6_vti0", "gre0", "gretap0", "erspan0"}


def import_isolated(module):
    """Import a client that asks cloud metadata addresses, where it can reach nothing."""
    if others := {name for _, name in socket.if_nameindex()} - {"lo"} - _IDLE_TUNNELS:
        pytest.skip(f"needs a network of loopback alone, but there is {', '.join(sorted(others))}")
    return pytest.importorskip(module)
