//! Leader election for users' own programs, on the store's leases.

use std::time::Duration;

use omega_cell::{Group, Key, Rule, kind};

use crate::session::random_number;
use crate::{Client, Error, Lease, Result};

/// How often a candidate checks whether the leader has gone.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// The leadership of one election. Dropping it lets the term run out; [`Leadership::resign`] ends it at once.
///
/// A leader that is paused can lose the leadership without knowing it. So guard what it writes to the cell with
/// [`Leadership::guard`], and have other systems refuse any [`Leadership::fencing_number`] below the highest they saw.
///
/// ```no_run
/// use std::time::Duration;
///
/// use omega_client::{Client, Config, Draft, Group, Key};
///
/// # async fn example() -> omega_client::Result<()> {
/// let client = Client::connect(&Config::load(None)?).await?;
/// let lead = client.campaign("reports", "worker-1", Duration::from_secs(5)).await?;
/// let note = Draft::new(Key::new("Note", "default", format!("by-{}", lead.fencing_number())), serde_json::json!({}));
/// tokio::select! {
///     () = lead.lost() => {}
///     written = client.commit_group(lead.guard(Group::new().create(note))) => drop(written?),
/// }
/// lead.resign().await
/// # }
/// ```
pub struct Leadership(Lease);

impl Client {
    /// Waits until this program leads the election with this name. `candidate` is only for people to read.
    ///
    /// If the leader dies, the next candidate takes over after `term`, which is rounded down to whole seconds and is at
    /// least one.
    pub async fn campaign(&self, election: &str, candidate: &str, term: Duration) -> Result<Leadership> {
        let key = Key::new(kind::LEASE, "", format!("election.{election}"));
        // Two programs that give one name must not take each other's lease for their own.
        let holder = format!("{candidate}/{:016x}", random_number());
        loop {
            let held_by_another =
                self.get(&key).await.map(|lease| lease.is_some_and(|lease| !crate::lease::is_held_by(&lease, &holder)));
            let taken = match held_by_another {
                Ok(false) => self.hold_lease(key.clone(), &holder, term).await.map(Some),
                other => other.map(|_| None),
            };
            match taken {
                Ok(Some(lease)) => return Ok(Leadership(lease)),
                Err(Error::Refused(refusal)) if matches!(refusal.rule(), Rule::Exists | Rule::Missing) => {}
                Err(error) if !error.is_transient() => return Err(error),
                _ => {}
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }
}

impl Leadership {
    /// Returns a number that is higher than that of every earlier leader, even across a restore.
    pub fn fencing_number(&self) -> u64 {
        self.0.uid().0
    }

    /// Makes `group` commit only while this program still leads.
    pub fn guard(&self, group: Group) -> Group {
        group.if_exists(self.0.uid())
    }

    /// Completes when another candidate may have taken over: the store has ended the lease, or has not confirmed it for
    /// a whole term.
    pub async fn lost(&self) {
        self.0.in_doubt().await;
    }

    /// Lets the next candidate lead now.
    pub async fn resign(self) -> Result<()> {
        self.0.release().await
    }
}
