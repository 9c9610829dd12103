a PKCS#12 file:
  env: { ARM_CLIENT_CERTIFICATE_PATH: aes.pfx, ARM_CLIENT_CERTIFICATE_PASSWORD: <password> }
  logs-in-with: certificate

a PKCS#12 file as OpenSSL 1 writes it:
  env: { ARM_CLIENT_CERTIFICATE_PATH: rc2.pfx, ARM_CLIENT_CERTIFICATE_PASSWORD: <password> }
  logs-in-with: certificate

a PKCS#12 file with no password, as Key Vault exports it:
  env: { ARM_CLIENT_CERTIFICATE_PATH: des.pfx }
  logs-in-with: certificate

a certificate in base64 outranks a file:
  env: { ARM_CLIENT_CERTIFICATE: <aes.pfx>, ARM_CLIENT_CERTIFICATE_PASSWORD: <password>, ARM_CLIENT_CERTIFICATE_PATH: token }
  logs-in-with: certificate

a certificate outranks a secret:
  env: { ARM_CLIENT_CERTIFICATE_PATH: open.pfx, ARM_CLIENT_SECRET: <secret> }
  logs-in-with: certificate

a wrong password does not fall back on a secret:
  env: { ARM_CLIENT_CERTIFICATE_PATH: rc2.pfx, ARM_CLIENT_CERTIFICATE_PASSWORD: wrong, ARM_CLIENT_SECRET: <secret> }
  logs-in-with: nothing
  says: check ARM_CLIENT_CERTIFICATE_PASSWORD

a PEM file:
  env: { ARM_CLIENT_CERTIFICATE_PATH: plain.pem }
  logs-in-with: certificate
  theirs: nothing

the client and its secret from files:
  env: { ARM_CLIENT_ID: "", ARM_CLIENT_ID_FILE_PATH: client, ARM_CLIENT_SECRET_FILE_PATH: secret }
  logs-in-with: secret

a secret that differs from its file:
  env: { ARM_CLIENT_SECRET: <secret>, ARM_CLIENT_SECRET_FILE_PATH: token }
  logs-in-with: nothing
  says: give different values

a secret with no client:
  env: { ARM_CLIENT_SECRET: <secret>, ARM_CLIENT_ID: "" }
  logs-in-with: nothing
  says: but ARM_CLIENT_ID is not
  theirs: az

GitHub Actions:
  env: { ARM_USE_OIDC: "true", ACTIONS_ID_TOKEN_REQUEST_URL: <github>, ACTIONS_ID_TOKEN_REQUEST_TOKEN: <request token> }
  logs-in-with: GitHub Actions

GitHub Actions without ARM_USE_OIDC:
  env: { ACTIONS_ID_TOKEN_REQUEST_URL: <github>, ACTIONS_ID_TOKEN_REQUEST_TOKEN: <request token> }
  logs-in-with: az

a refused job does not fall back on az:
  env: { ARM_USE_OIDC: "1", ARM_OIDC_REQUEST_URL: <github>, ARM_OIDC_REQUEST_TOKEN: stale }
  logs-in-with: nothing
  says: "id-token: write"

Azure Pipelines:
  env:
    ARM_USE_OIDC: "true"
    SYSTEM_OIDCREQUESTURI: <pipelines>
    SYSTEM_ACCESSTOKEN: <request token>
    ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID: <connection>
  logs-in-with: Azure Pipelines

a given token outranks the job's:
  env: { ARM_USE_OIDC: "true", ARM_OIDC_TOKEN_FILE_PATH: token, ARM_OIDC_REQUEST_URL: <github>, ARM_OIDC_REQUEST_TOKEN: <request token> }
  logs-in-with: federated token

a given token without ARM_USE_OIDC:
  env: { ARM_OIDC_TOKEN: <token> }
  logs-in-with: federated token
  theirs: az

a token that differs from its file:
  env: { ARM_USE_OIDC: "true", ARM_OIDC_TOKEN: other, ARM_OIDC_TOKEN_FILE_PATH: token }
  logs-in-with: nothing
  says: give different values

ARM_USE_OIDC outside a job:
  env: { ARM_USE_OIDC: "true" }
  logs-in-with: az

AKS workload identity, with the client from ARM_CLIENT_ID:
  env: { ARM_USE_AKS_WORKLOAD_IDENTITY: "true", AZURE_FEDERATED_TOKEN_FILE: token, AZURE_TENANT_ID: <tenant> }
  logs-in-with: federated token

AKS workload identity for another client:
  env: { ARM_USE_AKS_WORKLOAD_IDENTITY: "true", AZURE_FEDERATED_TOKEN_FILE: token, AZURE_CLIENT_ID: other }
  logs-in-with: nothing
  says: ARM_CLIENT_ID and AZURE_CLIENT_ID give different values

a managed identity is picked by ARM_CLIENT_ID:
  env: { ARM_USE_MSI: "true", AZURE_CLIENT_ID: other }
  logs-in-with: managed identity <client>

a secret outranks a managed identity:
  env: { ARM_USE_MSI: "true", ARM_CLIENT_SECRET: <secret> }
  logs-in-with: secret

ARM_USE_CLI turns az off:
  env: { ARM_USE_CLI: "false" }
  logs-in-with: nothing
  says: ARM_USE_CLI is false
