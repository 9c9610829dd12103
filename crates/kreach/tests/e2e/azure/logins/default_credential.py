"""Asks Microsoft's default chain for a token. Its one argument is the URL of the lab's Entra."""

import sys

from azure.identity import DefaultAzureCredential

DefaultAzureCredential(
    authority=sys.argv[1],
    # Without this, the library would ask the real Entra about that authority.
    disable_instance_discovery=True,
    # kreach never probes for one.
    exclude_managed_identity_credential=True,
).get_token("https://management.azure.test/.default")
