use std::convert::Infallible;
use std::fs;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::server::{Server, TcpIncoming};

use super::rig::{Rig, boxed};
use crate::health::{HealthReply, HealthRequest, perform};
use crate::run_folder::RunFolder;
use crate::workload::Handler;

/// Only the service `up` serves.
#[derive(Clone)]
struct Grpc;

impl tonic::server::UnaryService<HealthRequest> for Grpc {
    type Response = HealthReply;
    type Future = Ready<Result<tonic::Response<HealthReply>, tonic::Status>>;

    fn call(&mut self, request: tonic::Request<HealthRequest>) -> Self::Future {
        ready(Ok(HealthReply { status: if request.get_ref().service == "up" { 1 } else { 2 } }.into()))
    }
}

impl Service<http::Request<Body>> for Grpc {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        assert_eq!(request.uri().path(), "/grpc.health.v1.Health/Check");
        let codec = tonic_prost::ProstCodec::<HealthReply, HealthRequest>::default();
        Box::pin(async move { Ok(tonic::server::Grpc::new(codec).unary(Grpc, request).await) })
    }
}

/// Answers with the status that the path names, and redirects to `/500`.
async fn serve_http(listener: TcpListener) {
    loop {
        let (mut stream, mut head) = (listener.accept().await.unwrap().0, [0; 1024]);
        if stream.read(&mut head).await.unwrap() > 8 {
            let answer = [b"HTTP/1.1 ", &head[5..8], b" \r\nLocation: /500\r\nContent-Length: 0\r\n\r\n"].concat();
            stream.write_all(&answer).await.unwrap();
        }
    }
}

#[tokio::test]
async fn http_tcp_and_grpc_probes_tell_a_server_that_is_well() {
    let [web, rpc] = [TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap()];
    let deaf = tokio::net::TcpSocket::new_v4().unwrap();
    deaf.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let [web_at, rpc_at, deaf_at] =
        [web.local_addr(), rpc.local_addr(), deaf.local_addr()].map(|it| it.unwrap().to_string());
    tokio::spawn(serve_http(web));
    tokio::spawn(Server::builder().serve_with_incoming(Grpc, TcpIncoming::from(rpc)));
    let get = |status: u16| Handler::Http { url: format!("http://{web_at}/{status}"), headers: Vec::new() };
    let ask = |service: &str| Handler::Grpc { address: rpc_at.clone(), service: service.into() };
    for (handler, expected) in [
        (get(200), None),
        (get(404), Some("404")),
        (get(302), Some("500")),
        (Handler::Tcp { address: web_at.clone() }, None),
        (Handler::Tcp { address: deaf_at }, Some("refused")),
        (ask("up"), None),
        (ask("down"), Some("not serving")),
    ] {
        let trouble = perform(&handler, &RunFolder("".into())).await.err();
        assert!(
            trouble.is_some() == expected.is_some()
                && trouble.iter().zip(expected).all(|(it, words)| it.contains(words)),
            "{handler:?}: {trouble:?}"
        );
    }
}

#[tokio::test]
async fn probes_start_ready_and_restart_a_container_and_an_agents_crash_loses_none_of_it() {
    let mut rig = Rig::new(true);
    let probe = |file: &str, failures: u32| json!({"exec": {"command": ["test", "-e", file]}, "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": failures});
    let probes =
        json!({"startupProbe": probe("up", 999), "readinessProbe": probe("ready", 1), "livenessProbe": probe("up", 1)});
    let mut spec = boxed("", "exec sleep 600", probes);
    spec["restartPolicy"] = "Always".into();
    rig.assign("a", spec);
    let (home, state) = (rig.scratch("pods/a/home"), |rig: &mut Rig| {
        let container = &rig.status("a")["containerStatuses"][0];
        format!("{} {} {}", container["started"], container["ready"], container["restartCount"])
    });
    rig.until("it runs", |rig| state(rig) == "false false 0").await;
    fs::write(home.join("up"), "").unwrap();
    rig.until("it says why it is unready", |rig| rig.status("a").to_string().contains("readiness probe failed")).await;
    assert_eq!(state(&mut rig), "true false 0");
    fs::write(home.join("ready"), "").unwrap();
    rig.until("it is ready", |rig| rig.status("a")["conditions"][0]["status"] == "True").await;

    rig.crash_agent();
    rig.statuses.clear();
    rig.start_agent();
    rig.until("it is adopted", |rig| !rig.status("a").is_null()).await;
    assert_eq!(state(&mut rig), "true true 0");
    fs::remove_file(home.join("up")).unwrap();
    rig.until("it has restarted", |rig| state(rig) == "false false 1").await;
    assert!(rig.status("a")["containerStatuses"][0]["lastState"].to_string().contains("the liveness probe failed"));
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_probe_that_hangs_fails_and_is_killed() {
    for (mut rig, image) in Rig::of_both_kinds() {
        let probe = json!({"exec": {"command": ["sleep", "600"]}, "periodSeconds": 600, "failureThreshold": 1});
        rig.assign("a", boxed(&image, "exec sleep 600", json!({"readinessProbe": probe})));
        rig.until("it has failed", |rig| rig.status("a").to_string().contains("no answer within 1 s")).await;
        rig.until("it is gone", |rig| rig.cgroup("a").processes().len() == 1).await;
        rig.leaves_nothing().await;
    }
}
