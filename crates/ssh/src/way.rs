//! How an `ssh` hop gets a stream to its server: through the hop before, ProxyJump, ProxyCommand or plain TCP.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kreach_net::{Dial, Failure, Stream, Target};
use kreach_os::lock;
use kreach_route::hops::{Hop, HopContext, piped};
use kreach_route::{Connect, Pool};
use tokio::time::{Instant, sleep_until};

use super::config::{HostConfig, Line, Proxy};
use super::{SshSpec, source_address};

const DEEPEST_JUMP: usize = 8;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// For a program that may be waiting for the user to sign in.
const SIGN_IN_TIMEOUT: Duration = Duration::from_mins(5);

/// Makes the hop for a host of ProxyJump, at this depth.
type MakeJump = fn(SshSpec, HopContext, usize) -> Box<dyn Connect>;

pub(crate) struct Way {
    pub hop: HopContext,
    /// How many ProxyJump lines led to this hop.
    pub jump_depth: usize,
    make_jump: MakeJump,
    /// The hops that ProxyJump has added, by its list. `Match exec` may choose another list on another network.
    jumps: Mutex<Vec<(String, Vec<Pool>)>>,
    /// How long the last handshake took.
    last_handshake: Mutex<Option<Duration>>,
}

impl Way {
    pub(crate) fn new(hop: HopContext, jump_depth: usize, make_jump: MakeJump) -> Self {
        Self { hop, jump_depth, make_jump, jumps: Mutex::default(), last_handshake: Mutex::default() }
    }

    pub(crate) async fn open(&self, config: &HostConfig) -> Result<Stream, Failure> {
        let dial: Arc<dyn Dial> = match config.proxy() {
            Some(Proxy::Command(line)) => return self.start_proxy_command(config, line).await,
            Some(Proxy::Jump(line)) => Arc::new(self.last_jump(line, &config.expand(line, line.value())?)?),
            None if config.is_direct() => Arc::new(source_address::dial_for(config).await?),
            None => self.hop.dial(),
        };
        let host = config.host();
        dial.dial(&Target::new(&host, config.port()?)?).await.map_err(|failure| {
            // A name of one word is most often an alias, and this one has no HostName.
            let may_be_an_alias = !host.contains(['.', ':']) && host != "localhost" && failure.step.is_none();
            let hint = format!("if `{host}` is an alias, check its spelling against ~/.ssh/config");
            if may_be_an_alias { failure.with_first_hint(&hint) } else { failure }.on_the_way()
        })
    }

    async fn start_proxy_command(&self, config: &HostConfig, line: &Line) -> Result<Stream, Failure> {
        if let Some(line) =
            config.line("proxyusefdpass").filter(|_| config.flag("proxyusefdpass", false).unwrap_or(true))
        {
            return Err(line.unsupported("has the ProxyCommand pass a socket back, which kreach cannot take"));
        }
        if line.text == "-" {
            return Err(line.unsupported("asks for standard input and output, which belong to your command"));
        }
        let mut shell = kreach_os::child::exec_in_shell(&config.shell_command(line, &line.text)?);
        let context = &self.hop.context;
        context.turn_to_ask().await.hide_progress();
        piped::start(&mut shell, &context.programs, Some(context.clone()), std::convert::identity)
    }

    fn last_jump(&self, line: &Line, list: &str) -> Result<Pool, Failure> {
        if self.jump_depth >= DEEPEST_JUMP {
            return Err(line.invalid("goes round in a loop", "give the jump host `ProxyJump none`"));
        }
        let mut made = lock(&self.jumps);
        if let Some(last) = made.iter().find(|(other, _)| other == list).and_then(|(_, jumps)| jumps.last()) {
            return Ok(last.clone());
        }
        let mut jumps: Vec<Pool> = Vec::new();
        for jump in list.split(',') {
            let spec = SshSpec::from_jump(jump).ok().filter(|spec| spec.host.is_some());
            let spec = spec.ok_or_else(|| line.invalid("is not a list of hosts", "write [USER@]HOST[:PORT],..."))?;
            let step = format!("ProxyJump ({})", spec.label());
            let hop = HopContext { before: jumps.last().cloned(), is_last: false, ..self.hop.clone() };
            let ssh = (self.make_jump)(spec, hop, self.jump_depth + 1);
            jumps.push(Pool::new(step, ssh, false, self.hop.context.clone(), Default::default()));
        }
        let last = jumps.last().cloned().ok_or_else(|| line.invalid("has no value", "name a host"));
        made.push((list.to_owned(), jumps));
        last
    }

    pub(crate) fn runs_a_program(&self, config: &HostConfig) -> bool {
        matches!(config.proxy(), Some(Proxy::Command(_))) || self.hop.before.as_ref().is_some_and(Pool::runs_a_program)
    }

    /// What to check when nothing comes from the server, if that is not its port.
    pub(crate) fn silence_hint(&self, config: &HostConfig) -> Option<String> {
        match config.proxy() {
            Some(Proxy::Command(line)) => {
                Some(format!("the ProxyCommand at {} never connected; run it by hand", line.place))
            }
            _ => self.hop.before.as_ref().and_then(Pool::silent_target_hint).map(str::to_owned),
        }
    }

    /// A program may take minutes the first time, or when it speaks to the user. Otherwise one that hangs on a dead
    /// network must soon make way for another try.
    pub(crate) fn handshake_deadline(&self, config: &HostConfig) -> Deadline<'_> {
        let asked = config.line("connecttimeout").and_then(|line| line.value().parse().ok()).map(Duration::from_secs);
        let least = asked.unwrap_or_default().clamp(HANDSHAKE_TIMEOUT, SIGN_IN_TIMEOUT);
        let usual = match *lock(&self.last_handshake) {
            _ if !self.runs_a_program(config) => least,
            Some(last) => (last * 2).clamp(least, SIGN_IN_TIMEOUT),
            None if asked.is_some() => least,
            None => SIGN_IN_TIMEOUT,
        };
        Deadline { way: self, started: Instant::now(), usual, messages_before: self.program_messages() }
    }

    fn program_messages(&self) -> usize {
        self.hop.context.program_messages.load(Ordering::Relaxed)
    }

    pub(crate) async fn close(&self) {
        let made = std::mem::take(&mut *lock(&self.jumps));
        for jump in made.iter().flat_map(|(_, jumps)| jumps).rev() {
            jump.close().await;
        }
    }
}

pub(crate) struct Deadline<'a> {
    way: &'a Way,
    started: Instant,
    usual: Duration,
    messages_before: usize,
}

impl Deadline<'_> {
    pub(crate) async fn passed(&self) {
        sleep_until(self.started + self.usual).await;
        if self.has_program_spoken() {
            sleep_until(self.started + SIGN_IN_TIMEOUT).await;
        }
    }

    pub(crate) fn met(&self) {
        // Time spent at a prompt says nothing about how long the next connection will take.
        let took = if self.has_program_spoken() { Duration::ZERO } else { self.started.elapsed() };
        *lock(&self.way.last_handshake) = Some(took);
    }

    fn has_program_spoken(&self) -> bool {
        self.way.program_messages() > self.messages_before
    }
}
