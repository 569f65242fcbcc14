//! `omega credential`: issues, lists, renews and revokes the identities that may use the cell.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand, ValueEnum};
use futures_util::TryFutureExt;
use omega_core::credentials;
use omega_core::credentials::Permissions;
use omega_core::{Config, Query, Role, Timestamp, format_time, kind, now};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::connect;
use crate::output::{self, Encoding, Table};

/// The credential in `admin.conf`. It has no object until it is first renewed or revoked.
const FOUNDER: &str = "admin";
/// `list` warns of a credential that expires within this long.
const SOON: Duration = Duration::from_secs(30 * 24 * 3600);
const NAMES_SHOWN: usize = 3;

#[derive(Subcommand)]
pub enum Credential {
    /// Make an identity with a role, and write the file that its holder gives to --config
    Issue {
        name: String,
        #[arg(long)]
        role: RoleWord,
        /// The namespaces of a user
        #[arg(short, long = "namespace", value_name = "NAME,...", value_delimiter = ',', alias = "namespaces")]
        namespaces: Vec<String>,
        /// The scheduler, the node or the controllers that it is for [default: NAME, or the built-in controllers]
        #[arg(long = "as", value_name = "NAME,...", value_delimiter = ',', aliases = ["node", "scheduler"])]
        acts_as: Vec<String>,
        /// Let a user or a controller submit host processes, host mounts and privileged containers, and so control the nodes
        #[arg(long)]
        allow_host: bool,
        /// Let a user ask for any priority up to that of this PriorityClass [default: the classes below production]
        #[arg(long, value_name = "CLASS", value_parser = NonEmptyStringValueParser::new())]
        max_priority: Option<String>,
        /// Give the credential to the pods whose serviceAccountName is ACCOUNT, and write no file
        #[arg(long, value_name = "NAMESPACE/ACCOUNT", conflicts_with_all = ["valid_for", "out"])]
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        service_account: Option<String>,
        #[command(flatten)]
        validity: Validity,
        #[command(flatten)]
        file: File,
    },
    /// Show each credential's role and when it expires
    List {
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Encoding>,
    },
    /// Give a credential a new key and certificate; running programs take them up from the file
    Renew {
        name: String,
        /// End its earlier certificates now, instead of when they expire
        #[arg(long)]
        revoke_older: bool,
        #[command(flatten)]
        validity: Validity,
        #[command(flatten)]
        file: File,
    },
    /// End a credential now, on every member and for open connections too
    Revoke {
        name: String,
        /// End only its earlier certificates, and keep the newest
        #[arg(long)]
        older: bool,
        /// Even if that leaves no admin
        #[arg(long)]
        force: bool,
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Encoding>,
    },
    /// When no admin can get in: use a member's data folder to write a file that is an admin for 15 minutes
    Recover {
        /// The folder of a member of the cell; its store may be running
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
        /// Where to write the configuration [default: recovery.conf]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Encoding>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum RoleWord {
    /// Does everything
    Admin,
    /// Reads all but Secrets and credentials
    Viewer,
    /// Reads and writes in its namespaces
    User,
    /// Places the pods of one scheduler name
    Scheduler,
    /// Reads and writes every object, but places no pod
    Controller,
    /// Runs one node
    Agent,
}

impl RoleWord {
    fn role(self) -> Role {
        match self {
            RoleWord::Admin => Role::Admin,
            RoleWord::Viewer => Role::Viewer,
            RoleWord::User => Role::User,
            RoleWord::Scheduler => Role::Scheduler,
            RoleWord::Controller => Role::Controller,
            RoleWord::Agent => Role::Agent,
        }
    }
}

#[derive(Args)]
pub struct Validity {
    /// How long the certificate lasts
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = humantime::parse_duration)]
    valid_for: Duration,
}

#[derive(Args)]
pub struct File {
    /// Where to write the configuration [default: NAME.conf]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl File {
    fn path(&self, name: &str) -> PathBuf {
        self.out.clone().unwrap_or_else(|| format!("{name}.conf").into())
    }

    /// Fails unless the file is new or already belongs to the credential `name`.
    fn check_is_new_or_of(&self, name: &str) -> Result<()> {
        let path = self.path(name);
        let is_its_own = Config::load(Some(&path)).is_ok_and(|old| old.credential() == name);
        let remedy = "name a new file, or the one that it has now, with --out";
        ensure!(is_its_own || !path.exists(), "{} is not a file of {name:?}; {remedy}", path.display());
        Ok(())
    }

    /// Writes the configuration that `ask` returns. The file is created before the store is asked, so that no
    /// certificate is issued only to be lost. It is readable only by its owner, and appears atomically, because a
    /// running program may read it at any moment.
    async fn write(&self, name: &str, ask: impl Future<Output = Result<(String, Timestamp)>>) -> Result<()> {
        let path = self.path(name);
        let unwritable = || format!("cannot write {}", path.display());
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = NamedTempFile::with_prefix_in(".omega-partial-", folder).with_context(unwritable)?;
        let (config, expires) = ask.await?;
        file.write_all(config.as_bytes()).and_then(|()| file.as_file().sync_all()).with_context(unwritable)?;
        file.persist(&path).with_context(unwritable)?;
        let (path, expires) = (path.to_string_lossy(), format_time(expires));
        output::print(match self.output {
            Some(encoding) => encoding.encode(&json!({"name": name, "config": path, "expires": expires})),
            None => format!("wrote {} for {name}, valid until {expires}\n", output::text::printable(&path)),
        })
    }
}

impl Credential {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        match self {
            Credential::Issue {
                name,
                role,
                namespaces,
                mut acts_as,
                allow_host,
                max_priority,
                service_account,
                validity,
                file,
            } => {
                let (path, role) = (file.path(&name), role.role());
                let would_overwrite = service_account.is_none() && path.exists();
                ensure!(!would_overwrite, "{} exists; name a new file with --out", path.display());
                if role == Role::Controller && acts_as.is_empty() {
                    ensure!(
                        allow_host,
                        "the built-in controllers make the pods of everybody's workloads, host processes too; add \
                         --allow-host, or name a controller of your own with --as"
                    );
                    acts_as = omega_controllers::all().iter().map(|controller| controller.name().into()).collect();
                }
                let client = connect(config).await?;
                let permissions = Permissions { role, namespaces, acts_as, allow_host, max_priority };
                if let Some(account) = service_account {
                    credentials::issue_to_account(&client, &name, permissions, &account).await?;
                    let text = format!("issued {name} to the service account {account}\n");
                    let fields = json!({"name": name, "serviceAccount": account});
                    return output::print(file.output.map_or(text, |encoding| encoding.encode(&fields)));
                }
                let ask = credentials::issue(&client, &name, permissions, validity.valid_for);
                file.write(&name, ask.err_into()).await
            }
            Credential::Renew { name, revoke_older, validity, file } => {
                file.check_is_new_or_of(&name)?;
                let client = connect(config).await?;
                file.write(&name, credentials::renew(&client, &name, revoke_older, validity.valid_for).err_into()).await
            }
            Credential::Revoke { name, older, force, output } => {
                credentials::revoke(&connect(config).await?, &name, older, force).await?;
                let text = format!("revoked {}{name}\n", if older { "the earlier certificates of " } else { "" });
                let fields = json!({"name": name, "revoked": if older { "older" } else { "all" }});
                output::print(output.map_or(text, |encoding| encoding.encode(&fields)))
            }
            Credential::Recover { data, out, output } => {
                let (file, name) = (File { out, output }, "recovery");
                file.check_is_new_or_of(name)?;
                file.write(name, async { Ok(omega_store::recover(&data)?) }).await?;
                let path = file.path(name);
                output::note(format!("next: omega --config {} credential renew {FOUNDER}", path.display()));
                Ok(())
            }
            Credential::List { output } => list(config, output).await,
        }
    }
}

async fn list(config: Option<&Path>, output: Option<Encoding>) -> Result<()> {
    let (objects, _) = connect(config).await?.list(Query::kind(kind::CREDENTIAL)).await?;
    let founder = json!({
        "role": "admin", "namespaces": [], "actsAs": [FOUNDER], "allowHost": true, "certificates": [{"expires": u64::MAX}],
    });
    let stored = objects.iter().map(|object| (object.name().as_str(), object.body().to_value()["spec"].take()));
    let mut specs = std::collections::BTreeMap::from([(FOUNDER, founder)]);
    specs.extend(stored);
    let summaries: Vec<Value> = specs.into_iter().map(|(name, spec)| summary(name, spec, now())).collect();
    for it in summaries.iter().filter(|it| it["status"] == "expiring") {
        let [name, expires] = ["name", "expires"].map(|field| output::text::plain(&it[field]));
        output::warning(format!("{name} expires at {expires}; run `omega credential renew {name}`"));
    }
    output::print(match output {
        Some(encoding) => encoding.encode(&output::list_of(summaries)),
        None => table(&summaries),
    })
}

/// Returns a credential's summary. `expires` is when its newest certificate expires, and `older` lists when the earlier
/// ones that are still valid do.
fn summary(name: &str, mut spec: Value, now: Timestamp) -> Value {
    let certificates = spec["certificates"].take();
    let ends = certificates.as_array().into_iter().flatten().filter_map(|certificate| certificate["expires"].as_u64());
    let mut ends: Vec<Timestamp> = ends.map(Timestamp).collect();
    // A service account's certificates are not listed, and end only with their pods.
    let newest = if spec["serviceAccount"].is_null() { ends.pop() } else { Some(Timestamp(u64::MAX)) };
    let in_words = |end: Timestamp| if end.0 == u64::MAX { "never".into() } else { format_time(end) };
    if let Some(fields) = spec.as_object_mut() {
        fields.remove("certificates");
    }
    spec["name"] = json!(name);
    spec["expires"] = json!(newest.map(in_words));
    spec["older"] = ends.into_iter().filter(|end| *end > now).map(in_words).collect();
    spec["status"] = json!(match newest {
        None => "revoked",
        Some(end) if end <= now => "expired",
        Some(end) if end.since(now) < SOON => "expiring",
        Some(_) => "ok",
    });
    spec
}

fn table(summaries: &[Value]) -> String {
    let mut table = Table::default();
    table.row(["NAME", "ROLE", "FOR", "HOST", "EXPIRES", "STATUS", "MAX-PRIORITY"]);
    for it in summaries {
        let text = |field: &str| it[field].as_str().unwrap_or("-").to_owned();
        let scope = match it["role"].as_str() {
            Some("user") => first_few(&it["namespaces"]),
            Some("admin" | "viewer") => "-".into(),
            _ => first_few(&it["actsAs"]),
        };
        let host = if it["allowHost"] == true { "yes" } else { "no" };
        let status = match it["older"].as_array().map_or(0, Vec::len) {
            0 if it["serviceAccount"].is_null() => text("status"),
            0 => format!("{}, for the service account {}", text("status"), text("serviceAccount")),
            older => format!("{}, with {}", text("status"), output::text::counted(older, "older certificate")),
        };
        table.row([text("name"), text("role"), scope, host.into(), text("expires"), status, text("maxPriority")]);
    }
    table.take()
}

/// Joins the first few names. The built-in controllers alone would make the table twice as wide as a terminal, and the
/// JSON has all of them.
fn first_few(names: &Value) -> String {
    let names = Vec::from_iter(names.as_array().into_iter().flatten().filter_map(Value::as_str));
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(","), rest.len()),
        _ => names.join(","),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_of_names_is_cut() {
        assert_eq!(first_few(&json!(["a", "b", "c"])), "a,b,c");
        assert_eq!(first_few(&json!(["a", "b", "c", "d", "e"])), "a,b,c and 2 more");
    }

    #[test]
    fn says_how_a_credential_stands_by_its_newest_certificate() {
        let day = |number: u64| number * 24 * 3600 * 1000;
        for (ends, status, older) in [
            (vec![u64::MAX], "ok", 0),
            (vec![day(5), day(20), day(99)], "ok", 1),
            (vec![u64::MAX, day(39)], "expiring", 1),
            (vec![day(10)], "expired", 0),
            (vec![], "revoked", 0),
        ] {
            let certificates = Vec::from_iter(ends.iter().map(|end| json!({"expires": end})));
            let it = summary("a", json!({"certificates": certificates}), Timestamp(day(10)));
            assert_eq!((it["status"].as_str(), it["older"].as_array().map(Vec::len)), (Some(status), Some(older)));
        }
    }
}
