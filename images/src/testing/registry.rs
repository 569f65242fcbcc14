//! A read-only registry on loopback, which can be made to misbehave.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::{Condvar, Mutex};
use serde_json::json;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::image::{Blob, MANIFEST_TYPE};
use super::{TestImage, digest};

const MAX_REQUEST_BYTES: u64 = 64 << 10;
const SOCKET_TIMEOUT: Duration = Duration::from_secs(60);
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// A registry for tests, which stops when it is dropped.
pub struct Registry {
    server: Arc<Server>,
    listening: Option<JoinHandle<()>>,
}

struct Server {
    address: SocketAddr,
    /// The `Authorization` header of the right login.
    login: Option<String>,
    gives_tokens: bool,
    tls: Option<Arc<ServerConfig>>,
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    /// The manifests and blobs, by path.
    content: HashMap<String, Arc<[u8]>>,
    requests: Vec<String>,
    token: u64,
    blobs_at: Option<String>,
    stalled: Option<String>,
    faults: Vec<Fault>,
    cut_after: Option<usize>,
    ignores_ranges: bool,
    blob_scope: Option<String>,
    stopped: bool,
}

/// An answer that is given instead of the right one.
struct Fault {
    /// The fault applies to requests that have this text in their `METHOD PATH`.
    request: String,
    times: usize,
    status: u16,
    header: Option<String>,
}

struct Request<'a> {
    method: &'a str,
    /// The path, with its query.
    path: &'a str,
    authorization: Option<&'a str>,
    range: Option<&'a str>,
}

struct Reply {
    status: u16,
    header: Option<String>,
    body: Arc<[u8]>,
}

impl Registry {
    /// Starts a registry. Given a user and password, it requires a token that is obtained with them.
    pub fn start(login: Option<(&str, &str)>) -> Registry {
        Registry::listen(login, login.is_some(), None)
    }

    /// Starts a registry that requires the user and password with every request.
    pub fn start_basic(login: (&str, &str)) -> Registry {
        Registry::listen(Some(login), false, None)
    }

    /// Starts a registry that requires a token, and gives one to anybody.
    pub fn start_public() -> Registry {
        Registry::listen(None, true, None)
    }

    /// Like [`Registry::start_public`], over TLS.
    pub fn start_tls(config: ServerConfig) -> Registry {
        Registry::listen(None, true, Some(Arc::new(config)))
    }

    fn listen(login: Option<(&str, &str)>, gives_tokens: bool, tls: Option<Arc<ServerConfig>>) -> Registry {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port on loopback");
        let server = Arc::new(Server {
            address: listener.local_addr().expect("a bound address"),
            login: login.map(|(user, password)| format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))),
            gives_tokens,
            tls,
            state: Mutex::default(),
            resumed: Condvar::new(),
        });
        let shared = server.clone();
        let listening = thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !shared.state.lock().stopped).flatten() {
                let server = shared.clone();
                thread::spawn(move || server.accept(stream));
            }
        });
        Registry { server, listening: Some(listening) }
    }

    /// Returns the address, as `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.server.address.to_string()
    }

    /// Pushes an image, and returns the reference.
    pub fn push(&self, name: &str, tag: &str, image: &TestImage) -> String {
        self.put_image(name, image);
        self.push_manifest(name, tag, &image.manifest().bytes)
    }

    /// Pushes an index of images for different platforms, and returns the reference.
    pub fn push_index(&self, name: &str, tag: &str, images: &[&TestImage]) -> String {
        let mut entries = Vec::new();
        for image in images {
            self.put_image(name, image);
            let mut entry = image.manifest().descriptor(MANIFEST_TYPE);
            entry["platform"] = image.platform();
            entries.push(entry);
        }
        self.push_manifest(name, tag, json!({"schemaVersion": 2, "manifests": entries}).to_string().as_bytes())
    }

    /// Pushes any bytes as a manifest, and returns the reference.
    pub fn push_manifest(&self, name: &str, tag: &str, bytes: &[u8]) -> String {
        let manifest = Blob::new(bytes);
        self.put(name, "manifests", &manifest.digest, &manifest);
        self.put(name, "manifests", tag, &manifest);
        format!("{}/{name}:{tag}", self.address())
    }

    fn put_image(&self, name: &str, image: &TestImage) {
        for blob in image.blobs() {
            self.put(name, "blobs", &blob.digest, &blob);
        }
        let manifest = image.manifest();
        self.put(name, "manifests", &manifest.digest, &manifest);
    }

    fn put(&self, name: &str, content_kind: &str, key: &str, blob: &Blob) {
        self.server.state.lock().content.insert(format!("/v2/{name}/{content_kind}/{key}"), blob.bytes.clone());
    }

    /// Changes what is served under a digest.
    pub fn damage(&self, digest: &str, change: impl Fn(&mut Vec<u8>)) {
        for (_, content) in self.server.state.lock().content.iter_mut().filter(|(path, _)| path.ends_with(digest)) {
            let mut bytes = content.to_vec();
            change(&mut bytes);
            *content = bytes.into();
        }
    }

    /// Sends only the first half of the content with this digest, until this is called with another digest or `None`.
    pub fn stall(&self, digest: Option<&str>) {
        self.server.state.lock().stalled = digest.map(str::to_owned);
        self.server.resumed.notify_all();
    }

    pub fn redirect_blobs(&self, to: &Registry) {
        self.server.state.lock().blobs_at = Some(to.address());
    }

    /// Answers the next `times` requests that have `request` in their `METHOD PATH` with this status and header. The
    /// status 0 closes the connection without an answer.
    pub fn fail(&self, request: &str, times: usize, status: u16, header: Option<&str>) {
        let fault = Fault { request: request.into(), times, status, header: header.map(str::to_owned) };
        self.server.state.lock().faults.push(fault);
    }

    /// Closes the connection after this many bytes of each blob's answer.
    pub fn cut_after(&self, bytes: Option<usize>) {
        self.server.state.lock().cut_after = bytes;
    }

    pub fn ignore_ranges(&self) {
        self.server.state.lock().ignores_ranges = true;
    }

    /// Requires a token with the scope `repository:NAME:pull` for blobs, whatever repository they are in.
    pub fn scope_blobs(&self, name: &str) {
        self.server.state.lock().blob_scope = Some(name.into());
    }

    pub fn expire_tokens(&self) {
        self.server.state.lock().token += 1;
    }

    /// Returns the paths asked for since the last call, each followed by its `Range` and `Authorization` headers if it
    /// had them. A method other than GET comes first.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.server.state.lock().requests)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.server.state.lock().stopped = true;
        self.stall(None);
        // The listener looks at the flag when a connection wakes it.
        if TcpStream::connect(self.server.address).is_ok()
            && let Some(listening) = self.listening.take()
        {
            let _ = listening.join();
        }
    }
}

impl Server {
    fn accept(&self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(SOCKET_TIMEOUT))?;
        stream.set_write_timeout(Some(SOCKET_TIMEOUT))?;
        let mut first = [0];
        stream.peek(&mut first)?;
        match &self.tls {
            Some(config) => {
                self.serve(StreamOwned::new(ServerConnection::new(config.clone()).map_err(io::Error::other)?, stream))
            }
            None if first == [TLS_HANDSHAKE] => {
                let _hello = (&stream).read(&mut [0; 16 << 10])?;
                (&stream).write_all(b"HTTP/1.1 400 \r\n\r\n")
            }
            None => self.serve(stream),
        }
    }

    fn serve(&self, mut stream: impl Read + Write) -> io::Result<()> {
        let lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines().map_while(Result::ok);
        let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let mut words = lines.iter().take(1).flat_map(|line| line.split(' '));
        let (Some(method), Some(path)) = (words.next(), words.next()) else { return Ok(()) };
        let header = |wanted: &str| {
            let mut headers = lines.iter().filter_map(|line| line.split_once(": "));
            headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
        };
        let request = Request { method, path, authorization: header("authorization"), range: header("range") };

        let Reply { status, header, body } = self.reply(&request);
        if status == 0 {
            return Ok(());
        }
        let header = header.map(|header| header + "\r\n").unwrap_or_default();
        let head = format!("HTTP/1.1 {status} \r\n{header}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        stream.write_all(head.as_bytes())?;
        if method == "HEAD" {
            return stream.flush();
        }
        let cut_after = self.state.lock().cut_after.filter(|_| path.contains("/blobs/"));
        let body = &body[..body.len().min(cut_after.unwrap_or(usize::MAX))];
        let (first, second) = body.split_at(body.len() / 2);
        stream.write_all(first)?;
        let is_stalled = |state: &mut State| state.stalled.as_ref().is_some_and(|digest| path.ends_with(digest));
        self.resumed.wait_while(&mut self.state.lock(), is_stalled);
        stream.write_all(second)?;
        stream.flush()
    }

    fn reply(&self, request: &Request) -> Reply {
        let &Request { method, path, authorization, range } = request;
        let mut state = self.state.lock();
        let words = [Some(method).filter(|&method| method != "GET"), Some(path), range, authorization];
        state.requests.push(Vec::from_iter(words.into_iter().flatten()).join(" "));
        let line = format!("{method} {path}");
        if let Some(fault) = state.faults.iter_mut().find(|fault| fault.times > 0 && line.contains(&fault.request)) {
            fault.times -= 1;
            return refusal(fault.status, fault.header.clone(), "it was told to fail");
        }
        if let Some(reply) = self.authenticate(&state, request) {
            return reply;
        }
        if let Some(address) = state.blobs_at.as_ref().filter(|_| path.contains("/blobs/")) {
            return refusal(307, Some(format!("Location: http://{address}{path}")), "it is elsewhere");
        }
        let Some(body) = state.content.get(path.split_once('?').map_or(path, |(path, _)| path)) else {
            return refusal(404, None, "nothing has this name");
        };
        let start = range.and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse::<usize>().ok());
        match start.filter(|_| !state.ignores_ranges) {
            Some(start) if start >= body.len() => refusal(416, None, "it is shorter than that"),
            Some(start) => {
                let header = format!("Content-Range: bytes {start}-{}/{}", body.len() - 1, body.len());
                Reply { status: 206, header: Some(header), body: body[start..].into() }
            }
            None => {
                let header = (method == "HEAD").then(|| format!("Docker-Content-Digest: {}", digest(body)));
                Reply { status: 200, header, body: body.clone() }
            }
        }
    }

    /// Returns a token or a challenge, unless the request may go on.
    fn authenticate(&self, state: &State, &Request { path, authorization, .. }: &Request) -> Option<Reply> {
        let logged_in = self.login.is_none() || self.login.as_deref() == authorization;
        let token = |scope: Option<&String>| {
            format!("{}{}-token-{}", scope.map_or("", String::as_str), self.address.port(), state.token)
        };
        if path.starts_with("/token?") {
            if !logged_in {
                return Some(refusal(401, None, "wrong user or password"));
            }
            let scope = state.blob_scope.as_ref().filter(|name| path.contains(&format!("%3A{name}%3A")));
            let body = json!({"token": token(scope)}).to_string().into_bytes().into();
            return Some(Reply { status: 200, header: None, body });
        }
        if !self.gives_tokens {
            let challenge = r#"WWW-Authenticate: Basic realm="test""#;
            return (!logged_in).then(|| refusal(401, Some(challenge.into()), "a login is needed"));
        }
        let scope = state.blob_scope.as_ref().filter(|_| path.contains("/blobs/"));
        if authorization == Some(format!("Bearer {}", token(scope)).as_str()) {
            return None;
        }
        let realm = format!("{}://{}/token", if self.tls.is_some() { "https" } else { "http" }, self.address);
        let scope = scope.map(|name| format!(r#",scope="repository:{name}:pull""#)).unwrap_or_default();
        let challenge = format!(r#"WWW-Authenticate: Bearer realm="{realm}",service="test"{scope}"#);
        Some(refusal(401, Some(challenge), "a token is needed"))
    }
}

fn refusal(status: u16, header: Option<String>, message: &str) -> Reply {
    Reply { status, header, body: json!({"errors": [{"message": message}]}).to_string().into_bytes().into() }
}
