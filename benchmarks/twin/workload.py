"""The synthetic program in every pod of the twin benchmark: `python3 -c THIS MEBIBYTES|ORDERS`.

It is a single process, so every kill ends its container. ORDERS is the path of a file of five numbers: the usual
MiB, and an episode's start, seconds, extra MiB and MiB a second. A process that starts after an episode is free of it.
"""

import mmap
import os
import signal
import sys
import time

MI = 2**20


def read(path):
    with open(path) as file:  # noqa: PTH123 - pathlib would add to the start-up time of every pod
        return [float(word) for word in file.read().split()]


def wanted(orders, born):
    usual, began, seconds, extra, per_second = read(orders)
    elapsed = time.time() - began
    return usual + (extra + per_second * elapsed if began > born and elapsed < seconds else 0)


def main(use):
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    born, held = time.time(), []
    _, resident, shared, *_ = read("/proc/self/statm")
    own = (resident - shared) * mmap.PAGESIZE / MI
    while True:
        blocks = max(round((int(use) if use.isdigit() else wanted(use, born)) - own), 0)
        del held[blocks:]
        while len(held) < blocks:
            held.append(mmap.mmap(-1, MI, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
        time.sleep(3600 if use.isdigit() else 0.1)


if __name__ == "__main__":
    main(sys.argv[1])
