//! Moves what aws-auth grants to access entries, one principal at a time. aws-auth itself is never changed, so a run
//! that is cut short leaves everyone else as they were, and the next run carries on.

use std::time::Duration;

use kreach_aws_auth::principal::Kind;
use kreach_aws_auth::{Ledger, flaws};
use kreach_net::{Backoff, Failure, FailureKind};
use serde::Serialize;
use tokio::time::Instant;

use super::entries::{self, Lookup, Lookups};
use super::evidence::Evidence;
use super::grants::Grants;
use super::guards::Guards;
use super::overrides::Overrides;
use super::{Access, AwsAuth, Backend, Change, ClusterHandle, Flaw, Mode, Observed, Principal, Reason, Refusal};

/// How long EKS may take to show new entries, and to honour them.
const SETTLING: Duration = Duration::from_secs(90);

/// What a migration does with one principal of aws-auth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MigrationAction {
    /// It gets an access entry.
    Move,
    /// It already has an access entry, which overrides aws-auth.
    Present,
    /// It gives nobody access today, so it gets no entry.
    Void,
    /// It has access that no entry can give, and loses it in the mode API.
    Blocked,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Step {
    pub fate: MigrationAction,
    /// A principal, or a place in aws-auth that names none.
    pub subject: String,
    /// What aws-auth gives.
    pub before: Option<Access>,
    /// What the access entry gives.
    pub after: Option<Access>,
    pub note: Option<String>,
    /// The entry keeps the owner that it has in aws-auth.
    #[serde(skip)]
    owner: Option<String>,
    /// The ARN of a dead access entry that the new one replaces.
    #[serde(skip)]
    dead_entry: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Migration {
    /// The mode that the cluster is in.
    pub mode: Mode,
    pub steps: Vec<Step>,
}

impl Migration {
    pub fn with(&self, fate: MigrationAction) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(move |step| step.fate == fate)
    }
}

impl Step {
    fn new(fate: MigrationAction, subject: impl ToString, note: impl Into<Option<String>>) -> Self {
        Self {
            fate,
            subject: subject.to_string(),
            before: None,
            after: None,
            note: note.into(),
            owner: None,
            dead_entry: None,
        }
    }
}

impl ClusterHandle {
    /// Administrators whose entry was made without its policy. Finding them needs no Kubernetes access.
    pub async fn interrupted(&self) -> Result<Vec<String>, Failure> {
        Ok(self.unfinished_entries().await?.map(|entry| entry.principal_arn).collect())
    }

    pub async fn finish_interrupted(&self, arns: &[String]) -> Result<(), Failure> {
        for entry in self.unfinished_entries().await?.filter(|entry| arns.contains(&entry.principal_arn)) {
            self.eks_cluster()?.finish(&entry).await?;
        }
        self.observe_when(|_| true).await.map(drop)
    }

    async fn unfinished_entries(&self) -> Result<impl Iterator<Item = entries::Entry>, Failure> {
        let cluster = self.eks_cluster()?;
        Ok(cluster.entries(cluster.describe().await?.mode).await?.into_iter().filter(|entry| entry.awaits_admin_policy))
    }

    /// `known` gives the real paths of roles that cannot be looked up.
    pub async fn plan_migration(&self, known: &[Principal]) -> Result<Migration, Failure> {
        let cluster = self.eks_cluster()?;
        let observed = self.observe(Some(Backend::AccessEntries)).await?;
        observed.require_readable()?;
        let mut lookups: Lookups = known.iter().map(|role| (role.key(), Lookup::Found(role.with_path()))).collect();
        let mut unknown: Vec<_> = observed.aws_auth.live().into_iter().map(|(principal, _)| principal).collect();
        unknown
            .retain(|principal| observed.entry(&principal.key()).is_none() && !lookups.contains_key(&principal.key()));
        lookups.extend(cluster.look_up(unknown, observed.account()).await?);
        plan(&observed, &lookups)
    }

    /// The reasons not to switch to `mode` after the steps of `migration`. Each refusal has a digest.
    pub async fn migration_refusals(&self, migration: &Migration, mode: Mode) -> Result<Vec<Refusal>, Failure> {
        let observed = self.observe(Some(Backend::AccessEntries)).await?;
        let mut evidence = Evidence::default();
        self.read_bindings(&mut evidence).await;
        Ok(refusals(&observed, &evidence, self.caller().await?.as_ref(), migration, mode))
    }

    /// Creates the entries, and gives a message for each that EKS refused. Then checks that EKS shows the others as
    /// planned, and that the caller still gets in.
    pub async fn migrate(&self, migration: &Migration) -> Result<Vec<String>, Failure> {
        let mut failures = Vec::new();
        let mut made = Vec::new();
        for Step { subject, after, owner, dead_entry, .. } in migration.with(MigrationAction::Move) {
            let (Ok(principal), Some(access)) = (subject.parse::<Principal>(), after) else { continue };
            match self.eks_cluster()?.create(subject, access, owner.as_deref(), dead_entry.as_deref()).await {
                Ok(()) => made.push((principal.key(), access)),
                Err(failure) => failures.push(format!("{subject}: {}", failure.one_line())),
            }
        }
        let shows = |observed: &Observed| {
            made.iter().all(|(key, access)| observed.entry(key).is_some_and(|entry| entry.access.is_same(access)))
        };
        self.observe_when(shows).await?;
        Ok(failures)
    }

    /// Whether `caller` would still get in once aws-auth is ignored.
    pub async fn has_access_entry(&self, caller: &Principal) -> Result<bool, Failure> {
        Ok(self.observe(Some(Backend::AccessEntries)).await?.entry(&caller.key()).is_some())
    }

    /// Changes the authentication mode by one step, for good.
    pub async fn advance_to(&self, mode: Mode) -> Result<(), Failure> {
        self.eks_cluster()?.advance_to(mode).await
    }

    async fn observe_when(&self, is_settled: impl Fn(&Observed) -> bool) -> Result<Observed, Failure> {
        let started = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
        loop {
            let failure = match self.observe(Some(Backend::AccessEntries)).await {
                Ok(observed) if is_settled(&observed) => return Ok(observed),
                Ok(_) => {
                    Failure::unreachable("EKS does not show the new access entries yet").with_hint("run this again")
                }
                Err(failure) if failure.kind == FailureKind::Denied => failure,
                Err(failure) => return Err(failure),
            };
            if started.elapsed() > SETTLING {
                return Err(failure);
            }
            backoff.wait().await;
        }
    }
}

pub(super) fn plan(observed: &Observed, lookups: &Lookups) -> Result<Migration, Failure> {
    let aws_auth = &observed.aws_auth;
    let mut ledger = Ledger::read(&observed.config_map)?;
    let winners = aws_auth.winners();
    let mut steps = Vec::new();
    for (principal, entry) in aws_auth.live() {
        let is_random = winners[&principal.key()].iter().any(|rival| !rival.access.is_same(&entry.access));
        let step = step(observed, &principal, &entry.access, lookups.get(&principal.key()));
        let step = match step.fate {
            MigrationAction::Move if is_random => Step::new(
                MigrationAction::Blocked,
                &principal,
                "it is mapped twice, in different case; keep one".to_owned(),
            ),
            _ => step,
        };
        let mut step =
            Step { before: Some(entry.access.clone()), owner: ledger.owners.remove(&principal.key()), ..step };
        let dead = observed.dead_entries().find(|dead| dead.entry.principal.key() == principal.key());
        if let Some(dead) = dead.filter(|_| step.fate == MigrationAction::Move) {
            step.note = Some(format!("it replaces a dead access entry: {}", dead.cause));
            step.dead_entry = Some(dead.entry.principal_arn.clone());
        }
        steps.push(step);
    }
    for finding in aws_auth.void() {
        // Whether EKS honours an `sso` entry is not known, so it may be someone's only way in.
        let fate = if finding.code == "sso" { MigrationAction::Blocked } else { MigrationAction::Void };
        steps.push(Step::new(fate, finding.place, finding.message));
    }
    for (id, place) in aws_auth.accounts() {
        steps.push(Step::new(
            MigrationAction::Blocked,
            place,
            format!("no access entry admits the whole account {id}; map its principals"),
        ));
    }
    Ok(Migration { mode: observed.mode().unwrap_or(Mode::ConfigMap), steps })
}

fn step(observed: &Observed, principal: &Principal, access: &Access, lookup: Option<&Lookup>) -> Step {
    let translated = entries::translate(principal, access, observed.account());
    if let Some(entry) = observed.entry(&principal.key()) {
        let differs = !translated.is_ok_and(|wanted| wanted.is_same(&entry.access));
        let note = differs.then(|| "its access entry differs from aws-auth, and already overrides it".to_owned());
        return Step {
            after: Some(entry.access.clone()),
            ..Step::new(MigrationAction::Present, &entry.principal_arn, note)
        };
    }
    let ask_for_path = "its path cannot be looked up in another account; give its full ARN with --principal";
    let (arn, note) = match lookup {
        Some(Lookup::Found(arn)) => (arn.clone(), None),
        Some(Lookup::Missing) => {
            return Step::new(MigrationAction::Void, principal, "IAM has no such principal".to_owned());
        }
        None if principal.kind != Kind::Role => (principal.to_string(), None),
        // These always have a path.
        None if ["AWSReservedSSO_", "AWSServiceRoleFor"].iter().any(|prefix| principal.name.starts_with(prefix)) => {
            return Step::new(MigrationAction::Blocked, principal, ask_for_path.to_owned());
        }
        None => (principal.to_string(), Some(format!("assumed to have no path: {ask_for_path} if EKS refuses it"))),
    };
    if let Some(flaw) = flaws::of(&arn, access).into_iter().find(Flaw::is_error) {
        return Step::new(MigrationAction::Blocked, arn, flaw.to_string());
    }
    match entries::refuse_service_linked(&arn).and(translated) {
        Ok(after) => Step { after: Some(after), ..Step::new(MigrationAction::Move, arn, note) },
        Err(why) => Step::new(MigrationAction::Blocked, arn, why),
    }
}

pub(super) fn refusals(
    observed: &Observed,
    evidence: &Evidence,
    caller: Option<&Principal>,
    migration: &Migration,
    mode: Mode,
) -> Vec<Refusal> {
    let creation = |step: &Step| Some(Change::new(step.subject.parse().ok()?, None, step.after.clone()));
    let creations: Vec<_> = migration.with(MigrationAction::Move).filter_map(creation).collect();
    let ends_aws_auth = mode == Mode::Api && !observed.ignores_aws_auth();
    let remaining = if ends_aws_auth { &AwsAuth::default() } else { &observed.aws_auth };
    let after = Grants::with_aws_auth(observed, remaining).changed(Backend::AccessEntries, &creations);
    let guards = Guards::new(observed, evidence, caller);
    let overrides = Overrides { force: false, confirmed: &[], spent: &[] };
    let before = guards.before();

    let mut objections = guards.objections(&after);
    // EKS gives the cluster's creator an entry at the first step, so that is judged before the second.
    objections.retain(|objection| objection.code != "administrator" || observed.mode() != Some(Mode::ConfigMap));
    let mut refusals: Vec<_> = objections.iter().map(|it| overrides.refusal(it, &before, &after, "")).collect();
    if !ends_aws_auth {
        return refusals;
    }
    let mut refuse = |message: String| {
        let digest = overrides.digest(&message);
        refusals.push(Refusal { reason: Reason::Guarded, ..Refusal::unplaced(message) }.with_digest(digest));
    };
    for Step { subject, note, .. } in migration.with(MigrationAction::Blocked) {
        refuse(format!("{subject}: {}", note.as_deref().unwrap_or_default()));
    }
    let relies_on_entries = migration.with(MigrationAction::Present).next().is_some();
    if relies_on_entries && observed.eks.as_ref().is_some_and(|eks| eks.unchecked.is_some()) {
        refuse("anyone whose access entry is dead, which takes iam:GetRole and iam:GetUser to tell".to_owned());
    }
    refusals
}
