"""Counts SIGINTs, and uses the cluster after the first, as a program that cleans up would."""

import os
import signal
import subprocess

# Each delivery writes a byte here, even when Python would run its handler only once for two.
deliveries, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)
signal.signal(signal.SIGINT, lambda *_: None)
print("ready", flush=True)
first = os.read(deliveries, 1)
subprocess.run(["kubectl", "get", "namespace", "default"], check=True)
os.write(writer, b"!")
print("interrupts:", len(first + os.read(deliveries, 100)) - 1)
