//! Several objects on one target, and one object that moves to another.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};

use super::operated::{Operated, group_of};
use super::site::{EVERYONE, NAT, OFFICE, Site, USUAL, manifest, same};

const HYBRID: &str = "60.1.0.0/22";
const TEAM: &str = "9.9.9.9/32";

pub(super) fn tests() -> Vec<Test> {
    tests![an_exclusive_object_leaves_what_others_rely_on_and_a_former_target_is_named]
}

fn an_exclusive_object_leaves_what_others_rely_on_and_a_former_target_is_named(lab: &Lab) -> Result<()> {
    let sites = [Site::new(lab)?, Site::new(lab)?];
    let operated = Operated::new(lab, &sites)?;
    let site = &sites[0];
    let group = group_of(0);
    for range in [EVERYONE, HYBRID, TEAM] {
        site.outscale.resources().admit("sg-1", 6443, range);
    }
    let _replica = operated.start(&[])?;
    // One names the group in another way, so only its mark tells. The other is never reconciled, and has no mark.
    site.outscale.resources().tag("sg-1", "role", "api");
    let by_tags = group.replace("securityGroup: sg-1", "securityGroupTags: { role: api }");
    operated.put(manifest("hybrid", &by_tags, &format!("from: [{{ cidr: {HYBRID} }}]")))?;
    operated.reaches("hybrid", "AdmitsEveryone")?;
    operated.annotate("hybrid", "kreach.dev/paused=true")?;
    operated.put(manifest("team, annotations: { kreach.dev/paused: 'true' }", &group, "from: [{ cidr: 9.9.9.9 }]"))?;
    let exclusive = format!("{USUAL}, exclusive: true");
    operated.put(manifest("main", &group, &exclusive))?;
    operated.reaches("main", "Applied")?;
    same(site.admitted(), &[HYBRID, TEAM, NAT, OFFICE])?;

    sites[1].outscale.resources().put_group("sg-2", "vpc-1");
    operated.put(manifest("main", &group_of(1).replace("sg-1", "sg-2"), &exclusive))?;
    operated.reaches("main", "Applied")?;
    operated.annotate("main", "kreach.dev/paused=true")?;
    operated.reaches("main", "Paused")?;
    let conditions = operated.get("main")?["status"]["conditions"].to_string();
    ensure!(conditions.contains("the target was security group sg-1"), "{conditions}");
    Ok(())
}
