"""A worker pod's preStop hook: `await_idle.py PORT SETTLE_S DRAIN_S`.

A stopping pod leaves its Service's DNS name, so the gateways send it nothing new. It must go on answering
their health checks until its requests end, or they take it for lost; SIGTERM would close its port.
"""

import http.client
import json
import os
import sys
import time

port, settle_s, drain_s = map(int, sys.argv[1:])


def is_busy():
    node = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    node.request("GET", "/status", headers={"Authorization": f"Bearer {os.environ['WORKER_KEY']}"})
    models = json.load(node.getresponse())["models"]
    return any(model["queued"] or any(each["in_flight"] for each in model["workers"]) for model in models)


time.sleep(settle_s)
deadline = time.monotonic() + drain_s
while time.monotonic() < deadline and is_busy():
    time.sleep(0.5)
