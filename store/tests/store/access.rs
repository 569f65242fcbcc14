//! Every role, and every certificate that must not get in, against every call and operation.

use std::time::Duration;

use omega_core::credentials;
use omega_core::credentials::Permissions;
use omega_core::testing::node;
use omega_core::{
    Author, Client, Draft, Group, JournalQuery, Key, Object, Owner, Query, Role, StopReason, Uid, node_lease, now,
};
use omega_wire::peer::peer_client::PeerClient;
use omega_wire::proto::relay_input::Input;
use omega_wire::proto::store_client::StoreClient;
use omega_wire::{encode_author, encode_transaction, proto};
use serde_json::{Value, json};
use tokio_stream::{empty, iter};
use tonic::transport::{Channel, Identity};
use tonic::{Code, Status};

use crate::fixture::{Cell, create, everything, soon, until};
use crate::holders::{A_DAY, Holder, PASSWORD, channel, member_identity, object, secret};

/// Each has a letter in the tables. `root` is a user, and `jobs` a controller, with `--allow-host`.
const HOLDERS: [(char, &str, Role); 7] = [
    ('A', "boss", Role::Admin),
    ('V', "eye", Role::Viewer),
    ('U', "ann", Role::User),
    ('H', "root", Role::User),
    ('S', "service", Role::Scheduler),
    ('C', "jobs", Role::Controller),
    ('N', "n1", Role::Agent),
];

enum Ask {
    Call(&'static str),
    List(&'static str, &'static str),
    Watch(&'static str),
    KeepAlive(Uid),
    Logs(Uid),
    Exec(Uid),
    Forward(Uid),
    PodCredential(Uid),
    Claims(&'static str),
    ServeCalls(&'static str),
    ActAs(Role, &'static str),
    Write(Group),
}

/// What would change the cell is made so that it fails, but only once it has been let in.
async fn attempt(channel: Channel, ask: &Ask) -> Result<(), Status> {
    let (mut rpc, mut peer) = (StoreClient::new(channel.clone()), PeerClient::new(channel));
    let mut commit = proto::CommitRequest { epoch: 1, session: 1, sequence: 9, ..Default::default() };
    match *ask {
        Ask::Call("Hello") => drop(rpc.hello(proto::HelloRequest { may_be_stale: true }).await?),
        Ask::Call("Commit") => drop(rpc.commit(empty()).await?),
        Ask::Call("Journal") => drop(rpc.journal(proto::JournalRequest::default()).await?),
        Ask::Call("JournalSpan") => drop(rpc.journal_span(proto::JournalSpanRequest::default()).await?),
        Ask::Call("JournalStats") => drop(rpc.journal_stats(proto::JournalStatsRequest::default()).await?),
        Ask::Call("List, in the past") => {
            drop(rpc.list(proto::ListRequest { at: Some(1), ..Default::default() }).await?)
        }
        Ask::Call("Schedulers") => drop(rpc.schedulers(proto::SchedulersRequest {}).await?),
        Ask::Call("Usage") => drop(rpc.usage(proto::UsageRequest { node: "n1".into() }).await?),
        Ask::Call("AnswerCall") => drop(rpc.answer_call(empty()).await?),
        Ask::Call("ListMembers") => drop(rpc.list_members(proto::ListMembersRequest {}).await?),
        Ask::Call("AddMember") => drop(rpc.add_member(proto::AddMemberRequest::default()).await?),
        Ask::Call("RemoveMember") => drop(rpc.remove_member(proto::RemoveMemberRequest { id: 9 }).await?),
        Ask::Call("Verify") => drop(rpc.verify(proto::VerifyRequest {}).await?),
        Ask::Call("Backup") => drop(rpc.backup(proto::BackupRequest { may_be_stale: false }).await?),
        Ask::Call("Backup, stale") => drop(rpc.backup(proto::BackupRequest { may_be_stale: true }).await?),
        Ask::Call("IssueCredential") => drop(rpc.issue_credential(proto::IssueCredentialRequest::default()).await?),
        Ask::Call("RenewCredential") => drop(rpc.renew_credential(proto::RenewCredentialRequest::default()).await?),
        Ask::Call("RevokeCredential") => drop(rpc.revoke_credential(proto::RevokeCredentialRequest::default()).await?),
        Ask::Call("Append") => drop(peer.append(empty()).await?),
        Ask::Call("Ask") => drop(peer.ask(omega_wire::peer::Envelope::default()).await?),
        Ask::Call("Install") => drop(peer.install(empty()).await?),
        Ask::Call(other) => panic!("there is no call {other}"),
        Ask::List(kind, namespace) => {
            let request = proto::ListRequest { kind: kind.into(), namespace: namespace.into(), ..Default::default() };
            drop(rpc.list(request).await?)
        }
        Ask::Watch(node) => drop(rpc.watch(proto::WatchRequest { node: node.into(), ..Default::default() }).await?),
        Ask::KeepAlive(Uid(lease)) => {
            let request = proto::KeepAliveRequest { lease, ..Default::default() };
            rpc.keep_alive(iter([request])).await?.into_inner().message().await?;
        }
        Ask::Logs(Uid(pod)) => drop(rpc.logs(proto::LogRequest { pod, ..Default::default() }).await?),
        Ask::Forward(Uid(pod)) => {
            let start = proto::RelayInput::from(Input::Forward(proto::ForwardRequest { pod, port: 0 }));
            rpc.forward(iter([start])).await?.into_inner().message().await?;
        }
        Ask::Exec(Uid(pod)) => {
            let start = proto::RelayInput::from(Input::Start(proto::ExecRequest { pod, ..Default::default() }));
            rpc.exec(iter([start])).await?.into_inner().message().await?;
        }
        Ask::Claims(node) => drop(rpc.claims(proto::ClaimsRequest { node: node.to_string(), uids: Vec::new() }).await?),
        Ask::PodCredential(Uid(pod)) => drop(rpc.pod_credential(proto::PodCredentialRequest { pod }).await?),
        Ask::ServeCalls(node) => drop(rpc.serve_calls(proto::ServeCallsRequest { node: node.into() }).await?),
        Ask::ActAs(role, name) => commit.author = Some(encode_author(&Author::new(role, name))),
        Ask::Write(ref group) => commit.transaction = Some(encode_transaction(&group.clone().into())),
    }
    if matches!(ask, Ask::ActAs(..) | Ask::Write(_)) {
        // Its sequence number is early, so it passes through the log and is not executed.
        rpc.commit(iter([commit])).await?.into_inner().message().await?;
    }
    Ok(())
}

async fn is_let_in(channel: &Channel, ask: &Ask) -> bool {
    let Err(status) = soon(attempt(channel.clone(), ask)).await else { return true };
    // What TLS turns away has an error behind it.
    std::error::Error::source(&status).is_none()
        && matches!(status.code(), Code::Aborted | Code::InvalidArgument | Code::NotFound | Code::FailedPrecondition)
}

fn pod(namespace: &str, name: &str, node: Option<&str>, volumes: Value) -> Draft {
    let mut draft =
        object("Pod", namespace, name, json!({"spec": {"containers": [{"image": "a"}], "volumes": volumes}}));
    draft.node = node.map(Into::into);
    draft
}

fn lease(name: &str) -> Draft {
    object("Lease", "", name, json!({"spec": {"leaseDurationSeconds": 3600}}))
}

fn host_job(name: &str) -> Draft {
    object("Job", "shop", name, json!({"spec": {"template": {"spec": {"containers": [{"command": ["true"]}]}}}}))
}

async fn furnish(admin: &Client) {
    let volumes = json!([
        {"secret": {"secretName": "used"}},
        {"projected": {"sources": [{"configMap": {"name": "settings"}}]}},
        {"persistentVolumeClaim": {"claimName": "disk"}},
    ]);
    let drafts = [
        node("n1 cpu=4"),
        node("n2 cpu=4"),
        lease(&node_lease("n1").name),
        lease("scheduler.service.a"),
        object("PersistentVolumeClaim", "shop", "disk", json!({})),
        pod("shop", "here", Some("n1"), volumes),
        pod("bank", "there", Some("n2"), json!([{"secret": {"secretName": "used"}}])),
        secret("shop", "used"),
        secret("shop", "unused"),
        secret("bank", "used"),
        object("ConfigMap", "shop", "settings", json!({})),
        host_job("chore"),
    ];
    admin.commit_group(drafts.into_iter().fold(Group::new(), Group::create)).await.unwrap();
}

/// Each row says who is let in. `M` is a member of the store.
fn table(objects: &[Object], gone: Uid) -> Vec<(&'static str, &'static str, Ask)> {
    let find = |key: &str| objects.iter().find(|object| object.key().to_string() == key).unwrap();
    let [here, there, n1, n2, chore] =
        ["pod/shop/here", "pod/bank/there", "node/n1", "node/n2", "job/shop/chore"].map(|key| find(key).uid());
    let [node_lease, seat, credential] =
        [&*node_lease("n1").to_string(), "lease/scheduler.service.a", "credential/eye"].map(|key| find(key).uid());
    let (new, status) = (Group::new, || json!({}));
    let create = |draft| Ask::Write(new().create(draft));
    let edit = |key: &str, change: fn(&mut Draft)| {
        let mut draft = Draft::from(find(key));
        change(&mut draft);
        Ask::Write(new().if_spec_unchanged(find(key)).update(find(key).uid(), draft))
    };
    let owned_by = |owner| {
        let mut draft = pod("shop", "a", None, json!([]));
        draft.owner = Some(Owner::new(owner, "Job", "chore"));
        create(draft)
    };
    let also_owned_by = |owner| {
        let mut draft = pod("shop", "a", None, json!([]));
        draft.other_owners = Some(vec![omega_cell::OtherOwner::new(Owner::new(owner, "Job", "chore"), false)]);
        create(draft)
    };
    let mut orphan = node("n1 cpu=1");
    orphan.owner = Some(Owner::new(gone, "Job", "gone"));
    let call = |name, allowed| (name, allowed, Ask::Call(name));
    vec![
        call("Hello", "AVUHSCN"),
        call("Commit", "AUHSCN"),
        call("Journal", "AVUHSC"),
        call("JournalSpan", "AVUHSC"),
        call("JournalStats", "AVSC"),
        call("List, in the past", "AVUHSC"),
        call("Schedulers", "AVSC"),
        call("Usage", "AVUHSC"),
        call("AnswerCall", "AN"),
        call("ListMembers", "AV"),
        call("AddMember", "A"),
        call("RemoveMember", "A"),
        call("Verify", "A"),
        call("Backup", "A"),
        call("Backup, stale", "A"),
        call("IssueCredential", "A"),
        call("RenewCredential", "A"),
        call("RevokeCredential", "A"),
        call("Append", "M"),
        call("Ask", "M"),
        call("Install", "M"),
        ("List", "AVUHSCN", Ask::List("", "")),
        ("List another namespace", "AVSCN", Ask::List("Pod", "bank")),
        ("List Secrets", "AUHCN", Ask::List("secret", "shop")),
        ("List Jobs", "AVUHSC", Ask::List("Job", "shop")),
        ("List credentials", "AC", Ask::List("Credential", "")),
        ("Watch", "AVUHSC", Ask::Watch("")),
        ("Watch its node", "AVSCN", Ask::Watch("n1")),
        ("Watch another node", "AVSC", Ask::Watch("n2")),
        ("KeepAlive", "ACN", Ask::KeepAlive(node_lease)),
        ("KeepAlive for a scheduler", "ASC", Ask::KeepAlive(seat)),
        ("Logs", "AVUH", Ask::Logs(here)),
        ("Logs of another namespace", "AV", Ask::Logs(there)),
        ("Forward", "AUH", Ask::Forward(here)),
        ("Forward to another namespace", "A", Ask::Forward(there)),
        ("Forward with host access", "AH", Ask::Forward(find("pod/shop/mounts").uid())),
        ("Steer a Service", "AC", create(object("EndpointList", "shop", "a", json!({})))),
        ("Claim a subnet", "AC", create(object("NodeSubnet", "", "a", json!({})))),
        ("Exec", "AUH", Ask::Exec(here)),
        ("Exec in another namespace", "A", Ask::Exec(there)),
        ("Exec with host access", "AH", Ask::Exec(find("pod/shop/mounts").uid())),
        ("Claims", "AN", Ask::Claims("n1")),
        ("Claims of another node", "A", Ask::Claims("n2")),
        ("PodCredential", "AN", Ask::PodCredential(here)),
        ("PodCredential for another node", "A", Ask::PodCredential(there)),
        ("ServeCalls", "AN", Ask::ServeCalls("n1")),
        ("ServeCalls for another node", "A", Ask::ServeCalls("n2")),
        ("act as its scheduler", "AS", Ask::ActAs(Role::Scheduler, "service")),
        ("act as another scheduler", "A", Ask::ActAs(Role::Scheduler, "batch")),
        ("act as its controller", "AC", Ask::ActAs(Role::Controller, "jobs")),
        ("act as another controller", "A", Ask::ActAs(Role::Controller, "service")),
        ("act as one user", "AU", Ask::ActAs(Role::User, "ann")),
        ("act as another agent", "A", Ask::ActAs(Role::Agent, "n2")),
        ("act as an admin", "A", Ask::ActAs(Role::Admin, "ann")),
        ("act as the store", "", Ask::ActAs(Role::Store, "store")),
        ("create a pod", "AUHC", create(pod("shop", "a", None, json!([])))),
        ("create in another namespace", "AC", create(secret("bank", "a"))),
        ("create a host mount", "AHC", create(pod("shop", "a", None, json!([{"hostPath": {"path": "/"}}])))),
        ("create a Job of host processes", "AHC", create(host_job("a"))),
        ("create a quota", "AC", create(object("ResourceQuota", "shop", "a", json!({})))),
        ("create a priority", "AC", create(object("PriorityClass", "", "a", json!({})))),
        ("create a credential", "", create(object("Credential", "", "a", json!({})))),
        ("create its node", "ACN", create(node("n1 cpu=1"))),
        ("create another node", "AC", create(node("n3 cpu=1"))),
        ("create its scheduler's lease", "ASC", create(lease("scheduler.service.b"))),
        ("create another scheduler's lease", "AC", create(lease("scheduler.service.x.b"))),
        ("campaign in its namespace", "AUHC", create(lease("election.shop.a"))),
        ("campaign outside", "AC", create(lease("election.shop"))),
        ("name an owner", "AUHC", owned_by(here)),
        ("name an owner with host access", "AHC", owned_by(chore)),
        ("name a foreign owner", "AC", owned_by(there)),
        ("name another owner", "AUHC", also_owned_by(here)),
        ("name another owner that is foreign", "AC", also_owned_by(there)),
        ("give a pod a finalizer", "AUHC", edit("pod/shop/here", |it| it.finalizers = Some(vec!["a.io/x".into()]))),
        ("give its node a finalizer", "AC", edit("node/n1", |it| it.finalizers = Some(vec!["a.io/x".into()]))),
        ("update a pod", "AUHC", edit("pod/shop/here", |_| ())),
        ("update in another namespace", "AC", edit("pod/bank/there", |_| ())),
        ("update under a false key", "AC", Ask::Write(new().update(there, pod("shop", "a", None, json!([]))))),
        ("update to a host process", "AHC", edit("pod/shop/here", |it| it.body = host_job("a").body)),
        ("update a credential", "", edit("credential/eye", |_| ())),
        ("label its node", "ACN", edit("node/n1", |it| it.labels = it.labels.with("a", "b"))),
        (
            "give its node a restricted label",
            "AC",
            edit("node/n1", |it| it.labels = it.labels.with("node-restriction.kubernetes.io/a", "b")),
        ),
        ("change its node's spec", "AC", edit("node/n1", |it| it.body = json!({"spec": {"taints": []}}).into())),
        ("give its node an owner that is gone", "AC", create(orphan)),
        ("update its node blindly", "AC", Ask::Write(new().update(n1, find("node/n1").into()))),
        ("delete a pod", "AUHC", Ask::Write(new().delete(here))),
        ("delete in another namespace", "AC", Ask::Write(new().force_delete(there))),
        ("delete its node", "AC", Ask::Write(new().delete(n1))),
        ("delete its node's lease", "ACN", Ask::Write(new().delete(node_lease))),
        ("delete a credential", "", Ask::Write(new().delete(credential))),
        ("delete what is gone", "AUHSCN", Ask::Write(new().delete(gone))),
        ("delete what is yet to come", "A", Ask::Write(new().delete(Uid(9999)))),
        ("set a pod's status", "ACN", Ask::Write(new().set_status(here, status()))),
        ("set another node's pod's status", "AC", Ask::Write(new().set_status(there, status()))),
        ("set its node's status", "ACN", Ask::Write(new().set_status(n1, status()))),
        ("set another node's status", "AC", Ask::Write(new().set_status(n2, status()))),
        ("set a host Job's status", "AHC", Ask::Write(new().set_status(chore, status()))),
        ("set a credential's status", "A", Ask::Write(new().set_status(credential, status()))),
        ("place", "AS", Ask::Write(new().place(here, n1))),
        ("hold", "AS", Ask::Write(new().hold(here, n1, A_DAY))),
        ("release", "AS", Ask::Write(new().release(here))),
        ("evict", "ASCN", Ask::Write(new().evict(here, StopReason::Pressure))),
        ("evict from another node", "ASC", Ask::Write(new().evict(there, StopReason::Pressure))),
        ("count", "AC", Ask::Write(new().count(here))),
        ("expect in another namespace", "ASC", Ask::Write(new().if_exists(there))),
    ]
}

#[tokio::test]
async fn each_role_and_each_certificate_is_let_in_exactly_where_it_should_be() {
    let (cell, other_cell) = (Cell::start().await, Cell::start().await);
    let (admin, own) = (cell.client().await, cell.credentials());
    let (address, mut callers) = (&own.addresses[0], Vec::new());
    let expired = Holder::issued(&admin, "expired", Role::Admin, Duration::from_secs(1)).await;
    let expiry = now() + Duration::from_secs(3);
    for (letter, name, role) in HOLDERS {
        callers.push((letter, Holder::issued(&admin, name, role, A_DAY).await.channel(address)));
    }
    let revoked = Holder::issued(&admin, "revoked", Role::Admin, A_DAY).await;
    let gone = admin.get(&Key::new("Credential", "", "revoked")).await.unwrap().unwrap().uid();
    credentials::revoke(&admin, "revoked", false, false).await.unwrap();
    // The name alone must not bring the old certificate back.
    Holder::issued(&admin, "revoked", Role::Admin, A_DAY).await;
    let foreign = other_cell.credentials();
    callers.extend([
        ('M', channel(address, &own.authority, Some(member_identity(&cell.options.folder)))),
        ('0', channel(address, &own.authority, None)),
        ('f', channel(address, &own.authority, Some(Identity::from_pem(foreign.certificate, foreign.key)))),
        ('r', revoked.channel(address)),
        ('e', expired.channel(address)),
    ]);
    furnish(&admin).await;
    create(&admin, pod("shop", "mounts", Some("n1"), json!([{"hostPath": {"path": "/"}}]))).await;
    // `P` is a pod whose account is a viewer, and `p` such a pod that has ended.
    credentials::issue_to_account(&admin, "robot", Permissions::of(Role::Viewer), "shop/robot").await.unwrap();
    for (letter, name, phase) in [('P', "runs", "Running"), ('p', "ended", "Succeeded")] {
        let mut draft = pod("shop", name, Some("n1"), json!([]));
        draft.body = json!({"spec": {"containers": [{"image": "a"}], "serviceAccountName": "robot"}}).into();
        let uid = create(&admin, draft).await;
        callers.push((letter, Holder::of(&credentials::for_pod(&admin, uid).await.unwrap().unwrap()).channel(address)));
        admin.commit_group(Group::new().set_status(uid, json!({"phase": phase}))).await.unwrap();
    }
    until(async || now() > expiry).await;

    let (table, mut wrong) = (table(&everything(&admin).await.0, gone), Vec::new());
    for (case, expected, ask) in &table {
        let mut let_in = String::new();
        for (letter, channel) in &callers {
            let_in.extend(is_let_in(channel, ask).await.then_some(letter));
        }
        let expected = format!("{expected}{}", if expected.contains('V') { "P" } else { "" });
        wrong.extend((let_in != expected).then(|| format!("{case}: {let_in} instead of {expected}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    let protos = [
        include_str!("../../../wire/proto/omega/v1/store.proto"),
        include_str!("../../../wire/proto/omega/peer/v1/peer.proto"),
    ];
    for line in protos.iter().flat_map(|proto| proto.lines()) {
        let call = line.trim().strip_prefix("rpc ").and_then(|rest| rest.split('(').next());
        assert!(call.is_none_or(|call| table.iter().any(|row| row.0 == call)), "the table lacks {line}");
    }
}

fn names<'a>(keys: impl IntoIterator<Item = &'a Key>) -> String {
    let is_furniture =
        |key: &&Key| !matches!(key.kind.as_str(), "Lease" | "Credential" | "RulesVersion") || key.name == "eye";
    let names = std::collections::BTreeSet::from_iter(keys.into_iter().filter(is_furniture).map(Key::to_string));
    Vec::from_iter(names).join(" ").replace("persistentvolumeclaim", "pvc")
}

#[tokio::test]
async fn lists_watches_and_the_journal_show_a_role_the_same_part_of_the_cell() {
    let shop = "configmap/shop/settings job/shop/chore node/n1 node/n2 pvc/shop/disk";
    let user = format!("{shop} pod/shop/here secret/shop/unused secret/shop/used");
    let public = format!("{shop} pod/bank/there pod/shop/here");
    let all =
        format!("{public} secret/bank/used secret/shop/unused secret/shop/used").replace("job/", "credential/eye job/");
    let agent = "configmap/shop/settings node/n1 pvc/shop/disk pod/shop/here secret/shop/used".to_owned();

    let cell = Cell::start().await;
    let (admin, mut readers) = (cell.client().await, Vec::new());
    for ((_, name, role), expected) in HOLDERS.into_iter().zip([&all, &public, &user, &user, &public, &all, &agent]) {
        let client = Holder::issued(&admin, name, role, A_DAY).await.client().await;
        readers.push((name, expected, client.mirror().await.ok(), client));
    }
    furnish(&admin).await;
    let used = admin.get(&secret("bank", "used").key).await.unwrap().unwrap();
    let rewrite =
        Group::new().update(used.uid(), secret("bank", "used")).set_status(used.uid(), json!({"a": PASSWORD}));
    admin.commit_group(rewrite.clone()).await.unwrap();
    admin.commit_group(rewrite.create(secret("shop", "used"))).await.unwrap_err();
    let passing = create(&admin, secret("bank", "used-once")).await;
    let last = admin.commit(Group::new().delete(passing).into()).await.unwrap().revision;

    for (name, expected, early, client) in readers {
        assert_eq!(&names(everything(&client).await.0.iter().map(Object::key)), expected, "the list of {name}");
        let Some(mut early) = early else { continue };
        soon(early.reach(last)).await.unwrap();
        for mirror in [early, client.mirror().await.unwrap()] {
            assert_eq!(&names(mirror.cell().objects().into_iter().map(Object::key)), expected, "the watch of {name}");
        }
        let (mut journal, mut keys) = (client.journal(JournalQuery::default()).await.unwrap(), Vec::new());
        while let Some(entry) = journal.next().await.unwrap() {
            assert!(!format!("{entry:?}").contains(PASSWORD), "{name} is shown {entry:?}");
            keys.extend(entry.groups().flat_map(|group| group.steps()).filter_map(|step| step.object.cloned()));
        }
        assert_eq!(&names(&keys).replace(" secret/bank/used-once", ""), expected, "the journal of {name}");
    }
    assert!(admin.list(Query::kind("Secret")).await.unwrap().0[0].body().json().contains(PASSWORD));
}

#[tokio::test]
async fn a_controller_has_host_access_only_if_it_is_allowed_it() {
    let cell = Cell::start().await;
    let admin = cell.client().await;
    let (controller, chore) = (
        Holder::issued(&admin, "mine", Role::Controller, A_DAY).await.client().await,
        create(&admin, host_job("chore")).await,
    );
    let plain = create(&controller, pod("shop", "plain", None, json!([]))).await;
    for group in [
        Group::new().create(host_job("other")),
        Group::new().update(plain, pod("shop", "plain", None, json!([{"hostPath": {"path": "/"}}]))),
        Group::new().set_status(chore, json!({})),
    ] {
        assert!(controller.commit_group(group).await.unwrap_err().to_string().contains("--allow-host"));
    }
}
