//! The commands that operate the store: `init`, `member`, `verify`, `backup` and `restore`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use omega_core::format_time;
use omega_core::members;
use omega_core::members::StoreMember;
use omega_store::{NewFolder, RestoredCredential};
use serde_json::{Value, json};

use crate::connect;
use crate::output::{self, Encoding, Table};

const SHOWN_HASH_CHARS: usize = 16;

#[derive(Subcommand)]
pub enum Operate {
    /// Make the credentials and data folders of a cell with several members
    Init {
        /// Where each member will listen; three or five are usual
        #[arg(long, value_name = "ADDR,ADDR,ADDR", value_delimiter = ',', required = true)]
        members: Vec<String>,
        /// A new folder for admin.conf, and for store-1, store-2 and so on
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// List, add or remove the store's members
    #[command(subcommand)]
    Member(Member),
    /// Compare the members' states at one revision, and name one that differs
    Verify(Format),
    /// Write the cell's state, journal and credentials to a file, while it serves
    Backup {
        file: PathBuf,
        /// For a cell that has lost its majority: take what the first member that answers has applied
        #[arg(long)]
        without_leader: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Make the data folder of a one-member cell from a backup
    Restore {
        file: PathBuf,
        /// A new folder
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub enum Member {
    /// Show each member's role, revision and certificate, or why it does not answer
    List(Format),
    /// Add a member, and make its data folder; it gets its vote once it runs and has caught up
    Add {
        /// Where it will listen
        address: String,
        /// A new folder, for `omega store --data` on its machine
        #[arg(long, value_name = "DIR", alias = "data")]
        out: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Remove a member for good
    Remove {
        /// Its id or its address
        member: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct Format {
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Format {
    fn print(&self, text: String, fields: Value) -> Result<()> {
        output::print(self.output.map_or(text, |encoding| encoding.encode(&fields)))
    }
}

impl Operate {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        match self {
            Operate::Init { members, out, format } => {
                let (folders, admin) = (omega_store::init(&members, &out)?, out.join("admin.conf"));
                let starts = folders
                    .iter()
                    .zip(&members)
                    .map(|(folder, at)| format!("for {at}: omega store --data {}\n", folder.display()));
                let text = format!("{}for clients: OMEGA_CONFIG={}\n", starts.collect::<String>(), admin.display());
                format.print(text, json!({"config": admin.to_string_lossy(), "folders": Vec::from_iter(folders.iter().map(|it| it.to_string_lossy()))}))
            }
            Operate::Member(member) => member.run(config).await,
            Operate::Verify(format) => verify(config, &format).await,
            Operate::Backup { file, without_leader, format } => {
                let bytes = backup(config, &file, without_leader).await?;
                let text = format!(
                    "wrote {} ({bytes} bytes); it holds the cell's keys and Secrets, so guard it\n",
                    file.display()
                );
                format.print(text, json!({"file": file.to_string_lossy(), "bytes": bytes}))
            }
            Operate::Restore { file, data, format } => {
                let omega_store::Restored { revision, time, objects, epoch, credentials, .. } =
                    omega_store::restore(&file, &data)?;
                let (time, objects_in_words) = (format_time(time), output::text::counted(objects, "object"));
                let text = format!(
                    "restored revision {revision} of {time}, with {objects_in_words}\n\
                     {}\
                     stop all old members, then: omega store --data {} --listen ADDR\n",
                    describe_credentials(&credentials),
                    data.display()
                );
                let credentials: Vec<Value> = credentials.iter().map(credential_to_json).collect();
                format.print(text, json!({"revision": revision, "time": time, "objects": objects, "epoch": epoch, "credentials": credentials}))
            }
        }
    }
}

fn describe_credentials(credentials: &[RestoredCredential]) -> String {
    if credentials.is_empty() {
        return "no credential is valid in it; get in with `omega credential recover`\n".into();
    }
    let mut text = String::from("these credentials are valid again; revoke any that was revoked after the backup:\n");
    for RestoredCredential { name, role, certificates, service_account, .. } in credentials {
        let holders = match service_account {
            Some(account) => format!("the pods of {account}"),
            None => output::text::counted(*certificates, "certificate"),
        };
        text += &format!("  {name} ({role}, {holders})\n");
    }
    text
}

fn credential_to_json(credential: &RestoredCredential) -> Value {
    let RestoredCredential { name, role, certificates, service_account, .. } = credential;
    json!({"name": name, "role": role.as_str(), "certificates": certificates, "serviceAccount": service_account})
}

impl Member {
    async fn run(self, config: Option<&Path>) -> Result<()> {
        let client = connect(config).await?;
        match self {
            Member::List(format) => {
                let members = members::list(&client).await?;
                if !has_leader(&members) {
                    output::warning("no member leads; a majority of the voters must be running and reach each other");
                }
                let expiry = |member: &StoreMember| member.certificate_expires.map_or("-".into(), format_time);
                let cells = |member: &StoreMember| vec![role(member).into(), revision(member), expiry(member)];
                format.print(table(&members, &["ROLE", "REVISION", "CERT-EXPIRES"], cells), list(&members))
            }
            Member::Add { address, out, format } => {
                let folder = NewFolder::at(&out)?;
                let (id, files) = members::add(&client, &address).await?;
                folder.join(&files).with_context(|| format!("member {id} was added, and has no folder; remove it"))?;
                let text =
                    format!("member {id} added as a learner\nfor {address}: omega store --data {}\n", out.display());
                format.print(text, json!({"id": id, "address": address, "folder": out.to_string_lossy()}))
            }
            Member::Remove { member, format } => {
                let members = members::list(&client).await?;
                let Some(found) = members.iter().find(|it| it.address == member || it.id.to_string() == member) else {
                    bail!("there is no member {member:?}; see `omega member list`");
                };
                members::remove(&client, found.id).await?;
                format
                    .print(format!("member {} removed\n", found.id), json!({"id": found.id, "address": found.address}))
            }
        }
    }
}

fn has_leader(members: &[StoreMember]) -> bool {
    members.iter().any(|member| member.is_leader)
}

fn role(member: &StoreMember) -> &'static str {
    match (member.is_leader, member.is_voter) {
        (true, _) => "leader",
        (false, true) => "follower",
        (false, false) => "learner",
    }
}

fn list(members: &[StoreMember]) -> Value {
    output::list_of(members.iter().map(|member| {
        let mut fields = json!(member);
        fields["role"] = json!(role(member));
        fields["certificateExpires"] = json!(member.certificate_expires.map(format_time));
        fields
    }))
}

fn revision(member: &StoreMember) -> String {
    member.revision.map_or("-".into(), |it| it.to_string())
}

fn table(members: &[StoreMember], headings: &[&str], cells: impl Fn(&StoreMember) -> Vec<String>) -> String {
    let mut table = Table::default();
    table.row([&["ID", "ADDRESS"], headings, &["STATUS"]].concat());
    for member in members {
        let status = member.problem.clone().unwrap_or("ok".into());
        table.row([vec![member.id.to_string(), member.address.clone()], cells(member), vec![status]].concat());
    }
    table.take()
}

async fn verify(config: Option<&Path>, format: &Format) -> Result<()> {
    let members = members::verify(&connect(config).await?).await?;
    let hash = |member: &StoreMember| member.hash.as_deref().unwrap_or("-").chars().take(SHOWN_HASH_CHARS).collect();
    let hashes = members.iter().map(|member| (member.id, member.hash.as_deref()));
    let (fault, mut fields) = (disagreement(hashes), list(&members));
    fields["consistent"] = json!(fault.is_none());
    format.print(table(&members, &["HASH", "REVISION"], |it| vec![hash(it), revision(it)]), fields)?;
    fault.map_or(Ok(()), |fault| bail!(fault))
}

/// Compares the members' hashes, given with their ids, and describes any fault. Only a majority of all members says
/// which state is the right one.
fn disagreement<'a>(hashes: impl ExactSizeIterator<Item = (u64, Option<&'a str>)>) -> Option<String> {
    let (all, mut by_hash) = (hashes.len(), BTreeMap::<Option<&str>, Vec<String>>::new());
    hashes.for_each(|(id, hash)| by_hash.entry(hash).or_default().push(format!("member {id}")));
    let silent = by_hash.remove(&None);
    let has_majority = by_hash.values().any(|members| members.len() > all / 2);
    by_hash.retain(|_, members| members.len() <= all / 2);
    let outliers = by_hash.values().map(|members| members.join(" and ")).collect::<Vec<_>>();
    match (has_majority, outliers.len()) {
        (true, 1..) => Some(format!(
            "the state of {} differs from the majority's; remove it, and add a new member",
            outliers.join(" and ")
        )),
        (false, 2..) => Some(format!("the states differ, and none is a majority's: {}", outliers.join("; "))),
        _ => silent.map(|silent| format!("{} could not be compared", silent.join(" and "))),
    }
}

/// Writes a backup, and returns its size. The file appears only once all of it has been read back and found whole.
async fn backup(config: Option<&Path>, file: &Path, without_leader: bool) -> Result<u64> {
    let client = connect(config).await?;
    let folder = std::path::absolute(file)?.parent().map_or("/".into(), PathBuf::from);
    let unwritable = || format!("cannot write {}", file.display());
    let partial = tempfile::NamedTempFile::with_prefix_in(".omega-partial-", &folder).with_context(unwritable)?;
    match members::backup(&client, without_leader, tokio::fs::File::from_std(partial.reopen()?)).await {
        Err(error) if !without_leader && members::list(&client).await.is_ok_and(|all| !has_leader(&all)) => {
            bail!("{error}; if the majority is lost for good, add --without-leader")
        }
        outcome => outcome?,
    }
    partial.as_file().sync_all().with_context(unwritable)?;
    omega_store::check_backup(partial.path())?;
    let written = partial.persist(file).map_err(|failure| failure.error).with_context(unwritable)?;
    std::fs::File::open(folder)?.sync_all()?;
    Ok(written.metadata()?.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_member_that_differs_only_if_a_majority_agrees() {
        for (hashes, expected) in [
            ("a", None),
            ("aaa", None),
            ("aba", Some("the state of member 2 differs")),
            ("aa-", Some("member 3 could not be compared")),
            ("a--", Some("member 2 and member 3 could not be compared")),
            ("ab-", Some("none is a majority's: member 1; member 2")),
            ("aaab-", Some("the state of member 4 differs")),
        ] {
            let hashes_by_id =
                (0..hashes.len()).map(|at| (at as u64 + 1, Some(&hashes[at..=at]).filter(|hash| *hash != "-")));
            let found = disagreement(hashes_by_id);
            assert!(
                found.as_deref().map_or(expected.is_none(), |found| expected.is_some_and(|it| found.contains(it))),
                "{hashes}: {found:?}"
            );
        }
    }
}
