//! A watch gives every change once and in order, or says that it cannot.

use omega_cell::Change;
use omega_core::testing::{node, pod};
use omega_core::watch_node;
use omega_core::{Delta, Draft, Group, Mirror, Revision, Role, Transaction, kind};
use omega_store::Retention;
use omega_wire::proto::watch_request::Cursor;
use omega_wire::{decode_frame, proto};
use prost::Message;
use serde_json::{Value, json};
use tonic::Code;

use crate::fixture::{Cell, create, everything, no_history, note, shown_by, soon, until_journal_starts_at};
use crate::holders::{A_DAY, Holder, object};
use crate::proxy::Proxy;

/// What a watch from `cursor` says until it reaches the revision `last`, such as `5 remove, 6 create`.
async fn watch(cell: &Cell, cursor: Cursor, last: u64) -> Result<String, Code> {
    let request = proto::WatchRequest { after: Some(cursor), ..Default::default() };
    let mut replies = cell.rpc().await.watch(request).await.map_err(|status| status.code())?.into_inner();
    let mut seen = Vec::new();
    loop {
        let reply = soon(replies.message()).await.map_err(|status| status.code())?.unwrap();
        for frame in reply.frames.into_iter().map(|frame| proto::Frame::decode(frame).unwrap()) {
            let revision = frame.revision;
            seen.extend(decode_frame(frame).unwrap().iter().map(|change| match change {
                Change::Create(_) => format!("{revision} create"),
                Change::Remove(_) => format!("{revision} remove"),
                _ => format!("{revision} write"),
            }));
        }
        if reply.revision >= last {
            return Ok(seen.join(", "));
        }
    }
}

fn after(revision: u64) -> Cursor {
    Cursor { epoch: 1, revision }
}

/// What a mirror reports until it reaches `revision`, such as `+a ~b -c`.
async fn deltas_until(mirror: &mut Mirror, revision: u64) -> String {
    let mut deltas = Vec::new();
    while mirror.cell().revision() < Revision(revision) {
        deltas.extend(soon(mirror.changed()).await.unwrap());
    }
    let word = |delta: &Delta| match (&delta.before, &delta.after) {
        (None, _) => format!("+{}", delta.object().name()),
        (_, None) => format!("-{}", delta.object().name()),
        _ => format!("~{}", delta.object().name()),
    };
    deltas.iter().map(word).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_mirror_reaches_a_revision_that_changed_nothing() {
    let cell = Cell::start().await;
    let client = cell.client().await;
    create(&client, note("a", "")).await;
    let mut mirror = client.mirror().await.unwrap();
    let refused = client.commit(Group::new().create(note("a", "")).into()).await.unwrap();
    assert!(refused.visible_at < refused.revision && client.revision().await.unwrap() == refused.revision);
    assert_eq!(deltas_until(&mut mirror, refused.revision.0).await, "");
}

#[tokio::test]
async fn only_a_watcher_that_asks_for_it_starts_again_when_that_is_cheaper() {
    let cell = Cell::start().await;
    let client = cell.client().await;
    let uid = create(&client, note("a", "")).await;
    for digit in 0..20 {
        let text = (digit % 10).to_string().repeat(1 << 19);
        client.commit_group(Group::new().update(uid, note("a", &text))).await.unwrap();
    }
    let second_reply = async |revision, may_start_again| {
        let request = proto::WatchRequest { after: Some(after(revision)), may_start_again, ..Default::default() };
        let mut replies = cell.rpc().await.watch(request).await.unwrap().into_inner();
        soon(replies.message()).await?;
        soon(replies.message()).await.map(|reply| reply.unwrap().frames.is_empty())
    };
    assert_eq!(second_reply(0, true).await.unwrap_err().code(), Code::OutOfRange);
    assert!(!second_reply(0, false).await.unwrap() && !second_reply(20, true).await.unwrap());
}

#[tokio::test]
async fn a_watch_resumes_from_any_revision_in_memory_or_in_the_journal() {
    let mut cell = Cell::start().await;
    let client = cell.client().await;
    let uid = create(&client, note("a", "")).await;
    client.commit_group(Group::new().create(note("a", "taken"))).await.unwrap_err();
    client.commit_group(Group::new().update(uid, note("a", "new"))).await.unwrap();
    client.commit_group(Group::new().delete(uid)).await.unwrap();
    for source in ["memory", "journal"] {
        for (cursor, expected) in [
            (after(0), Ok("1 create, 3 write, 4 remove")),
            (after(1), Ok("3 write, 4 remove")),
            (after(2), Ok("3 write, 4 remove")),
            (after(3), Ok("4 remove")),
            (after(5), Err(Code::OutOfRange)),
            (Cursor { epoch: 2, revision: 1 }, Err(Code::OutOfRange)),
        ] {
            assert_eq!(watch(&cell, cursor, 4).await, expected.map(String::from), "{cursor:?} from {source}");
        }
        cell.restart().await;
    }
}

#[tokio::test]
async fn a_journal_trimmed_exactly_at_a_deletion_never_skips_it() {
    let mut cell = Cell::keeping(no_history()).await;
    let client = cell.client().await;
    let uid = create(&client, note("a", "")).await;
    for text in ["one", "two", "three"] {
        client.commit_group(Group::new().update(uid, note("a", text))).await.unwrap();
    }
    client.commit_group(Group::new().delete(uid)).await.unwrap();
    until_journal_starts_at(&client, 5).await;
    cell.options.retention = Retention::default();
    cell.restart().await;
    create(&cell.client().await, note("a", "again")).await;

    for source in ["journal and memory", "journal"] {
        for (revision, expected) in [
            (0, Err(Code::OutOfRange)),
            (3, Err(Code::OutOfRange)),
            (4, Ok("5 remove, 6 create")),
            (5, Ok("6 create")),
            (6, Ok("")),
        ] {
            assert_eq!(watch(&cell, after(revision), 6).await, expected.map(String::from), "{revision} from {source}");
        }
        cell.restart().await;
    }
}

#[tokio::test]
async fn no_copy_of_the_cell_holds_part_of_a_gang() {
    const GANGS: u64 = 40;
    let cell = Cell::start().await;
    let client = cell.client().await;
    let mut mirror = client.mirror().await.unwrap();
    let commit = async {
        for gang in 0..GANGS {
            let group = (0..10).fold(Group::new(), |group, rank| group.create(pod(&format!("g{gang}-{rank} cpu=1"))));
            client.commit(Transaction::from(group)).await.unwrap();
        }
    };
    let check = |(objects, revision): (Vec<_>, Revision)| assert_eq!(objects.len() as u64, 10 * revision.0);
    let look = async {
        while mirror.cell().revision() < Revision(GANGS) {
            mirror.changed().await.unwrap();
            check(shown_by(&mirror));
            check(shown_by(&client.mirror().await.unwrap()));
            check(everything(&client).await);
        }
    };
    soon(async { tokio::join!(commit, look) }).await;
}

#[tokio::test]
async fn a_mirror_rides_out_a_restart_and_misses_no_step() {
    let mut cell = Cell::start().await;
    let ((mut proxy, cut_off), client) = (Proxy::before(&cell).await, cell.client().await);
    create(&client, note("a", "")).await;
    let mut mirrors = [client.mirror().await.unwrap(), cut_off.mirror().await.unwrap()];
    proxy.cut().await;
    let brief = create(&client, note("b", "")).await;
    cell.restart().await;
    client.commit_group(Group::new().delete(brief).create(note("c", ""))).await.unwrap();
    proxy.mend();

    for mirror in &mut mirrors {
        assert_eq!(deltas_until(mirror, 3).await, "+b -b +c");
        assert_eq!(shown_by(mirror), everything(&client).await);
    }
}

#[tokio::test]
async fn a_mirror_behind_a_trimmed_journal_reloads_and_reports_the_difference() {
    let mut cell = Cell::keeping(no_history()).await;
    let ((mut proxy, cut_off), client) = (Proxy::before(&cell).await, cell.client().await);
    create(&client, note("same", "")).await;
    let (edited, reborn) = (create(&client, note("edited", "")).await, create(&client, note("reborn", "")).await);
    let mut mirror = cut_off.mirror().await.unwrap();
    proxy.cut().await;
    let unseen = create(&client, note("unseen", "")).await;
    let group = Group::new().delete(unseen).update(edited, note("edited", "new")).delete(reborn);
    client.commit_group(group.create(note("reborn", ""))).await.unwrap();
    until_journal_starts_at(&client, 5).await;
    // Until then, the frames in memory would serve it.
    cell.restart().await;
    proxy.mend();

    assert_eq!(deltas_until(&mut mirror, 5).await, "-reborn ~edited +reborn");
    create(&client, note("next", "")).await;
    assert_eq!(deltas_until(&mut mirror, 6).await, "+next");
    assert_eq!(shown_by(&mirror), everything(&client).await);
}

#[tokio::test]
async fn a_nodes_mirror_shows_only_that_node_also_after_a_restart() {
    let mut cell = Cell::start().await;
    let client = cell.client().await;
    let mut mirror = watch_node(&client, "n1").await.unwrap();
    create(&client, node("n1 cpu=4")).await;
    create(&client, node("n2 cpu=4")).await;
    create(&client, pod("other cpu=1 node=n2")).await;
    let first = create(&client, pod("first cpu=1 node=n1")).await;
    assert_eq!(deltas_until(&mut mirror, 4).await, "+n1 +first");

    cell.restart().await;
    client.commit_group(Group::new().force_delete(first).create(pod("second cpu=1 node=n1"))).await.unwrap();
    assert_eq!(deltas_until(&mut mirror, 5).await, "-first +second");
    assert_eq!(mirror.cell().list(kind::POD).len(), 1);
}

/// Its kind goes by its first letter.
fn used(name: &str, text: &str) -> Draft {
    let kind = [("c", kind::CONFIG_MAP), ("s", kind::SECRET), ("v", kind::VOLUME_CLAIM)];
    object(kind.iter().find(|it| name.starts_with(it.0)).unwrap().1, "default", name, json!({"data": {"a": text}}))
}

fn pod_using(shorthand: &str, names: &str) -> Draft {
    let volume = |name: &str| match &name[..1] {
        "c" => json!({"configMap": {"name": name}}),
        "s" => json!({"secret": {"secretName": name}}),
        _ => json!({"persistentVolumeClaim": {"claimName": name}}),
    };
    let mut draft = pod(shorthand);
    let mut body = draft.body.to_value();
    body["spec"]["volumes"] = names.split(' ').map(volume).collect::<Value>();
    draft.body = body.into();
    draft
}

fn names_in(mirror: &Mirror) -> String {
    Vec::from_iter(mirror.cell().objects().iter().map(|object| object.name().as_str())).join(" ")
}

#[tokio::test]
async fn a_nodes_mirror_has_what_its_pods_name_for_as_long_as_they_may_run() {
    let cell = Cell::start().await;
    let client = cell.client().await;
    let (n1, _) = (create(&client, node("n1 cpu=4")).await, create(&client, node("n2 cpu=4")).await);
    let (config, secret) = (create(&client, used("config", "")).await, create(&client, used("secret", "")).await);
    create(&client, used("volume", "")).await;
    let (a, b) = (pod_using("a", "config secret volume c-late"), pod_using("b", "config"));
    let (a, b) = (create(&client, a).await, create(&client, b).await);
    let mut mirror = watch_node(&client, "n1").await.unwrap();
    let new = Group::new;
    for (group, expected) in [
        (new().place(a, n1), "+config +volume +secret +a"),
        (new().place(b, n1).create(pod_using("far node=n2", "c-far")).create(used("c-far", "")), "+b"),
        (new().create(used("c-late", "")), "+c-late"),
        (new().update(config, used("config", "new")), "~config"),
        (new().delete(secret).create(used("secret", "again")), "-secret +secret"),
        (new().delete(a), "~a"),
        (new().set_status(a, json!({"phase": "Failed"})), "-c-late -volume -secret -a"),
        (new().delete(config), "-config"),
        (new().create(used("config", "again")), "+config"),
        (new().set_status(b, json!({"phase": "Succeeded"})), "-config ~b"),
        (new().create(pod_using("last node=n1", "volume")), "+volume +last"),
    ] {
        let revision = client.commit(group.into()).await.unwrap().revision;
        assert_eq!(deltas_until(&mut mirror, revision.0).await, expected);
        assert_eq!(shown_by(&mirror), shown_by(&watch_node(&client, "n1").await.unwrap()), "after {expected}");
    }
    assert_eq!(mirror.cell().get(&used("volume", "").key).unwrap().status().to_value()["node"], "n1");

    // A new node with the name inherits nothing.
    let revision = client.commit(new().delete(n1).create(node("n1 cpu=4")).into()).await.unwrap().revision;
    assert_eq!(deltas_until(&mut mirror, revision.0).await, "-volume -n1 +n1");
    assert_eq!(names_in(&watch_node(&client, "n1").await.unwrap()), "n1");
}

#[tokio::test]
async fn a_nodes_watch_gives_secrets_only_to_those_who_may_read_them() {
    let mut cell = Cell::start().await;
    let (admin, mut watchers) = (cell.client().await, Vec::new());
    create(&admin, node("n1 cpu=4")).await;
    for (name, role, expected) in [
        ("n1", Role::Agent, "n1 config secret a"),
        ("jobs", Role::Controller, "n1 config secret a"),
        ("eye", Role::Viewer, "n1 config a"),
        ("service", Role::Scheduler, "n1 config a"),
    ] {
        let client = Holder::issued(&admin, name, role, A_DAY).await.client().await;
        watchers.push((watch_node(&client, "n1").await.unwrap(), client, expected));
    }
    create(&admin, used("config", "")).await;
    let secret = create(&admin, used("secret", "")).await;
    create(&admin, pod_using("a node=n1", "config secret")).await;
    for text in ["from the index that followed the pod", "from an index that is made from the cell"] {
        let edit = Group::new().update(secret, used("secret", text));
        let revision = admin.commit(edit.into()).await.unwrap().revision;
        for (mirror, client, expected) in &mut watchers {
            soon(mirror.reach(revision)).await.unwrap();
            assert_eq!([names_in(mirror), names_in(&watch_node(client, "n1").await.unwrap())], [*expected; 2]);
            assert!(mirror.cell().object(secret).is_none_or(|secret| secret.body().json().contains(text)));
        }
        cell.restart().await;
    }
}

#[tokio::test]
async fn a_pod_that_names_more_than_one_update_carries_still_arrives_with_all_of_it() {
    let cell = Cell::start().await;
    let (client, names) = (cell.client().await, "c1 c2 c3 c4 c5");
    create(&client, node("n1 cpu=4")).await;
    for name in names.split(' ') {
        create(&client, used(name, &"x".repeat(1_000_000))).await;
    }
    let mut mirror = watch_node(&client, "n1").await.unwrap();
    create(&client, pod_using("a node=n1", names)).await;
    soon(mirror.changed()).await.unwrap();
    assert_eq!(names_in(&mirror), "n1 c1 c2 c3 c4 c5 a");
}

#[tokio::test]
async fn every_nodes_mirror_has_the_whole_network() {
    let cell = Cell::start().await;
    let (admin, mut agents) = (cell.client().await, Vec::new());
    let subnet = create(&admin, object(kind::NODE_SUBNET, "", "subnet", json!({}))).await;
    for name in ["n1", "n2"] {
        let client = Holder::issued(&admin, name, Role::Agent, A_DAY).await.client().await;
        agents.push((name, watch_node(&client, name).await.unwrap(), client));
    }
    let list = || object(kind::ENDPOINT_LIST, "shop", "list", json!({}));
    let first = create(&admin, list()).await;
    let replace = Group::new().delete(first).create(list()).delete(subnet).create(note("other", ""));
    let revision = admin.commit(replace.into()).await.unwrap().revision;
    for (name, mirror, client) in &mut agents {
        assert_eq!(names_in(mirror), "subnet");
        soon(mirror.reach(revision)).await.unwrap();
        assert!(mirror.cell().object(first).is_none());
        assert_eq!([names_in(mirror), names_in(&watch_node(client, name).await.unwrap())], ["list"; 2]);
    }
}
