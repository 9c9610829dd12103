//! `kreach identity report`: who can do what, and why.

use kreach_access::identity::{Grant, Holder, InIam, Report, Through};
use kreach_console::error::{Error, Result, found_if};
use kreach_console::output;

use super::{Target, show};

/// The built-in roles have dozens.
const USUAL_RULES: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show every rule of each role, and not only the first three
    #[arg(long)]
    all_rules: bool,
    /// Print the report as JSON, with every rule
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub(super) async fn run(self) -> Result {
        let report = self.target.with_cluster(async |cluster| Ok(cluster.report().await?)).await?;
        report.warnings.iter().for_each(output::warning);
        if self.json { output::json(&report) } else { show::lines(self.lines(&report)) }?;
        let has_gone = report.principals.iter().any(is_gone);
        match report.iam_fault.map(|fault| Error::from(fault).within("cannot tell which principals still exist")) {
            Some(error) if !has_gone => return Err(error),
            fault => fault.iter().for_each(output::warning),
        }
        Ok(found_if(has_gone))
    }

    fn lines(&self, report: &Report) -> Vec<String> {
        let mut lines = Vec::new();
        for holder in &report.principals {
            lines.extend(heading(holder));
            lines.extend(holder.grants.iter().flat_map(|grant| self.grant(grant)));
            lines.push(String::new());
        }
        for account in &report.accounts {
            lines.push(format!(
                "Every other role and user of {account} can log in under its own ARN, by mapAccounts.\n"
            ));
        }
        lines.push("Every login".to_owned());
        lines.extend(report.everyone.iter().flat_map(|grant| self.grant(grant)));
        let count = |is_counted: fn(&Holder) -> bool| report.principals.iter().filter(|it| is_counted(it)).count();
        let (admins, gone) = (count(|holder| holder.admin), count(is_gone));
        lines.push(format!(
            "\nPrincipals: {}. Administrators: {admins}. Gone from IAM: {gone}.",
            report.principals.len()
        ));
        lines
    }

    fn grant(&self, grant: &Grant) -> Vec<String> {
        let place = grant.namespace.as_ref().map_or_else(|| "everywhere".to_owned(), |name| format!("in {name}"));
        let session = grant.session.as_ref().map(|name| format!(", in a session named {name}")).unwrap_or_default();
        let through = match &grant.through {
            Through::Masters => "the group system:masters".to_owned(),
            Through::NodeAuthorizer => "the Node authorizer".to_owned(),
            Through::AccessPolicy { policy } => format!("the access policy {policy}"),
            Through::Binding { binding, role, subject } => format!("the binding {binding} of {role} to {subject}"),
        };
        let mut abilities = grant.abilities();
        if !self.all_rules && abilities.len() > USUAL_RULES + 1 {
            let more = abilities.split_off(USUAL_RULES).len();
            abilities.push(format!("and {more} more rules, which --all-rules shows"));
        }
        let abilities = abilities.into_iter().map(|ability| format!("    {ability}"));
        [format!("  {place}{session}, through {through}:")].into_iter().chain(abilities).collect()
    }
}

fn is_gone(holder: &Holder) -> bool {
    matches!(holder.iam, InIam::Gone { .. })
}

fn heading(Holder { arn, login, iam, admin, .. }: &Holder) -> Vec<String> {
    let mut lines = vec![format!("{arn}{}", if *admin { "  ADMINISTRATOR" } else { "" })];
    match iam {
        InIam::Exists => {}
        InIam::Gone { reason } => lines.push(format!("  GONE FROM IAM: {reason}")),
        InIam::Unchecked => lines.push("  not checked in IAM".to_owned()),
    }
    lines.push(format!("  becomes {}, by {}", login.access, login.source));
    lines.extend(login.rivals.iter().map(|rival| format!("  or what {rival} gives, which differs only in case")));
    lines
}
