"""Connects to Ray for as long as some job needs it."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit

import ray

from .._errors import Error, summary_of, with_help
from . import local_cluster

QUIETLY = {"logging_level": logging.ERROR, "log_to_driver": False}
CONNECTING_SECONDS = 10

lock = threading.Lock()
#: A process has one connection. This holds it if it is ours, and `users` counts the jobs that share it.
ours = contextlib.ExitStack()
users = 0


def named_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


@contextlib.contextmanager
def shared(local_cpus: int) -> Iterator[None]:
    """A connection that the user has made is left as it is."""
    global users
    with lock:
        is_ours = users > 0 or not ray.is_initialized()
        if is_ours and not users:
            address = named_address()
            ours.enter_context(connected_to(address) if address else connected_locally(local_cpus))
        users += is_ours
    try:
        yield
    finally:
        with lock:
            users -= is_ours
            if not users:
                ours.close()


@contextlib.contextmanager
def connected_to(address: str) -> Iterator[None]:
    try:
        # Ray would try an address where nothing listens again and again.
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.hostname and place.port:
            socket.create_connection((place.hostname, place.port), CONNECTING_SECONDS).close()
        context = ray.init(address, **QUIETLY)
    except Exception as cause:
        message = f"cannot connect to the Ray cluster at {address}: {summary_of(cause)}"
        raise Error(with_help(message, "correct RAY_ADDRESS, or unset it for a local cluster")) from None
    with context:
        yield


@contextlib.contextmanager
def connected_locally(cpus: int) -> Iterator[None]:
    with local_cluster.running(cpus) as address:
        with local_cluster.kept_to_this_machine():
            context = ray.init(address, _node_ip_address=local_cluster.LOOPBACK, **QUIETLY)
        with context:
            yield
