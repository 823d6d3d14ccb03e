"""Loads `thinflow serve` over loopback, and prints its throughput and latencies.

Usage: python benchmarks/serving.py MODEL WIDTH, for a model that takes rows of WIDTH floats.
"""

import asyncio
import json
import re
import subprocess
import sys
import time

import numpy as np

SECONDS = 5


async def keep_asking(port, request, until, latencies):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while (start := time.perf_counter()) < until:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        assert head.startswith(b"HTTP/1.1 200"), body
        latencies.append(time.perf_counter() - start)
    writer.close()


async def load(port, request, clients):
    latencies, until = [], time.perf_counter() + SECONDS
    await asyncio.gather(*(keep_asking(port, request, until, latencies) for _ in range(clients)))
    return latencies


def main(model, width):
    body = json.dumps(
        {"instances": [np.random.default_rng(0).random(int(width)).round(3).tolist()]}
    )
    head = f"POST /v1/models/m:predict HTTP/1.1\r\nHost: m\r\nContent-Length: {len(body)}\r\n\r\n"
    command = [sys.executable, "-m", "thinflow", "serve", model, "--port=0", "--name=m"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Listening"))
            port, request = int(re.search(r":(\d+)/", line)[1]), (head + body).encode()
            asyncio.run(load(port, request, 64))  # This compiles for every size of batch.
            for clients in (1, 8, 64):
                latencies = asyncio.run(load(port, request, clients))
                median, tail = np.percentile(latencies, [50, 99]) * 1e3
                rate = len(latencies) / SECONDS
                print(f"| {clients} | {rate:,.0f} | {median:.2f} ms | {tail:.2f} ms |")
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
