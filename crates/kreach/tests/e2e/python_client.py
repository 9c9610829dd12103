"""Lists and watches ConfigMaps with the official Python client, which cannot send a proxy password."""

import sys

from kubernetes import client, config, watch

config.load_kube_config()
api = client.CoreV1Api()
api.create_namespaced_config_map(sys.argv[1], {"metadata": {"name": "from-python"}})
for event in watch.Watch().stream(api.list_namespaced_config_map, sys.argv[1]):
    if event["object"].metadata.name == "from-python":
        print(event["type"], "from-python")
        break
