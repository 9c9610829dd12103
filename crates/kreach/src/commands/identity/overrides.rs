//! The flags that let a refused change through, and the hint that names the narrowest of them.

use std::collections::BTreeSet;

use kreach_access::identity::Refusal;

#[derive(Clone, clap::Args)]
pub(super) struct Overrides {
    /// Let one refused change through, by the digest that the refusal gives; may be repeated
    #[arg(long = "confirm", value_name = "DIGEST,…", value_delimiter = ',')]
    pub confirmed: Vec<String>,
    /// Apply the plan that is shown despite every refusal, even if it locks out you, the last administrator or nodes
    #[arg(long)]
    pub force: bool,
}

impl Overrides {
    /// For a later plan of the same run: `--force` was given for what the first plan showed, and for no more.
    pub(super) fn narrowed_to(&self, shown: &[Refusal]) -> Self {
        let shown = shown.iter().filter_map(|refusal| refusal.digest.clone());
        Self { confirmed: self.confirmed.iter().cloned().chain(shown).collect(), force: false }
    }

    pub(super) fn lets_through(&self, refusal: &Refusal) -> bool {
        self.force || refusal.digest.as_ref().is_some_and(|digest| self.confirmed.contains(digest))
    }
}

pub(super) fn way_through(refusals: &[Refusal]) -> String {
    let owners: BTreeSet<_> = refusals.iter().filter_map(|refusal| refusal.owner.as_deref()).collect();
    let guarded = refusals.iter().filter(|refusal| refusal.owner.is_none());
    let digests: Vec<_> = guarded.filter_map(|refusal| refusal.digest.as_deref()).collect();
    let mut flags: Vec<_> = owners.iter().map(|owner| format!("--take-over {owner}")).collect();
    if digests.is_empty() {
        return format!("to make these entries yours, add {}", flags.join(" "));
    }
    flags.push(format!("--confirm {}", digests.join(",")));
    format!("if that is what you want, add {}, which unlike --force allows nothing else", flags.join(" "))
}
