//! A watch gives every change once and in order, or says that it cannot.

use omega_cell::Change;
use omega_client::testing::{node, pod};
use omega_client::{Delta, Group, Mirror, Revision, Transaction, kind};
use omega_store::Retention;
use omega_wire::proto::watch_request::Cursor;
use omega_wire::{decode_frame, proto};
use prost::Message;
use tonic::Code;

use crate::fixture::{Cell, create, everything, no_history, note, shown_by, soon, until_journal_starts_at};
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
    let mut mirror = client.watch_node("n1").await.unwrap();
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
