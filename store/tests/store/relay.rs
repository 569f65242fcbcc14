//! Logs, commands, connections and usage, between callers and a stand-in for an agent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use omega_core::credentials;
use omega_core::exec;
use omega_core::exec::{ExecInput, ExecInputs, ExecOptions, ExecOutput, ExecOutputs, ExecSender, ExecWriter};
use omega_core::forward;
use omega_core::hold_node_lease;
use omega_core::logs;
use omega_core::logs::LogOptions;
use omega_core::node_calls;
use omega_core::node_calls::NodeCall;
use omega_core::testing::node;
use omega_core::usage;
use omega_core::usage::{ContainerUsage, NodeUsage};
use omega_core::{Client, FAKE_ANNOTATION, Group, Role, Uid, node_lease};
use omega_wire::{MAX_RELAYED_BYTES, RELAY_WINDOW};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::fixture::{Cell, create, note, soon, until};
use crate::holders::{A_DAY, Holder, object};

/// Far more than any window or buffer on the way holds.
const MANY_PIECES: usize = 256;

/// The nodes `n1`, whose agent the test plays, `silent` and `fake`, and a pod of `shop` on each.
struct Rig {
    admin: Client,
    agent: Client,
    calls: mpsc::Receiver<NodeCall>,
    pod: Uid,
    /// On `n1` too, in another namespace.
    foreign: Uid,
    on_silent: Uid,
    on_fake: Uid,
    _listener: JoinSet<()>,
    _cell: Cell,
}

async fn place(admin: &Client, namespace: &str, name: &str, node: Option<&str>) -> Uid {
    let mut draft = object("Pod", namespace, name, json!({"spec": {"containers": [{"image": "a"}]}}));
    draft.node = node.map(Into::into);
    create(admin, draft).await
}

fn command(words: &[&str]) -> ExecOptions {
    ExecOptions { command: words.iter().map(|word| word.to_string()).collect(), ..Default::default() }
}

impl Rig {
    async fn start() -> Rig {
        let cell = Cell::start().await;
        let admin = cell.client().await;
        for name in ["n1", "silent"] {
            let mut draft = node(name);
            draft.annotations = draft.annotations.without(FAKE_ANNOTATION);
            create(&admin, draft).await;
            let lease = object("Lease", "", &node_lease(name).name, json!({"spec": {"leaseDurationSeconds": 3600}}));
            create(&admin, lease).await;
        }
        create(&admin, node("fake")).await;
        let pod = place(&admin, "shop", "a", Some("n1")).await;
        let foreign = place(&admin, "bank", "a", Some("n1")).await;
        let on_silent = place(&admin, "shop", "b", Some("silent")).await;
        let on_fake = place(&admin, "shop", "c", Some("fake")).await;

        let agent = Holder::issued(&admin, "n1", Role::Agent, A_DAY).await.client().await;
        let ((sender, calls), mut source, mut listener) =
            (mpsc::channel(1), node_calls::serve(&agent, "n1"), JoinSet::new());
        listener.spawn(async move { while sender.send(source.next().await).await.is_ok() {} });
        let mut rig = Rig { admin, agent, calls, pod, foreign, on_silent, on_fake, _listener: listener, _cell: cell };
        until(async || logs::read(&rig.admin, pod, LogOptions::default()).await.is_ok()).await;
        soon(rig.calls.recv()).await;
        rig
    }

    async fn user(&self) -> Client {
        Holder::issued(&self.admin, "ann", Role::User, A_DAY).await.client().await
    }

    /// The caller's end and the agent's.
    async fn exec(
        &mut self,
        caller: &Client,
        options: ExecOptions,
    ) -> ((ExecSender, ExecOutputs), (ExecInputs, ExecWriter)) {
        let (pod, calls) = (self.pod, &mut self.calls);
        let answer = async {
            let Some(NodeCall::Exec(call)) = calls.recv().await else { panic!("another call came") };
            assert_eq!((call.pod, &call.options), (pod, &options));
            call.answer()
        };
        soon(async {
            tokio::join!(async { exec::start(caller, pod, options.clone(), (24, 80)).await.unwrap() }, answer)
        })
        .await
    }

    /// A few round trips on both connections, which would hang if a stream held either up.
    async fn assert_connections_are_free(&self) {
        for _ in 0..5 {
            soon(self.agent.revision()).await.unwrap();
            soon(self.admin.revision()).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_command_gets_its_input_and_its_caller_the_output_and_nothing_is_written() {
    let mut rig = Rig::start().await;
    let (ann, before) = (rig.user().await, rig.admin.revision().await.unwrap());
    let options = ExecOptions { container: Some("side".into()), stdin: true, tty: true, ..command(&["sh", "a b"]) };
    let ((sender, mut outputs), (mut inputs, writer)) = rig.exec(&ann, options).await;

    assert_eq!(soon(inputs.next()).await, Some(ExecInput::Resize { rows: 24, columns: 80 }));
    for input in [ExecInput::Stdin(b"\0\xff".into()), ExecInput::Resize { rows: 1, columns: 2 }, ExecInput::CloseStdin]
    {
        sender.send(input.clone()).await.unwrap();
        assert_eq!(soon(inputs.next()).await, Some(input));
    }
    writer.stdout(b"out").await.unwrap();
    writer.stderr(b"err").await.unwrap();
    writer.finish(Ok(7)).await;
    for expected in [ExecOutput::Stdout(b"out".into()), ExecOutput::Stderr(b"err".into()), ExecOutput::Exit(7)] {
        assert_eq!(soon(outputs.next()).await.unwrap(), expected);
    }
    assert_eq!(rig.admin.revision().await.unwrap(), before);
}

#[tokio::test]
async fn each_end_learns_how_the_other_left() {
    let mut rig = Rig::start().await;
    let (admin, ann) = (rig.admin.clone(), rig.user().await);

    let ((_, mut outputs), (_, writer)) = rig.exec(&ann, command(&["a"])).await;
    writer.finish(Err("there is no such program".into())).await;
    assert_eq!(soon(outputs.next()).await.unwrap_err().to_string(), "there is no such program");

    let ((_, mut outputs), (_inputs, writer)) = rig.exec(&ann, command(&["a"])).await;
    drop(writer);
    assert!(soon(outputs.next()).await.unwrap_err().to_string().contains("the agent of n1 went away"));

    let (caller, (mut inputs, writer)) = rig.exec(&ann, command(&["a"])).await;
    drop(caller);
    soon(writer.closed()).await;
    assert!(inputs.next().await.is_none() && writer.stdout(b"late").await.is_err());

    let ((_, mut outputs), (_, writer)) = rig.exec(&ann, command(&["a"])).await;
    credentials::revoke(&admin, "ann", false, false).await.unwrap();
    soon(writer.closed()).await;
    assert!(soon(outputs.next()).await.unwrap_err().to_string().contains("revoked"));
}

#[tokio::test]
async fn a_command_that_cannot_run_is_refused_with_the_reason() {
    let rig = Rig::start().await;
    let (admin, waiting) = (&rig.admin, place(&rig.admin, "shop", "waits", None).await);
    admin.commit_group(Group::new().set_status(rig.foreign, json!({"phase": "Succeeded"}))).await.unwrap();
    let gone = create(admin, note("gone", "")).await;
    admin.commit_group(Group::new().delete(gone)).await.unwrap();
    for (pod, options, expected) in [
        (gone, command(&["a"]), "no longer exists"),
        (waiting, command(&["a"]), "has not been placed"),
        (rig.foreign, command(&["a"]), "has ended"),
        (rig.on_fake, command(&["a"]), "is fake"),
        (rig.on_silent, command(&["a"]), "the agent of silent does not answer"),
        (rig.pod, command(&[]), "is empty"),
        (rig.pod, command(&["a", "\0"]), "NUL"),
        (rig.pod, command(&["a", &"b".repeat(256 << 10)]), "256 KiB"),
        (rig.pod, command(&vec!["a"; 10_001]), "10000 words"),
    ] {
        let error = soon(exec::start(admin, pod, options, (0, 0))).await.err().unwrap().to_string();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[tokio::test]
async fn a_slow_end_holds_back_its_own_call_and_nothing_else() {
    let mut rig = Rig::start().await;
    let (admin, options) = (rig.admin.clone(), ExecOptions { stdin: true, ..command(&["cat"]) });
    let ((sender, mut outputs), (mut inputs, writer)) = rig.exec(&admin, options).await;
    let piece = |index: usize| vec![index as u8; MAX_RELAYED_BYTES];
    let sent = Arc::new(AtomicUsize::new(0));
    let (typed, printed) = (sent.clone(), sent.clone());
    tokio::spawn(async move {
        for index in 0..MANY_PIECES {
            sender.send(ExecInput::Stdin(piece(index))).await.unwrap();
            typed.fetch_add(1, Ordering::Relaxed);
        }
    });
    let printing = tokio::spawn(async move {
        for index in 0..MANY_PIECES {
            writer.stdout(&piece(index)).await.unwrap();
            printed.fetch_add(1, Ordering::Relaxed);
        }
        writer
    });

    until(async || sent.load(Ordering::Relaxed) >= 2 * RELAY_WINDOW).await;
    rig.assert_connections_are_free().await;
    assert_eq!(sent.load(Ordering::Relaxed), 2 * RELAY_WINDOW);
    for index in 0..MANY_PIECES {
        assert!(soon(inputs.next()).await == Some(ExecInput::Stdin(piece(index))), "{index}");
        assert!(soon(outputs.next()).await.unwrap() == ExecOutput::Stdout(piece(index)), "{index}");
    }
    printing.await.unwrap().finish(Ok(0)).await;
    assert_eq!(soon(outputs.next()).await.unwrap(), ExecOutput::Exit(0));
}

#[tokio::test]
async fn a_log_that_is_not_read_leaves_its_agents_connection_free() {
    let mut rig = Rig::start().await;
    let mut log = logs::read(&rig.user().await, rig.pod, LogOptions::default()).await.unwrap();
    let Some(NodeCall::Logs(call)) = soon(rig.calls.recv()).await else { panic!("another call came") };
    let (writer, sent) = (call.answer(), Arc::new(AtomicUsize::new(0)));
    let written = sent.clone();
    tokio::spawn(async move {
        for _ in 0..MANY_PIECES {
            writer.write(&[b'a'; MAX_RELAYED_BYTES]).await.unwrap();
            written.fetch_add(1, Ordering::Relaxed);
        }
        writer.finish(Ok(())).await;
    });

    // The reader's own buffers take some first.
    until(async || {
        let before = sent.load(Ordering::Relaxed);
        rig.assert_connections_are_free().await;
        before > 0 && sent.load(Ordering::Relaxed) == before
    })
    .await;
    assert!(sent.load(Ordering::Relaxed) < MANY_PIECES);
    let mut length = 0;
    while let Some(bytes) = soon(log.next()).await.unwrap() {
        length += bytes.len();
    }
    assert_eq!(length, MANY_PIECES * MAX_RELAYED_BYTES);
}

#[tokio::test]
async fn usage_shows_a_nodes_own_pods_to_those_who_see_them_and_nothing_is_written() {
    let rig = Rig::start().await;
    let (ann, used) =
        (rig.user().await, |pod| ContainerUsage { pod, container: "a".into(), cpu_millis: 1, memory_bytes: 2 });
    let usage = |pods: &[Uid]| NodeUsage {
        cpu_millis: 30,
        memory_bytes: 40,
        containers: pods.iter().copied().map(used).collect(),
    };
    rig.admin
        .commit_group(Group::new().delete(rig.admin.get(&node_lease("n1")).await.unwrap().unwrap().uid()))
        .await
        .unwrap();
    let (_, reports) = watch::channel(Some(usage(&[rig.pod, rig.foreign, rig.on_silent])));
    let _lease = hold_node_lease(&rig.agent, "n1", "n1", Duration::from_secs(4), reports).await.unwrap();
    let before = rig.admin.revision().await.unwrap();

    until(async || !usage::of_containers(&rig.admin).await.unwrap().is_empty()).await;
    for (caller, pods) in [(&rig.admin, &[rig.pod, rig.foreign][..]), (&ann, &[rig.pod])] {
        for node in [None, Some("n1")] {
            assert_eq!(usage::of_nodes(caller, node).await.unwrap(), [("n1".into(), usage(pods))].into());
        }
    }
    assert!(usage::of_nodes(&rig.admin, Some("silent")).await.unwrap().is_empty());
    assert_eq!(rig.admin.revision().await.unwrap(), before);
}

async fn joined_sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(), listener.accept().await.unwrap().0)
}

#[tokio::test]
async fn each_side_of_a_connection_closes_by_itself_and_loses_nothing() {
    let mut rig = Rig::start().await;
    let (ann, long) = (rig.user().await, Vec::from_iter((0..2_000_000).map(|it| (it % 251) as u8)));
    for user_is_first in [true, false] {
        let ((user, local), (inside, server)) = (joined_sockets().await, joined_sockets().await);
        let (mut first, mut second) = if user_is_first { (user, server) } else { (server, user) };
        let agent = async {
            let Some(NodeCall::Forward(call)) = rig.calls.recv().await else { panic!("another call came") };
            assert_eq!((call.pod, call.port), (rig.pod, 80));
            call.answer(async { Ok(inside) }).await;
        };
        let (mut question, mut answer) = (Vec::new(), Vec::new());
        let ask = async {
            first.write_all(&long).await.unwrap();
            first.shutdown().await.unwrap();
            first.read_to_end(&mut answer).await.unwrap();
        };
        let echo = async {
            second.read_to_end(&mut question).await.unwrap();
            second.write_all(&question).await.unwrap();
            second.shutdown().await.unwrap();
        };
        soon(async { tokio::join!(forward::connect(&ann, rig.pod, 80, local), agent, ask, echo).0 }).await.unwrap();
        assert!(answer == long, "{user_is_first}");
    }
}
