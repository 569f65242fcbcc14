//! Service accounts: credentials that are held by pods.
//!
//! Invariant: a pod's certificate is recorded nowhere. What it names is enough to tell from the cell whether it is
//! valid.

use std::fmt;

use omega_cell::{CellState, Key, Object, Timestamp, Uid, kind};

use super::credential::check_key;
use super::{Credential, Grant, credential_key};

/// The account of every pod that names none.
const DEFAULT_ACCOUNT: &str = "default";
const AUTOMOUNT: &str = "automountServiceAccountToken";

pub fn check_account(account: &str) -> Result<(), String> {
    let (namespace, name) = account.split_once('/').ok_or("write the service account as NAMESPACE/ACCOUNT")?;
    if name == DEFAULT_ACCOUNT {
        let remedy = "choose another name, and put it in the serviceAccountName of the pods that need the role";
        return Err(format!("the account {DEFAULT_ACCOUNT} is that of every pod that names none; {remedy}"));
    }
    check_key(Key::pod(namespace, name)).map_err(|problem| format!("the service account's {problem}"))
}

pub fn credential_of_account<'a>(cell: &'a CellState, account: &str) -> Option<&'a Object> {
    // Most credentials are agents', and looking at their text is far quicker than parsing it.
    let likely = cell.unordered(kind::CREDENTIAL).filter(|object| object.body().json().contains(account));
    let is_its =
        |object: &&Object| Credential::read(object).and_then(|it| it.service_account).as_deref() == Some(account);
    likely.filter(is_its).min_by_key(|object| object.uid())
}

/// Returns `NAMESPACE/ACCOUNT`, unless the pod names no account or automounting is off. The pod's own setting
/// overrides its ServiceAccount's.
fn account_of(pod: &Object, cell: &CellState) -> Option<String> {
    let spec = &pod.body().to_value()["spec"];
    let mut names = ["serviceAccountName", "serviceAccount"].into_iter().filter_map(|field| spec[field].as_str());
    let name = names.find(|name| !name.is_empty())?;
    let namespace = &pod.key().namespace;
    let of_account = || cell.get(&Key::new("ServiceAccount", namespace, name))?.body().to_value()[AUTOMOUNT].as_bool();
    spec[AUTOMOUNT].as_bool().or_else(of_account).unwrap_or(true).then(|| format!("{namespace}/{name}"))
}

/// What a pod's certificate names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodPass {
    /// The cell's epoch, which is needed because a restored cell gives out uids again.
    epoch: u64,
    pod: Uid,
    created: Timestamp,
    /// The credential's uid, which is needed because a later credential of the same name may have another role.
    credential: Uid,
    credential_name: String,
}

impl PodPass {
    pub fn of(pod: &Object, cell: &CellState, epoch: u64) -> Option<PodPass> {
        let credential = credential_of_account(cell, &account_of(pod, cell)?)?;
        Some(PodPass {
            epoch,
            pod: pod.uid(),
            created: pod.created().time(),
            credential: credential.uid(),
            credential_name: credential.name().to_string(),
        })
    }

    pub fn read(text: &str) -> Option<PodPass> {
        let (numbers, name) = text.rsplit_once('/')?;
        let numbers: Vec<u64> = numbers.split('/').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let [epoch, pod, created, credential] = numbers[..] else { return None };
        let (pod, created, credential) = (Uid(pod), Timestamp(created), Uid(credential));
        Some(PodPass { epoch, pod, created, credential, credential_name: name.into() })
    }

    pub fn credential_name(&self) -> &str {
        &self.credential_name
    }

    /// Returns what the certificate's bearer may do. A placed pod's spec is fixed, so its account need not be looked at
    /// again.
    pub fn prove(&self, cell: &CellState, epoch: u64) -> Result<Grant, String> {
        if self.epoch != epoch {
            return Err("this pod's certificate is from the other side of a restore; replace the pod".into());
        }
        if !cell.object(self.pod).is_some_and(|pod| pod.created().time() == self.created && pod.may_be_running()) {
            return Err("this certificate is that of a pod which has ended".into());
        }
        let name = &self.credential_name;
        let object = cell.get(&credential_key(name)).filter(|object| object.uid() == self.credential);
        let revoked =
            || format!("this pod's credential {name} is revoked; ask an admin to issue it again, and replace the pod");
        object.and_then(Credential::read).map(|credential| credential.grant).ok_or_else(revoked)
    }
}

impl fmt::Display for PodPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PodPass { epoch, pod, created, credential, credential_name } = self;
        write!(f, "{epoch}/{pod}/{created}/{credential}/{credential_name}")
    }
}

#[cfg(test)]
mod tests {
    use omega_core::testing::{TestCell, pod};
    use omega_core::{Draft, Group};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_follows_its_account_on_automounting_unless_it_says_itself() {
        for (of_pod, of_account, expected) in [
            (None, None, true),
            (None, Some(false), false),
            (Some(true), Some(false), true),
            (Some(false), None, false),
        ] {
            let spec = json!({"containers": [{}], "serviceAccountName": "robot", AUTOMOUNT: of_pod});
            let account = Draft::new(Key::new("ServiceAccount", "default", "robot"), json!({AUTOMOUNT: of_account}));
            let (mut cell, draft) = (TestCell::new(), Draft::new(Key::pod("default", "a"), json!({"spec": spec})));
            cell.commit(Group::new().create(account).create(draft)).unwrap();
            assert_eq!(
                account_of(cell.object("Pod", "a"), cell.state()).is_some(),
                expected,
                "{of_pod:?} {of_account:?}"
            );
        }
    }

    #[test]
    fn a_pass_holds_only_for_its_own_history_pod_and_credential() {
        let (mut cell, mut draft) = (TestCell::new(), pod("a node=n1"));
        let mut body = draft.body.to_value();
        body["spec"]["serviceAccountName"] = json!("robot");
        draft.body = body.into();
        let (grant, service_account) = (Grant::of_admin("robot"), Some("default/robot".into()));
        let credential = Credential { grant: grant.clone(), certificates: Vec::new(), service_account };
        cell.add_node("n1").commit(Group::new().create(draft).create(credential.draft("robot"))).unwrap();

        let pass = PodPass::of(cell.object("Pod", "a"), cell.state(), 1).unwrap();
        assert_eq!(PodPass::read(&pass.to_string()).unwrap().prove(cell.state(), 1), Ok(grant));
        for (other, expected) in [
            (PodPass { epoch: 2, ..pass.clone() }, "restore"),
            (PodPass { pod: Uid(99), ..pass.clone() }, "has ended"),
            (PodPass { created: Timestamp(pass.created.0 + 1), ..pass.clone() }, "has ended"),
            (PodPass { credential: Uid(99), ..pass.clone() }, "revoked"),
        ] {
            assert!(other.prove(cell.state(), 1).unwrap_err().contains(expected), "{other}");
        }
    }
}
