# Profiles of IAM Identity Center.

a profile may repeat the settings of its session:
  config: |
    [default]
    sso_session = acme
    sso_start_url = https://lab.awsapps.com/start
    sso_region = eu-west-1
    sso_account_id = <account>
    sso_role_name = Dev
    [sso-session acme]
    sso_start_url = https://lab.awsapps.com/start
    sso_region = eu-west-1
  sso-logins: { acme: {} }
  logs-in-as: assumed-role/AWSReservedSSO_Dev_0123456789abcdef/sso-user

a quoted session name may hold a space:
  config: &quoted |
    [profile 'my prod']
    sso_session = Acme Dev
    sso_account_id = <account>
    sso_role_name = Dev
    [sso-session 'Acme Dev']
    sso_start_url = https://lab.awsapps.com/start
    sso_region = eu-west-1
  profile: my prod
  sso-logins: { Acme Dev: {} }
  logs-in-as: assumed-role/AWSReservedSSO_Dev_0123456789abcdef/sso-user

an expired login is renewed with its refresh token:
  config: *quoted
  profile: my prod
  sso-logins:
    Acme Dev:
      accessToken: expired
      expiresAt: "2020-01-01T00:00:00Z"
      refreshToken: valid-refresh
      clientId: client
      clientSecret: unused
      registrationExpiresAt: "2100-01-01T00:00:00Z"
  logs-in-as: assumed-role/AWSReservedSSO_Dev_0123456789abcdef/sso-user

a revoked login does not fall back on the keys beside it:
  config: *quoted
  credentials: "[my prod]\n<one>"
  profile: my prod
  sso-logins: { Acme Dev: { accessToken: revoked } }
  refused: run `aws sso login --profile 'my prod'`

a profile that contradicts its session is refused:
  config: *quoted
  credentials: "[my prod]\nsso_region = us-east-1"
  profile: my prod
  sso-logins: { Acme Dev: {} }
  refused: differ in sso_region

an account that is not assigned is not blamed on the login:
  config: *quoted
  credentials: "[my prod]\nsso_account_id = 999988887777"
  profile: my prod
  sso-logins: { Acme Dev: {} }
  refused: that you are assigned that role

a role that may not be assumed is not blamed on the login:
  config: *quoted
  credentials: "[default]\nrole_arn = <role>/closed\nsource_profile = my prod"
  sso-logins: { Acme Dev: {} }
  refused: the role's trust policy must admit the caller

a session with no account and no role leaves the profile's keys:
  config: "[default]\nsso_session = acme\n<one>\n[sso-session acme]\nsso_start_url = https://lab.awsapps.com/start\nsso_region = eu-west-1"
  logs-in-as: user/one

an older login's time may end in UTC:
  config: "[default]\nsso_start_url = https://lab.awsapps.com/start\nsso_region = eu-west-1\nsso_account_id = <account>\nsso_role_name = Dev"
  sso-logins: { "https://lab.awsapps.com/start": { expiresAt: "2100-01-01T00:00:00UTC" } }
  logs-in-as: assumed-role/AWSReservedSSO_Dev_0123456789abcdef/sso-user
