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
        if report.is_open_to_all() {
            output::warning("every login, or anyone with none, is an administrator or can become one");
        }
        let has_finding = report.is_open_to_all() || report.principals.iter().any(is_gone);
        match report.iam_fault.map(|fault| Error::from(fault).within("cannot tell which principals still exist")) {
            Some(error) if !has_finding => return Err(error),
            fault => fault.iter().for_each(output::warning),
        }
        Ok(found_if(has_finding))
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
        for (who, grants) in [("Every login", &report.everyone), ("\nWithout a login", &report.anonymous)] {
            lines.push(format!(
                "{who}{}",
                mark(grants.iter().any(Grant::makes_admin), grants.iter().any(Grant::leads_to_admin))
            ));
            lines.extend(grants.iter().flat_map(|grant| self.grant(grant)));
        }
        let count = |is_counted: fn(&Holder) -> bool| report.principals.iter().filter(|it| is_counted(it)).count();
        lines.push(format!(
            "\nPrincipals: {}. Administrators: {}, and {} who can become one. Gone from IAM: {}.",
            report.principals.len(),
            count(|holder| holder.admin),
            count(|holder| holder.can_become_admin),
            count(is_gone),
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

fn mark(is_admin: bool, can_become_admin: bool) -> &'static str {
    match (is_admin, can_become_admin) {
        (true, _) => "  ADMINISTRATOR",
        (_, true) => "  CAN BECOME ADMINISTRATOR",
        _ => "",
    }
}

fn heading(Holder { arn, login, iam, admin, can_become_admin, .. }: &Holder) -> Vec<String> {
    let mut lines = vec![format!("{arn}{}", mark(*admin, *can_become_admin))];
    match iam {
        InIam::Exists => {}
        InIam::Gone { reason } => lines.push(format!("  GONE FROM IAM: {reason}")),
        InIam::Unchecked => lines.push("  not checked in IAM".to_owned()),
    }
    lines.push(format!("  becomes {}, by {}", login.access, login.source));
    lines.extend(login.rivals.iter().map(|rival| format!("  or what {rival} gives, which differs only in case")));
    lines
}
