"""A signal becomes an exception at a point from which clean-up can go on."""

import _thread
import signal
import threading
import time

import pytest

from wheelforge.cli.signals import Signalled, raising_on_signals


def test_a_signal_while_a_pool_takes_its_lock_leaves_that_free():
    lock = threading.Lock()
    condition = threading.Condition(lock)

    def signal_and_hand_over():
        _thread.interrupt_main(signal.SIGTERM)  # Handled as soon as the main thread has the lock.
        lock.release()

    def submit_and_wait():
        lock.acquire()
        threading.Timer(0.2, signal_and_hand_over).start()
        with condition:
            pass
        time.sleep(10)

    with raising_on_signals(), pytest.raises(Signalled):
        submit_and_wait()
    assert not lock.locked()
