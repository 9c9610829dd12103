"""One HTTP request to the cluster in $KUBECONFIG, with no retry and no interpretation.

Prints the status and headers to stderr and the body to stdout, a protobuf watch as one line of hex for each event.
Exits 0 only if the body was whole.
"""

import argparse
import base64
import json
import os
import ssl
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

parser = argparse.ArgumentParser()
parser.add_argument("path")
parser.add_argument("--method", default="GET")
parser.add_argument("--header", action="append", default=[])
parser.add_argument("--body", type=Path)
parser.add_argument("--connections", type=int, default=1, help="send it over this many at once")
arguments = parser.parse_args()

config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
if plugin := user.get("exec"):
    user = json.loads(subprocess.check_output([plugin["command"], *plugin["args"]]))["status"]

server = urlsplit(cluster["server"])
first = urlsplit(cluster.get("proxy-url", cluster["server"]))
tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
headers = {"Authorization": f"Bearer {user['token']}", "Content-Type": "application/json"}
headers.update(header.split(": ", 1) for header in arguments.header)


def send():
    connection = HTTPConnection(first.hostname, first.port)
    if first != server:
        connection.set_tunnel(server.hostname, server.port or 443)
    connection.connect()
    connection.sock = tls.wrap_socket(connection.sock, server_hostname=cluster.get("tls-server-name", server.hostname))
    connection.request(arguments.method, arguments.path, arguments.body and arguments.body.read_bytes(), headers)
    return connection


connection, *others = [send() for _ in range(arguments.connections)]
reply = connection.getresponse()
assert all(other.getresponse().status == reply.status for other in others)
print(f"status {reply.status}\n{str(reply.headers).lower()}", file=sys.stderr, flush=True)
if "protobuf;stream=watch" in reply.headers.get("Content-Type", ""):
    while length := reply.read(4):
        print(reply.read(int.from_bytes(length)).hex(), flush=True)
else:
    while chunk := reply.read1():
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
