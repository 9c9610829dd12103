"""Microsoft's own clients against the lab's Azure stand-ins. Its one argument is JSON that says where they are."""

import base64
import importlib.util
import json
import os
import socket
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

from azure import identity
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError, ResourceNotFoundError
from azure.core.rest import HttpRequest
from azure.keyvault.keys import KeyClient
from azure.keyvault.keys.crypto import EncryptionAlgorithm
from azure.keyvault.secrets import SecretClient
from azure.mgmt.containerservice import ContainerServiceClient
from azure.mgmt.containerservice.models import ManagedClusterAPIServerAccessProfile
from azure.storage.blob import BlobServiceClient

LAB = SimpleNamespace(**json.loads(sys.argv[1]))
CLOUD = json.loads(Path(os.environ["AZURE_ENVIRONMENT_FILEPATH"]).read_text())
ARM_SCOPE = CLOUD["tokenAudience"] + "/.default"
APPLICATION = {"tenant_id": os.environ["AZURE_TENANT_ID"], "client_id": os.environ["AZURE_CLIENT_ID"]}
# Without the second, the library would ask the real Entra about this authority.
AUTHORITY = {"authority": CLOUD["activeDirectoryEndpoint"], "disable_instance_discovery": True}


def refused(error, call):
    try:
        call()
    except error:
        return
    raise AssertionError(f"expected {error.__name__}")


def entra():
    def with_secret(secret):
        return identity.ClientSecretCredential(client_secret=secret, **APPLICATION, **AUTHORITY)

    identity.CertificateCredential(certificate_path=LAB.certificate, **APPLICATION, **AUTHORITY).get_token(ARM_SCOPE)
    identity.WorkloadIdentityCredential(token_file_path=LAB.token_file, **APPLICATION, **AUTHORITY).get_token(ARM_SCOPE)
    refused(ClientAuthenticationError, lambda: with_secret("wrong").get_token(ARM_SCOPE))
    assert os.environ["IDENTITY_ENDPOINT"] and os.environ["IDENTITY_HEADER"]
    identity.ManagedIdentityCredential().get_token(ARM_SCOPE)
    return with_secret(os.environ["AZURE_CLIENT_SECRET"])


def narrow(clusters):
    cluster = clusters.get("data", "web")
    cluster.api_server_access_profile = ManagedClusterAPIServerAccessProfile(authorized_ip_ranges=["81.2.69.0/24"])

    def write():
        return clusters.begin_create_or_update("data", "web", cluster, headers={"If-Match": cluster.e_tag}).result()

    written = write()
    assert written.provisioning_state == "Succeeded"
    assert written.api_server_access_profile.authorized_ip_ranges == ["81.2.69.0/24"]
    refused(HttpResponseError, write)


def resource_manager(credential):
    """Returns the Bastion's host name."""
    client = ContainerServiceClient(
        credential, LAB.subscription, base_url=CLOUD["resourceManagerEndpoint"], credential_scopes=[ARM_SCOPE]
    )
    clusters = client.managed_clusters
    assert b"kubelogin" in clusters.list_cluster_user_credentials("data", "analytics").kubeconfigs[0].value
    refused(HttpResponseError, lambda: clusters.list_cluster_admin_credentials("data", "analytics"))
    refused(ResourceNotFoundError, lambda: clusters.list_cluster_user_credentials("data", "other"))
    assert [cluster.name for cluster in clusters.list()] == ["web", "worker"]
    narrow(clusters)
    bastion = client.send_request(HttpRequest("GET", LAB.bastion, params={"api-version": "2024-01-01"}))
    return bastion.json()["properties"]["dnsName"]


def key_vault(credential):
    # A real vault's name is below its token's audience; this one has only an address.
    options = {"credential": credential, "verify_challenge_resource": False}
    secrets = SecretClient(LAB.vault, **options)
    assert secrets.get_secret("greeting").value == "hello"
    refused(ResourceNotFoundError, lambda: secrets.get_secret("other"))
    key = KeyClient(LAB.vault, **options).get_cryptography_client("stack")
    assert key.decrypt(EncryptionAlgorithm.rsa_oaep_256, base64.b64decode(LAB.ciphertext)).plaintext == b"hello"


def storage(credential):
    def read(service, name="a b/greeting"):
        return service.get_blob_client("state", name).download_blob().readall()

    with_key = BlobServiceClient.from_connection_string(LAB.connection_string)
    url = f"https://{LAB.storage}/lab"
    for service in [with_key, BlobServiceClient(url, credential), BlobServiceClient(url, LAB.sas_token)]:
        assert read(service) == b"hello"
    refused(ResourceNotFoundError, lambda: read(with_key, "other"))
    wrong_key = BlobServiceClient(url, {"account_name": "lab", "account_key": "d3Jvbmc="})
    refused(ClientAuthenticationError, lambda: read(wrong_key))


def bastion(credential, host):
    # The class needs the rest of the Azure CLI only for a token and a logger.
    cli = MagicMock()
    cli.Profile().get_raw_token.return_value = (("Bearer", credential.get_token(ARM_SCOPE).token), None, None)
    cli.should_disable_connection_verify.return_value = False
    for name in [
        "azure.cli.core._profile",
        "azure.cli.core.util",
        "msrestazure.azure_exceptions",
        "knack.util",
        "knack.log",
    ]:
        sys.modules[name] = cli
    spec = importlib.util.spec_from_file_location(
        "tunnel", Path(LAB.cli, "azure/cli/command_modules/network/tunnel.py")
    )
    tunnel = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(tunnel)

    server = tunnel.TunnelServer(None, "127.0.0.1", 0, SimpleNamespace(dns_name=host), LAB.machine, 7)
    cleaned, cleanup = threading.Event(), server.cleanup
    server.cleanup = lambda: (cleanup(), cleaned.set())
    server.sock.listen()
    threading.Thread(target=server.start_server, daemon=True).start()
    sent = os.urandom(20_000)
    with socket.create_connection(("127.0.0.1", server.get_port()), timeout=120) as client:
        client.sendall(sent)
        with client.makefile("rb") as echo:
            assert echo.read(len(sent)) == sent
    assert cleaned.wait(120)


if __name__ == "__main__":
    principal = entra()
    key_vault(principal)
    storage(principal)
    bastion(principal, resource_manager(principal))
