"""One node's clients and back ends, all on its loopback: `python load.py ORDERS COUNTS LOGS`.

It runs in the node's network but in no pod, so that it goes on counting when the pods' memory runs out. ORDERS is a
JSON list of times, each with the `script.Load` from then on. Amounts follow from those times, so a node and its twin
get the same even if one falls behind. What the clients saw is written to COUNTS twice a second.
"""

import asyncio
import http.client
import json
import re
import resource
import socket
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count, pairwise
from pathlib import Path

LOOPBACK = "127.0.0.1"
HAPROXY, NGINX, UNBOUND, CACHE = 8080, 8081, 5353, 11211
PROMETHEUS, GATEWAY, NODE_EXPORTER = 9090, 9091, 9100
METRICS, NAME_SERVER = 9200, 5354
SINKS = {"application_lines": 5140, "audit_lines": 5141}

LIFETIME_SECONDS = 30 * 60
TICK_SECONDS = 0.2
TIMEOUT_SECONDS = 5
MOST_CALLS = 256
PUSH_SECONDS = 5
LINE = b'{"line":%d,"message":"' + b"lorem ipsum " * 80 + b'"}\n'
LINE_NUMBER = re.compile(rb'\{"line":(\d+),')
ITEMS_A_MEBIBYTE = 16
ITEM = bytes(60_000)
"""With its overhead, memcached takes a sixteenth of a MiB for it."""
LEAKED_LABEL = "x" * 4096
FAILURES = (OSError, EOFError)


class Orders:
    def __init__(self, path):
        self.path = path
        self.read()

    def read(self):
        self.phases = json.loads(self.path.read_text())

    def __getitem__(self, name):
        now = time.time()
        return next(load[name] for since, load in reversed(self.phases) if since <= now)

    def total(self, rate):
        """What that rate has added up to by now."""
        now = time.time()
        spans = pairwise([*self.phases, (now, None)])
        return sum(load[rate] * max(min(end, now) - start, 0) for (start, load), (end, _) in spans)

    async def due(self, rate):
        """Yields the numbers of the things that have become due, a range at each tick."""
        done = 0
        while True:
            until = max(int(self.total(rate)), done)
            yield range(done, until)
            done = until
            await asyncio.sleep(TICK_SECONDS)


class Log:
    """Numbered lines that go into a file, and the back end to which a daemon should bring them."""

    def __init__(self, orders, path):
        self.orders, self.path = orders, path
        self.arrived = bytearray()
        self.bytes_received = 0

    async def write(self):
        async for numbers in self.orders.due(self.path.name):
            self.arrived.extend(bytes(len(numbers)))
            with self.path.open("ab") as file:
                file.write(b"".join(LINE % number for number in numbers))

    async def receive(self, reader, writer):
        rest = b""
        with closing(writer), suppress(*FAILURES):
            while chunk := await reader.read(2**20):
                while self.orders["logs_stalled"]:  # noqa: ASYNC110 - the orders change with the clock
                    await asyncio.sleep(TICK_SECONDS)
                self.bytes_received += len(chunk)
                lines, _, rest = (rest + chunk).rpartition(b"\n")
                for number in LINE_NUMBER.findall(lines):
                    self.arrived[int(number)] = 1


async def call(port, method, path, body=None):
    """Whether an HTTP request on a new connection succeeds in time.

    It waits in a thread, where the kernel keeps the time. The loop's own timer would also fail a request that was
    answered while this process had no CPU.
    """

    def succeeds():
        with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, path, body, {"Accept-Encoding": "gzip"})
            response = connection.getresponse()
            response.read()
            return response.status < 300

    try:
        return await asyncio.to_thread(succeeds)
    except (OSError, http.client.HTTPException):
        return False


def series(amount, label=""):
    lines = (f'requests_total{{pod="app-{n // 100}",path="/items/{n % 100}{label}"}} {n}\n' for n in range(int(amount)))
    return "".join(lines).encode()


class NameServer(asyncio.DatagramProtocol):
    """Answers every query with the loopback's address, good for an hour."""

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, query, sender):
        question = query[12 : query.index(0, 12) + 5]
        header = query[:2] + struct.pack("!5H", 0x8180, 1, 1, 0, 0)
        answer = struct.pack("!3HIH", 0xC00C, 1, 1, 3600, 4) + socket.inet_aton(LOOPBACK)
        self.transport.sendto(header + question + answer, sender)


class Node:
    def __init__(self, orders, logs):
        self.orders = orders
        self.logs = [Log(orders, logs / name) for name in SINKS]
        self.requests = self.failed_requests = self.cached_items = self.scrapes = self.leaked = 0

    async def request_pages(self):
        async def request():
            succeeded = await call(HAPROXY, "GET", "/")
            self.requests += 1
            self.failed_requests += not succeeded

        async with asyncio.TaskGroup() as requests:
            async for numbers in self.orders.due("requests"):
                for _ in numbers:
                    requests.create_task(request())

    async def hold_connections(self):
        """Slow clients, whose requests never end, make each proxy hold a buffer."""
        held = []
        while True:
            wanted = int(self.orders["connections"])
            with suppress(*FAILURES):
                for n in range(len(held), min(wanted, len(held) + 50)):
                    _, writer = await asyncio.open_connection(LOOPBACK, (HAPROXY, NGINX)[n % 2])
                    writer.write(b"GET / HTTP/1.1\r\n")
                    held.append(writer)
            while len(held) > wanted:
                held.pop().close()
            await asyncio.sleep(TICK_SECONDS)

    async def look_up_names(self):
        loop = asyncio.get_running_loop()
        client, _ = await loop.create_datagram_endpoint(asyncio.DatagramProtocol, remote_addr=(LOOPBACK, UNBOUND))
        async for numbers in self.orders.due("queries"):
            for n in numbers:
                header = struct.pack("!6H", n % 2**16, 0x0100, 1, 0, 0, 0)
                client.sendto(header + b"\x08%08d\x07cluster\x05local\x00" % n + struct.pack("!2H", 1, 1))

    async def fill_cache(self):
        """Stores the items that are missing, which are all of them once the cache has restarted."""
        while True:
            self.cached_items = 0
            with suppress(*FAILURES):
                reader, writer = await asyncio.open_connection(LOOPBACK, CACHE)
                with closing(writer):
                    for turn in count():
                        grows = self.cached_items < self.orders["cached"] * ITEMS_A_MEBIBYTE
                        key = self.cached_items if grows else turn % self.cached_items
                        writer.write(b"set %d 0 0 %d\r\n%b\r\n" % (key, len(ITEM), ITEM))
                        await reader.readuntil(b"\n")
                        self.cached_items += grows
                        await asyncio.sleep(0 if grows else TICK_SECONDS)
            await asyncio.sleep(1)

    async def push_metrics(self):
        while True:
            await call(GATEWAY, "PUT", "/metrics/job/applications", series(self.orders["pushed_series"]))
            await asyncio.sleep(PUSH_SECONDS)

    async def leak(self):
        """A client pushes under ever new names, which the gateway never forgets. In the end somebody wipes them."""
        mebibyte = series(2**20 / len(LEAKED_LABEL), LEAKED_LABEL)
        wiped = True
        async for numbers in self.orders.due("leaked"):
            for n in numbers:
                wiped = False
                if not await call(GATEWAY, "PUT", f"/metrics/job/leak/instance/{n}", mebibyte):
                    break
            self.leaked = numbers.stop
            if not wiped and not numbers and not self.orders["leak_stands"]:
                wiped = await call(GATEWAY, "PUT", "/api/v1/admin/wipe")

    async def serve_metrics(self, reader, writer):
        """This is both the applications that Prometheus scrapes and the back end to which it writes."""
        with closing(writer), suppress(*FAILURES):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                if head.startswith(b"get"):
                    status, body = 200, series(self.orders["scraped_series"])
                    self.scrapes += 1
                else:
                    await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
                    status, body = 503 if self.orders["metrics_stalled"] else 200, b""
                writer.write(b"HTTP/1.1 %d -\r\nContent-Type: text/plain\r\n" % status)
                writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def counts(self):
        return {
            "time": time.time(),
            "requests": self.requests,
            "failed_requests": self.failed_requests,
            "lines": sum(len(log.arrived) for log in self.logs),
            "missing_lines": sum(log.arrived.count(0) for log in self.logs),
            "bytes_received": sum(log.bytes_received for log in self.logs),
            "leaking": self.leaked < int(self.orders.total("leaked")),
            "warm": self.scrapes >= 2 and self.cached_items >= self.orders["cached"] * ITEMS_A_MEBIBYTE,
        }

    async def run(self, counts):
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(MOST_CALLS))
        await loop.create_datagram_endpoint(NameServer, local_addr=(LOOPBACK, NAME_SERVER))
        await asyncio.start_server(self.serve_metrics, LOOPBACK, METRICS)
        for log in self.logs:
            await asyncio.start_server(log.receive, LOOPBACK, SINKS[log.path.name], limit=2**19)
        clients = [self.request_pages, self.hold_connections, self.look_up_names, self.fill_cache, self.push_metrics]
        async with asyncio.timeout(LIFETIME_SECONDS), asyncio.TaskGroup() as tasks:
            for client in (*clients, self.leak, *(log.write for log in self.logs)):
                tasks.create_task(client())
            while True:
                self.orders.read()
                replace_json(counts, self.counts())
                await asyncio.sleep(0.5)


def replace_json(path, value):
    """A reader sees the old value or the new one, and never a part."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(value))
    draft.replace(path)


if __name__ == "__main__":
    orders_path, counts_path, logs_path = map(Path, sys.argv[1:])
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(Node(Orders(orders_path), logs_path).run(counts_path))
