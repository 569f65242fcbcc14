//! Asks a console what a browser asks it for each page.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use omega_core::Key;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// A page's name, and the API requests that it makes.
pub type Page = (&'static str, Vec<String>);

pub struct Browser {
    address: String,
    token: String,
}

impl Browser {
    pub fn of(announcement: &str) -> Result<Browser> {
        let parts = announcement.split_once("http://").and_then(|(_, url)| url.split_once("/#token="));
        let (address, token) = parts.context("the console printed no address")?;
        Ok(Browser { address: address.into(), token: token.into() })
    }

    /// Sends one API request. An answer with a part missing is an error, since it would be quick for the wrong reason.
    pub async fn ask(&self, question: &str) -> Result<Value> {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).await?, String::new());
        let request = format!("GET /api/{question} HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", self.token);
        stream.write_all(request.as_bytes()).await?;
        stream.read_to_string(&mut answer).await?;
        let (head, body) = answer.split_once("\r\n\r\n").context("the console's answer has no end")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "the console failed at {question}: {body}");
        let value: Value = serde_json::from_str(body)?;
        let lacks = |(name, part): (&String, &Value)| name != "logs" && part["unavailable"].is_string();
        ensure!(!value.as_object().into_iter().flatten().any(lacks), "the answer to {question} lacks a part: {body}");
        Ok(value)
    }

    /// Sends all of a page's requests at once. `at` is empty for the present.
    pub async fn load(&self, questions: &[String], at: &str) -> Result<()> {
        let questions: Vec<String> = questions.iter().map(|question| format!("{question}&at={at}")).collect();
        try_join_all(questions.iter().map(|question| self.ask(question))).await.map(drop)
    }

    /// Returns every page, about objects that exist at `at`. The pod is one that waits, if there is any.
    pub async fn pages(&self, at: &str) -> Result<Vec<Page>> {
        let first =
            async |question: &str| anyhow::Ok(self.ask(&format!("{question}&at={at}")).await?["rows"][0].take());
        let (pod, job) = (first("pods?").await?, first("workloads?").await?);
        let refused = first("transactions?verdict=refused").await?;
        let key = |row: &Value| {
            let part = |name: &str| row["key"][name].as_str().map(String::from).context("the cell is empty then");
            anyhow::Ok(Key::new(part("kind")?, part("namespace")?, part("name")?))
        };
        let object =
            |Key { kind, namespace, name, .. }: &Key| format!("object?kind={kind}&namespace={namespace}&name={name}");
        let history = |key: &Key| format!("transactions?object={}/{}/{}&limit=20", key.kind, key.namespace, key.name);
        let (pod, job, node) = (key(&pod)?, key(&job)?, "node-00000");
        let owner = self.ask(&format!("{}&at={at}", object(&job))).await?["object"]["uid"].take();
        let owner = owner.as_str().context("a listed Job is not there")?;
        let revision = &refused["revision"];
        let one = |question: &str| vec![question.to_owned()];
        Ok(vec![
            ("cell", vec!["cell?".into(), "transactions?verdict=refused&limit=5".into()]),
            ("transactions", one("transactions?")),
            ("transactions, filtered", one(&format!("transactions?author=batch&namespace=shop&node={node}"))),
            ("transaction", one(&format!("transaction?revision={revision}"))),
            ("conflict", one(&format!("conflict?revision={revision}&group={}", refused["contest"]["group"]))),
            ("schedulers", one("schedulers?seconds=604800")),
            ("workloads", one("workloads?")),
            ("workload", vec![object(&job), history(&job), format!("pods?owner={owner}")]),
            ("pods", one("pods?")),
            ("pod", vec![object(&pod), history(&pod)]),
            ("nodes", one("nodes?")),
            (
                "node",
                vec![
                    object(&Key::node(node)),
                    format!("transactions?node={node}&limit=20"),
                    format!("pods?node={node}"),
                ],
            ),
            ("find", ["pods", "nodes", "workloads"].map(|list| format!("{list}?name=7")).into()),
            ("store", one("members?")),
        ])
    }
}
