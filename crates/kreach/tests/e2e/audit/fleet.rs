//! Clusters in three clouds, and a laptop that is logged in to all of them.

use std::sync::Arc;

use anyhow::Result;
use kreach_lab::aws::{ACCOUNT, Cloud, Member, Organization, REGION};
use kreach_lab::azure::{Azure, SUBSCRIPTION, resource_id};
use kreach_lab::google::{Google, PROJECT};
use kreach_lab::{Lab, Laptop, Program, lock};
use serde_json::{Value, json};

const THROTTLED: &str = "000000000001";
/// One of its regions is.
pub(super) const DENIED: &str = "000000000002";
/// Every page of its clusters but the first is lost.
pub(super) const LOSSY: &str = "000000000003";
pub(super) const SUSPENDED: &str = "000000000004";
/// A subscription whose clusters the login may not read.
pub(super) const HIDDEN: &str = "00000000-0000-4000-8000-00000000dead";
const OFFICE: &str = "81.2.69.0/24";

pub(super) struct Fleet {
    pub laptop: Laptop,
    pub aws: Cloud,
    pub organization: Arc<Organization>,
    pub azure: Azure,
    pub google: Google,
}

impl Fleet {
    pub(super) fn new(lab: &Lab) -> Result<Self> {
        let laptop = Laptop::new(lab)?;
        let aws = Cloud::start(lab)?;
        aws.log_in(&laptop, &aws.admin);
        let organization = Organization::start(&aws, members().map(|(id, member)| (id.to_owned(), member)));
        let azure = Azure::start(lab)?;
        azure.log_in_with_az(&laptop)?;
        add_aks_clusters(&azure);
        let google = Google::start(lab)?;
        google.log_in(&laptop)?;
        add_gke_clusters(&google);
        Ok(Self { laptop, aws, organization, azure, google })
    }

    pub(super) fn audit(&self, options: &str) -> Program {
        self.laptop.program(&format!("kreach audit {options}"))
    }
}

fn members() -> [(&'static str, Member); 5] {
    let public = |ranges: &[&str]| json!({ "endpointPublicAccess": true, "publicAccessCidrs": ranges });
    let open = public(&["0.0.0.0/0"]);
    let mut office = public(&[OFFICE]);
    office["endpointPrivateAccess"] = true.into();
    let own = Member::in_regions(&["us-east-2"])
        .with_cluster(REGION, "halves", &public(&["0.0.0.0/1", OFFICE, "128.0.0.0/1"]))
        .with_cluster(REGION, "ipv6", &public(&[OFFICE, "::/0"]))
        .with_cluster(REGION, "office", &office)
        // EKS still shows the list of an endpoint that is off.
        .with_cluster(REGION, "private", &json!({ "endpointPrivateAccess": true, "publicAccessCidrs": ["0.0.0.0/0"] }))
        .with_cluster(REGION, "wide", &public(&["64.0.0.0/4"]));
    let empty = || Member::in_regions(&[]);
    let lossy =
        empty().with_cluster(REGION, "a", &office).with_cluster(REGION, "b", &open).with_cluster(REGION, "c", &open);
    [
        (ACCOUNT, own),
        (THROTTLED, Member { throttled: 3, ..empty().with_cluster(REGION, "throttled", &open) }),
        (
            DENIED,
            Member { denied_regions: vec!["us-east-2".into()], ..empty().with_cluster("us-east-2", "unseen", &open) },
        ),
        (LOSSY, Member { loses_pages: true, ..lossy }),
        (SUSPENDED, Member { is_suspended: true, ..empty() }),
    ]
}

fn add_aks_clusters(azure: &Azure) {
    let id = |name| resource_id("data", "Microsoft.ContainerService/managedClusters", name);
    for (id, access) in [
        (id("aks-open"), json!({ "authorizedIPRanges": [], "disableRunCommand": true })),
        (id("aks-office"), json!({ "authorizedIPRanges": [OFFICE, "0.0.0.0/32"], "disableRunCommand": true })),
        (id("aks-private"), json!({ "enablePrivateCluster": true })),
        (id("unseen").replace(SUBSCRIPTION, HIDDEN), Value::Null),
    ] {
        azure.arm.update_cluster(&id, |cluster| cluster["properties"]["apiServerAccessProfile"] = access);
    }
    azure.arm.hide_clusters_of(HIDDEN);
}

fn add_gke_clusters(google: &Google) {
    let gke = &google.gke;
    let office = json!({ "enabled": true, "cidrBlocks": [{ "cidrBlock": OFFICE }] });
    let mut and_google_cloud = office.clone();
    and_google_cloud["gcpPublicCidrsAccessEnabled"] = true.into();
    gke.change(PROJECT, "gke-open", |_| {});
    gke.set_networks(PROJECT, "gke-office", office);
    gke.set_networks(PROJECT, "gke-cloud", and_google_cloud);
    gke.change(PROJECT, "gke-dns", |cluster| {
        cluster["controlPlaneEndpointsConfig"]["dnsEndpointConfig"]["allowExternalTraffic"] = true.into();
        cluster["controlPlaneEndpointsConfig"]["ipEndpointsConfig"] = json!({});
    });
    gke.change(PROJECT, "gke-fleet", |cluster| {
        cluster["fleet"] =
            json!({ "membership": "//gkehub.googleapis.com/projects/1000/locations/global/memberships/m" });
        cluster["controlPlaneEndpointsConfig"]["ipEndpointsConfig"] =
            json!({ "enabled": true, "privateEndpoint": "10.0.0.9" });
    });
    gke.change("partial", "gke-partial", |_| {});
    ["denied", "off", "off-elsewhere", "partial"].into_iter().for_each(|id| google.projects.add(id));
    let mut faults = lock(&gke.faults);
    faults.denied.push("denied");
    faults.turned_off.push("off");
    faults.turned_off_elsewhere.push("off-elsewhere");
    faults.missing_a_zone.push("partial");
}
