//! A small internet of four network namespaces, with the kernel's own NAT and packet filter (nf_tables):
//!
//! ```text
//! node ── gateway (source NAT) ── balancer (packet filter) ── the lab's API server
//!                     stranger ──┘
//! ```

use anyhow::{Result, bail};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::{API_HOST, Cluster, Lab, Laptop};

const NETFILTER: &str = include_str!("netfilter.py");
const ENDPOINT: &str = "51.0.0.1:6443";

pub struct Firewall {
    pub node: Laptop,
    pub stranger: Laptop,
    gateway: Laptop,
    balancer: Laptop,
    _relay: AbortOnDropHandle<()>,
}

impl Firewall {
    /// Needs network namespaces. Nothing is translated or filtered yet.
    pub fn start(lab: &Lab, cluster: &Cluster) -> Result<Self> {
        let [node, gateway, balancer, stranger] = [(); 4].map(|()| Laptop::new(lab));
        let node = node?;
        let gateway = gateway?;
        let balancer = balancer?;
        let stranger = stranger?;
        balancer.wire()?;
        // A process stands for its namespace while the links are made.
        let at_gateway = gateway.program("cat").start()?;
        let at_balancer = balancer.program("cat").start()?;
        let to_gateway = at_gateway.pid();
        let to_balancer = at_balancer.pid();
        netfilter(&node, &[&format!("link inside {to_gateway}"), "address inside 10.0.0.2/24 10.0.0.1"])?;
        netfilter(&stranger, &[&format!("link far {to_balancer}"), "address far 45.0.0.2/24 45.0.0.1"])?;
        let outside = format!("link outside {to_balancer}");
        netfilter(&gateway, &[&outside, "address outside 51.0.0.2/24", "address inside 10.0.0.1/24"])?;
        netfilter(&balancer, &["address outside 51.0.0.1/24 51.0.0.2", "address far 45.0.0.1/24"])?;

        let kubeconfig = cluster.kubeconfig(&json!({ "token": cluster.admin_token }));
        for client in [&node, &stranger] {
            client.set_env("KUBECONFIG", client.write("kubeconfig", &kubeconfig)?);
            client.write("ca.pem", cluster.authority.pem())?;
        }
        let listener = balancer.enter(|| Ok(std::net::TcpListener::bind(ENDPOINT)?))?;
        listener.set_nonblocking(true)?;
        let _runtime = lab.runtime().enter();
        let relay = tokio::spawn(relay(TcpListener::from_std(listener)?, cluster.port));
        Ok(Self { node, stranger, gateway, balancer, _relay: AbortOnDropHandle::new(relay) })
    }

    /// Makes the node's new connections leave as `address`.
    pub fn translate_to(&self, address: &str) -> Result<()> {
        netfilter(&self.gateway, &[&format!("snat 10.0.0.0/24 {address}")])
    }

    /// Lets only these IPv4 ranges connect to the API.
    pub fn enforce(&self, ranges: &[String]) -> Result<()> {
        netfilter(&self.balancer, &[&format!("admit 6443 {}", ranges.join(" "))])
    }

    /// Whether kubectl gets an answer. Any failure but the filter's refusal is an error.
    pub fn lets_in(&self, client: &Laptop) -> Result<bool> {
        let flags = format!("--server https://{ENDPOINT} --tls-server-name {API_HOST} --certificate-authority ca.pem");
        match client.program(&format!("kubectl get --raw /version {flags}")).run()? {
            outcome if outcome.contains("gitVersion") => Ok(true),
            outcome if outcome.contains("refused") => Ok(false),
            outcome => bail!("neither admitted nor refused: {outcome}"),
        }
    }
}

fn netfilter(machine: &Laptop, commands: &[&str]) -> Result<()> {
    machine.program("python -c").arg(NETFILTER).args(commands).ok().map(drop)
}

async fn relay(listener: TcpListener, port: u16) {
    while let Ok((mut client, _)) = listener.accept().await {
        tokio::spawn(async move {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}
