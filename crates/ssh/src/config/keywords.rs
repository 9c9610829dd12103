//! Which keywords of ssh_config kreach acts on, and which have no bearing on whom it logs in to.

/// Each is honoured, or named in an error where it cannot be.
const HONOURED: &str = "AddressFamily BatchMode BindAddress BindInterface CanonicalDomains CanonicalizeFallbackLocal \
    CanonicalizeHostname CanonicalizeMaxDots CanonicalizePermittedCNAMEs CASignatureAlgorithms CertificateFile Ciphers \
    ConnectTimeout GlobalKnownHostsFile GSSAPIAuthentication HashKnownHosts Host HostbasedAuthentication \
    HostKeyAlgorithms HostKeyAlias HostName IdentitiesOnly IdentityAgent IdentityFile IgnoreUnknown Include \
    KbdInteractiveAuthentication KbdInteractiveDevices KexAlgorithms KnownHostsCommand MACs Match \
    NoHostAuthenticationForLocalhost NumberOfPasswordPrompts PasswordAuthentication PKCS11Provider Port \
    PreferredAuthentications ProxyCommand ProxyJump ProxyUseFdpass PubkeyAcceptedAlgorithms PubkeyAuthentication \
    RefuseConnection RequiredRSASize RevokedHostKeys StrictHostKeyChecking Tag User UserKnownHostsFile VerifyHostKeyDNS";

/// About sessions, forwards, logs and timers, none of which kreach takes from ssh.
const IRRELEVANT: &str = "AddKeysToAgent ChannelTimeout CheckHostIP ClearAllForwardings Compression ConnectionAttempts \
    ControlMaster ControlPath ControlPersist DynamicForward EnableEscapeCommandline EnableSSHKeysign EscapeChar \
    ExitOnForwardFailure FingerprintHash ForkAfterAuthentication ForwardAgent ForwardX11 ForwardX11Timeout \
    ForwardX11Trusted GatewayPorts GSSAPIDelegateCredentials HostbasedAcceptedAlgorithms HostbasedKeyTypes IPQoS \
    KeepAlive LocalCommand LocalForward LogLevel LogVerbose ObscureKeystrokeTiming PermitLocalCommand PermitRemoteOpen \
    RekeyLimit RemoteCommand RemoteForward RequestTTY SecurityKeyProvider SendEnv ServerAliveCountMax \
    ServerAliveInterval SessionType SetEnv StdinNull StreamLocalBindMask StreamLocalBindUnlink SyslogFacility \
    TCPKeepAlive Tunnel TunnelDevice UpdateHostKeys VersionAddendum VisualHostKey WarnWeakCrypto XAuthLocation";

/// OpenSSH itself passes over these.
const OBSOLETE: &str = "AFSTokenPassing Cipher CompressionLevel FallBackToRsh GlobalKnownHostsFile2 \
    KerberosAuthentication KerberosTGTPassing Protocol RhostsAuthentication RhostsRSAAuthentication RSAAuthentication \
    UsePrivilegedPort UserKnownHostsFile2 UseRoaming UseRsh";

/// Added by Apple's, Debian's and Red Hat's builds.
const VENDORS: &str = "AppleMultipath GSSAPIClientIdentity GSSAPIKexAlgorithms GSSAPIKeyExchange \
    GSSAPIRenewalForcesRekey GSSAPIServerIdentity GSSAPITrustDns ProtocolKeepAlives SetupTimeOut UseBlacklistedKeys \
    UseKeychain";

const OLD_NAMES: [(&str, &str); 8] = [
    ("challengeresponseauthentication", "kbdinteractiveauthentication"),
    ("dsaauthentication", "pubkeyauthentication"),
    ("identityfile2", "identityfile"),
    ("pubkeyacceptedkeytypes", "pubkeyacceptedalgorithms"),
    ("rsaminsize", "requiredrsasize"),
    ("skeyauthentication", "kbdinteractiveauthentication"),
    ("smartcarddevice", "pkcs11provider"),
    ("tisauthentication", "kbdinteractiveauthentication"),
];

/// For every other keyword, the first line wins.
pub(super) const ADDING_UP: [&str; 2] = ["identityfile", "certificatefile"];

pub(super) enum Kind {
    Honoured,
    Irrelevant,
    Misspelt { meant: &'static str },
    Unknown,
}

pub(super) fn current_name(written: &str) -> String {
    let name = written.to_lowercase();
    OLD_NAMES.iter().find(|(old, _)| *old == name).map_or(name, |(_, current)| (*current).to_owned())
}

/// `keyword` is in lower case.
pub(super) fn kind_of(keyword: &str) -> Kind {
    let is_in = |list: &str| list.split(' ').any(|known| known.eq_ignore_ascii_case(keyword));
    if is_in(HONOURED) {
        return Kind::Honoured;
    }
    if [IRRELEVANT, OBSOLETE, VENDORS].into_iter().any(is_in) {
        return Kind::Irrelevant;
    }
    let keyword = first_word(keyword);
    let is_near = |known: &&str| {
        known.len().abs_diff(keyword.len()) <= 2 && strsim::osa_distance(&known.to_lowercase(), keyword) <= 2
    };
    let nearest =
        HONOURED.split(' ').filter(is_near).min_by_key(|known| strsim::osa_distance(&known.to_lowercase(), keyword));
    nearest.map_or(Kind::Unknown, |meant| Kind::Misspelt { meant })
}

/// A slip in one of these matters in any host's block, since it changes which lines apply.
pub(super) fn is_misspelt_structure(keyword: &str) -> bool {
    ["host", "match", "include"].iter().any(|known| strsim::osa_distance(known, first_word(keyword)) <= 1)
}

/// A no-break space joins a keyword to its value.
fn first_word(keyword: &str) -> &str {
    keyword.split(char::is_whitespace).next().unwrap_or_default()
}
