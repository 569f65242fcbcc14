//! `omega credential`: issues, lists, renews and revokes the identities that may use the cell.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use omega_client::{Config, Group, Key, Object, Query, Role, Timestamp, format_time, kind, now};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::connect;
use crate::output::{self, Encoding, Table};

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
        /// Let a user submit host processes, host mounts and privileged containers, and so control the nodes
        #[arg(long)]
        allow_host: bool,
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
        file: File,
    },
    /// End a credential now, on every member and for open connections too
    Revoke {
        name: String,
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
    /// Reads and writes every object, host processes too, but places no pod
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
pub struct File {
    /// Where to write the configuration [default: NAME.conf]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How long the certificate lasts
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = humantime::parse_duration)]
    valid_for: Duration,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl File {
    fn path(&self, name: &str) -> PathBuf {
        self.out.clone().unwrap_or_else(|| format!("{name}.conf").into())
    }

    /// The file is begun before the store is asked, so that no certificate is issued only to be lost. It appears
    /// whole, for its owner's eyes only, because a running program may read it at any moment.
    async fn write(
        &self,
        name: &str,
        ask: impl Future<Output = omega_client::Result<(String, Timestamp)>>,
    ) -> Result<()> {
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
        let client = connect(config).await?;
        match self {
            Credential::Issue { name, role, namespaces, mut acts_as, allow_host, file } => {
                let path = file.path(&name);
                ensure!(!path.exists(), "{} exists; name a new file with --out", path.display());
                if role.role() == Role::Controller && acts_as.is_empty() {
                    acts_as = omega_controllers::all().iter().map(|controller| controller.name().into()).collect();
                }
                let ask =
                    client.issue_credential(&name, role.role(), &namespaces, &acts_as, allow_host, file.valid_for);
                file.write(&name, ask).await
            }
            Credential::Renew { name, revoke_older, file } => {
                let path = file.path(&name);
                let is_its_own = Config::load(Some(&path)).is_ok_and(|old| old.credential() == name);
                let remedy = "name a new file, or the one that it has now, with --out";
                ensure!(is_its_own || !path.exists(), "{} is not a file of {name:?}; {remedy}", path.display());
                file.write(&name, client.renew_credential(&name, revoke_older, file.valid_for)).await
            }
            Credential::Revoke { name, output } => {
                let Some(object) = client.get(&Key::new(kind::CREDENTIAL, "", &name)).await? else {
                    ensure!(name != "admin", "admin.conf is the cell's own key, and cannot be revoked");
                    bail!("there is no credential {name:?}; see `omega credential list`");
                };
                client.commit_group(Group::new().delete(object.uid())).await?;
                let fields = json!({"name": name, "revoked": true});
                output::print(output.map_or(format!("revoked {name}\n"), |encoding| encoding.encode(&fields)))
            }
            Credential::List { output } => {
                let (mut objects, _) = client.list(Query::kind(kind::CREDENTIAL)).await?;
                objects.sort_by(|one, other| one.name().cmp(other.name()));
                let summaries = objects.iter().map(summary);
                output::print(match output {
                    Some(encoding) => encoding.encode(&output::list_of(summaries)),
                    None => table(summaries),
                })
            }
        }
    }
}

fn summary(credential: &Object) -> Value {
    let mut spec = credential.body().to_value()["spec"].take();
    let certificates = spec.as_object_mut().and_then(|spec| spec.remove("certificates")).unwrap_or_default();
    let ends = certificates.as_array().into_iter().flatten().filter_map(|certificate| certificate["expires"].as_u64());
    let expires = Timestamp(ends.max().unwrap_or_default());
    spec["name"] = json!(credential.name());
    spec["expires"] = json!(format_time(expires));
    spec["expired"] = json!(expires <= now());
    spec
}

fn table(summaries: impl Iterator<Item = Value>) -> String {
    let mut table = Table::default();
    table.row(["NAME", "ROLE", "FOR", "HOST", "EXPIRES"]);
    for it in summaries {
        let text = |field: &str| output::text::plain(&it[field]);
        let scope = match it["role"].as_str() {
            Some("user") => &it["namespaces"],
            Some("admin" | "viewer") => &Value::Null,
            _ => &it["actsAs"],
        };
        let scope: Vec<&str> = scope.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let host = if it["allowHost"] == true { "yes" } else { "no" };
        let expires = text("expires") + if it["expired"] == true { " (expired)" } else { "" };
        table.row([text("name"), text("role"), scope.join(","), host.into(), expires]);
    }
    table.take()
}
