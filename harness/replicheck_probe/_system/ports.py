"""Free ports on the loopback interface, for the servers of a job."""

import socket
from typing import List

_reserved: List[socket.socket] = []


def reserve_address() -> str:
    """Reserves a free port until this process ends, so that no other cell gets it.

    The socket is bound but never listens, so a server of the job can still take the port.
    """
    port = socket.socket()
    port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    port.bind(("127.0.0.1", 0))
    _reserved.append(port)
    return "{}:{}".format(*port.getsockname())
