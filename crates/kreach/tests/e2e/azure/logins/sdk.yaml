a PKCS#12 file:
  env: { AZURE_CLIENT_CERTIFICATE_PATH: aes.pfx, AZURE_CLIENT_CERTIFICATE_PASSWORD: <password> }
  logs-in-with: certificate

a PEM file with an encrypted key:
  env: { AZURE_CLIENT_CERTIFICATE_PATH: encrypted.pem, AZURE_CLIENT_CERTIFICATE_PASSWORD: <password> }
  logs-in-with: certificate

a file that is no certificate:
  env: { AZURE_CLIENT_CERTIFICATE_PATH: secret }
  logs-in-with: nothing
  says: is neither PEM nor PKCS#12

a secret outranks a certificate:
  env: { AZURE_CLIENT_CERTIFICATE_PATH: plain.pem, AZURE_CLIENT_SECRET: <secret> }
  logs-in-with: secret

a user's password does not fall back on az:
  env: { AZURE_USERNAME: user@lab.test, AZURE_PASSWORD: <password> }
  logs-in-with: nothing
  says: cannot log in to Azure with AZURE_USERNAME

a secret is not sent to another cloud than Terraform's:
  env: { AZURE_CLIENT_SECRET: <secret>, ARM_METADATA_HOSTNAME: management.hub.test }
  logs-in-with: nothing
  says: names the Azure cloud at management.hub.test
  theirs: secret
