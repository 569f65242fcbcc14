//! The console: what its server lets whom see, and its pages in a real browser.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::library::Library;
use crate::harness::manifests::{contest, deployment, fake_node, idle, pod, script, with};
use crate::harness::members::Members;
use crate::harness::tools::{http, tool};
use crate::harness::{Cell, Process, assert_says, in_repository, name, skip};

const CONSOLE: &str = "console --listen 127.0.0.1:0";
const MARKUP: &str = "<script>window.hacked = true</script><img src=x onerror='window.hacked = true'>";

fn url_of(part: &mut Process) -> String {
    let is_there = |part: &Process| Some(format!("http://{}", part.stdout().split_once("http://")?.1.trim()));
    crate::harness::eventually("the console's address is printed", || is_there(part))
}

struct Visitor {
    address: String,
    token: String,
}

impl Visitor {
    fn of(part: &mut Process) -> Visitor {
        let url = url_of(part);
        let (address, token) = url["http://".len()..].split_once("/#token=").unwrap();
        Visitor { address: address.into(), token: token.into() }
    }

    fn ask(&self, question: &str) -> (u16, String) {
        let (status, _, body) = http(&self.address, &format!("GET /api/{question}"), &self.token);
        (status, body)
    }
}

#[test]
fn up_prints_a_console_that_needs_its_token_and_only_reads() {
    let cell = Cell::unstarted();
    let visitor = Visitor::of(&mut cell.serve("up --data data --listen 127.0.0.1:0 --without agent"));
    let mut up = cell.serve("up --data data --listen 127.0.0.1:0 --without agent");
    let Visitor { address, token } = Visitor::of(&mut up);
    assert_eq!(http(&address, "GET /api/status", &token).0, 200);
    for wrong in ["", &token[1..], &format!("{token}0"), &visitor.token] {
        assert_eq!(http(&address, "GET /api/status", wrong).0, 401);
    }
    assert_eq!(http(&address, "POST /api/status", &token).0, 405);
    assert_eq!(http(&address, "GET /assets/../Cargo.toml", &token).0, 404);
    assert_says(&http(&address, "GET /nodes", "").1, &["content-security-policy: default-src 'none'"]);
    assert_says(&cell.run("console --listen 0.0.0.0:0").failure(2), &["--allow-unencrypted"]);

    let visitor = Visitor { address, token };
    for (question, piece) in [
        ("transactions?colour=red", "author, object, node"),
        ("transactions?rule=room", "capacity"),
        ("pods?state=asleep", "waiting, starting"),
        ("cell?at=99999", "99999"),
    ] {
        let (status, body) = visitor.ask(question);
        assert!(status == 400 && body.contains(piece), "{question}: {status} {body}");
    }
}

#[test]
fn the_console_shows_only_what_its_credential_may_see() {
    let cell = Cell::store_only();
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "data": {"password": "hunter22"}});
    let placed =
        |name, namespace: &str| with(pod(name, with(idle(1), "nodeName", "n1")), "metadata.namespace", namespace);
    cell.apply(&[
        fake_node("n1", 4),
        placed("till", "shop"),
        placed("vault", "bank"),
        with(secret, "metadata.namespace", "shop"),
    ]);
    cell.ok("credential issue ann --role user -n shop");
    let (mut of_admin, mut of_ann) = (cell.serve(CONSOLE), cell.serve(&format!("--config ann.conf {CONSOLE}")));
    let (admin, ann) = (Visitor::of(&mut of_admin), Visitor::of(&mut of_ann));

    for question in ["pods?", "pods?at=1", "pods?node=n1", "transactions?node=n1&object=pods", "transaction?revision=1"]
    {
        let ((_, all), (status, own)) = (admin.ask(question), ann.ask(question));
        assert!(status == 200 && own.contains("till") && !own.contains("vault"), "{question}: {own}");
        assert!(all.contains("vault") && !all.contains("hunter2"), "{question}: {all}");
    }
    assert_eq!(serde_json::from_str::<Value>(&ann.ask("cell").1).unwrap()["authors"][0]["pods"], 2);
    for question in ["cell", "cell?at=1", "nodes", "object?kind=Node&name=n1"] {
        let (_, own) = ann.ask(question);
        assert!(own.contains(r#""share":500"#) && !own.contains("vault") && !own.contains("bank"), "{question}: {own}");
    }
    assert!(!ann.ask("pods?at=1").1.contains("hidden"));
    for question in ["object?kind=Pod&namespace=bank&name=vault", "members", "transaction?revision=2"] {
        assert_eq!((admin.ask(question).0, ann.ask(question).0), (200, 403), "{question}");
    }
    let (_, shown) = admin.ask("object?kind=Secret&namespace=shop&name=db");
    assert!(shown.contains("password") && !shown.contains("hunter2"), "{shown}");

    cell.ok("credential revoke ann");
    assert_eq!(ann.ask("pods").0, 403);
}

/// The steps are in `console/tests/browser.js`, which prints a line whenever the cell is to do something.
#[test]
fn a_browser_follows_a_conflict_to_its_winner_and_back_in_time() {
    let (Some(node), Some(chromium)) = (tool("node"), tool("chromium")) else { return };
    if !in_repository("console/node_modules/playwright-core").exists() {
        return skip("playwright-core is missing; `make test` installs it");
    }
    let cell = Cell::unstarted();
    let mut members = Members::three(&cell);
    let _agent = cell.serve("agent --stop-pods --data agent --name real");
    let talker = script(&cell.write("talk.sh", &format!("echo \"{MARKUP}\"; printf '\\033[31mred'")), 10);
    let mut marked = deployment("web", 1, idle(1));
    let labelled = with(marked.clone(), "metadata.labels.note", MARKUP);
    assert_says(&cell.try_apply(&[labelled]).failure(1), &["not a valid label value"]);
    marked["metadata"]["annotations"] = json!({"note": MARKUP});
    cell.apply(&[&contest()[..], &[marked, pod("talker", with(talker, "nodeName", name(&cell.real_node())))]].concat());
    cell.ok("wait pod/talker --for=jsonpath={.status.phase}=Succeeded");
    let mut console = cell.serve(CONSOLE);

    let mut command = Command::new(node);
    command.arg(in_repository("console/tests/browser.js")).arg(chromium).args([&url_of(&mut console), MARKUP]);
    let mut browser = Process::start(command, "");
    browser.await_line("race");
    Library::connect(&cell).lose_race("first", "second", "n1");
    browser.await_line("grow");
    cell.apply(&Vec::from_iter((0..200).map(|index| fake_node(&format!("more-{index}"), 4))));
    browser.await_line("fail");
    [1, 2].into_iter().for_each(|id| members.kill(id));
    browser.await_line("heal");
    members.start(1);
    browser.finish().success();
}
