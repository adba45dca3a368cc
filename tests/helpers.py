"""Helpers that tests of several packages share."""

import time


def wait_until(condition, timeout=120):
    """Poll `condition` until it is true. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {timeout} seconds."
        time.sleep(0.02)
