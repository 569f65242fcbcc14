//! A transaction applies at most once, however often it is sent.

use omega_core::{Client, Error, Group, Pending, Revision, Transaction, Uid};
use omega_wire::{encode_transaction, proto};
use serde_json::json;
use tonic::{Code, Status};

use crate::fixture::{Cell, create, everything, no_history, note, soon, until, until_journal_starts_at};
use crate::proxy::Proxy;

/// Its name is generated, so a second execution would not be refused.
fn one_more(prefix: &str) -> Group {
    let mut draft = note(prefix, "");
    draft.generate_name = true;
    Group::new().create(draft)
}

/// One group commits, and one is refused.
fn request(sequence: u64) -> proto::CommitRequest {
    let groups = vec![one_more("a"), Group::new().delete(Uid(99))];
    let transaction = Some(encode_transaction(&Transaction::new(Revision(0), groups)));
    proto::CommitRequest { epoch: 1, session: 7, sequence, transaction, ..Default::default() }
}

async fn send(cell: &Cell, request: proto::CommitRequest) -> Result<proto::CommitReply, Status> {
    let mut replies = cell.rpc().await.commit(tokio_stream::iter([request])).await?.into_inner();
    Ok(soon(replies.message()).await?.unwrap())
}

async fn names(client: &Client) -> String {
    everything(client).await.0.iter().map(|object| &object.name()[..1]).collect()
}

#[tokio::test]
async fn a_resend_gets_the_first_verdicts_even_after_a_crash_or_a_restart() {
    let mut cell = Cell::start().await;
    let first = send(&cell, request(1)).await.unwrap();
    assert!(first.verdicts[0].created.len() == 1 && first.verdicts[1].refusal.is_some());
    let second = send(&cell, request(2)).await.unwrap();
    let before = everything(&cell.client().await).await;
    let check = async |cell: &Cell| {
        assert_eq!(send(cell, request(2)).await.unwrap(), second);
        assert_eq!(send(cell, request(1)).await.unwrap(), first);
        assert_eq!(everything(&cell.client().await).await, before);
    };
    check(&cell).await;
    cell.crash().await;
    check(&cell).await;
    cell.restart().await;
    check(&cell).await;
    assert_eq!(send(&cell, request(3)).await.unwrap().revision, 3);
}

#[tokio::test]
async fn an_id_that_is_acknowledged_early_or_foreign_never_executes() {
    let cell = Cell::start().await;
    send(&cell, request(1)).await.unwrap();
    send(&cell, proto::CommitRequest { acknowledged: 1, ..request(2) }).await.unwrap();

    assert!(send(&cell, request(1)).await.unwrap().outcome_unknown);
    assert_eq!(send(&cell, request(4)).await.unwrap_err().code(), Code::Aborted);
    let foreign = proto::CommitRequest { epoch: 2, ..request(3) };
    assert_eq!(send(&cell, foreign).await.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(cell.client().await.revision().await.unwrap(), Revision(2));
}

/// Has the store execute a transaction as revision 2, and cuts the client off before it hears of that.
async fn lose_an_answer(proxy: &mut Proxy, client: &Client, witness: &Client) -> Pending {
    client.commit_group(one_more("a")).await.unwrap();
    proxy.lose_answers();
    let pending = client.submit(Transaction::from(one_more("b"))).await;
    until(async || witness.revision().await.unwrap() == Revision(2)).await;
    proxy.cut().await;
    pending
}

#[tokio::test]
async fn a_client_recovers_a_lost_answer_from_a_restarted_store() {
    let mut cell = Cell::start().await;
    let (mut proxy, client) = Proxy::before(&cell).await;
    let lost = lose_an_answer(&mut proxy, &client, &cell.client().await).await;
    let next = client.submit(Transaction::from(one_more("c"))).await;
    cell.restart().await;
    proxy.mend();

    assert_eq!(soon(lost).await.unwrap().revision, Revision(2));
    assert_eq!(soon(next).await.unwrap().revision, Revision(3));
    assert_eq!(names(&client).await, "abc");
}

#[tokio::test]
async fn verdicts_that_left_the_journal_do_not_make_the_next_transaction_run_twice() {
    let cell = Cell::keeping(no_history()).await;
    let ((mut proxy, client), witness) = (Proxy::before(&cell).await, cell.client().await);
    let lost = lose_an_answer(&mut proxy, &client, &witness).await;
    create(&witness, note("c", "")).await;
    until_journal_starts_at(&witness, 3).await;
    let next = client.submit(Transaction::from(one_more("d"))).await;
    proxy.mend();

    assert!(matches!(soon(lost).await, Err(Error::OutcomeUnknown(_))));
    soon(next).await.unwrap();
    client.commit_group(one_more("e")).await.unwrap();
    assert_eq!(names(&witness).await, "abcde");
}

#[tokio::test]
async fn a_rejected_transaction_takes_none_of_its_neighbours_with_it() {
    let cell = Cell::start().await;
    let client = cell.client().await;
    let not_a_map = Group::new().set_status(Uid(1), json!([1]));
    let mut pending = Vec::new();
    for group in [one_more("a"), not_a_map, one_more("b")] {
        pending.push(client.submit(Transaction::from(group)).await);
    }
    let answers = soon(futures_util::future::join_all(pending)).await;
    assert!(matches!(answers[..], [Ok(_), Err(Error::Rejected(_)), Ok(_)]), "{answers:?}");
    assert_eq!(names(&client).await, "ab");
}
