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

use super::TestImage;
use super::image::{Blob, MANIFEST_TYPE};

const MAX_REQUEST_BYTES: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(60);

/// Stops when dropped.
pub struct Registry {
    server: Arc<Server>,
    listening: Option<JoinHandle<()>>,
}

struct Server {
    address: SocketAddr,
    /// The header that the right login makes.
    login: Option<String>,
    gives_tokens: bool,
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    /// By path.
    content: HashMap<String, Arc<[u8]>>,
    requests: Vec<String>,
    token: u64,
    blobs_at: Option<String>,
    stalled: Option<String>,
    stopped: bool,
}

struct Reply {
    status: u16,
    header: Option<String>,
    body: Arc<[u8]>,
}

impl Registry {
    /// With a user and password, it wants a token that they obtain.
    pub fn start(login: Option<(&str, &str)>) -> Registry {
        Registry::listen(login, login.is_some())
    }

    /// Wants the user and password with every request.
    pub fn start_basic(login: (&str, &str)) -> Registry {
        Registry::listen(Some(login), false)
    }

    /// Wants a token, and gives one to anybody.
    pub fn start_public() -> Registry {
        Registry::listen(None, true)
    }

    fn listen(login: Option<(&str, &str)>, gives_tokens: bool) -> Registry {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port on loopback");
        let server = Arc::new(Server {
            address: listener.local_addr().expect("a bound address"),
            login: login.map(|(user, password)| format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))),
            gives_tokens,
            state: Mutex::default(),
            resumed: Condvar::new(),
        });
        let shared = server.clone();
        let listening = thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !shared.state.lock().stopped).flatten() {
                let server = shared.clone();
                thread::spawn(move || server.serve(&stream));
            }
        });
        Registry { server, listening: Some(listening) }
    }

    /// As `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.server.address.to_string()
    }

    /// Returns the reference.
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

    fn put(&self, name: &str, shelf: &str, key: &str, blob: &Blob) {
        self.server.state.lock().content.insert(format!("/v2/{name}/{shelf}/{key}"), blob.bytes.clone());
    }

    /// Changes what is served under a digest.
    pub fn damage(&self, digest: &str, change: impl Fn(&mut Vec<u8>)) {
        for (_, content) in self.server.state.lock().content.iter_mut().filter(|(path, _)| path.ends_with(digest)) {
            let mut bytes = content.to_vec();
            change(&mut bytes);
            *content = bytes.into();
        }
    }

    /// Sends only the first half of what has this digest, until this is called with another or none.
    pub fn stall(&self, digest: Option<&str>) {
        self.server.state.lock().stalled = digest.map(str::to_owned);
        self.server.resumed.notify_all();
    }

    pub fn redirect_blobs(&self, to: &Registry) {
        self.server.state.lock().blobs_at = Some(to.address());
    }

    pub fn expire_tokens(&self) {
        self.server.state.lock().token += 1;
    }

    /// The paths asked for since the last call, each followed by its `Authorization` header if it had one.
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
    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let lines = BufReader::new(stream.take(MAX_REQUEST_BYTES)).lines().map_while(Result::ok);
        let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(path) = lines.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
        let mut headers = lines.iter().filter_map(|line| line.split_once(": "));
        let authorization = headers.find(|(name, _)| name.eq_ignore_ascii_case("authorization")).map(|(_, it)| it);

        let Reply { status, header, body } = self.reply(path, authorization);
        let header = header.map(|header| header + "\r\n").unwrap_or_default();
        let head = format!("HTTP/1.1 {status} \r\n{header}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        let (first, second) = body.split_at(body.len() / 2);
        stream.write_all(head.as_bytes())?;
        stream.write_all(first)?;
        let is_stalled = |state: &mut State| state.stalled.as_ref().is_some_and(|digest| path.ends_with(digest));
        self.resumed.wait_while(&mut self.state.lock(), is_stalled);
        stream.write_all(second)
    }

    fn reply(&self, path: &str, authorization: Option<&str>) -> Reply {
        let refusal = |status, header, message: &str| Reply {
            status,
            header,
            body: json!({"errors": [{"message": message}]}).to_string().into_bytes().into(),
        };
        let mut state = self.state.lock();
        state.requests.push(authorization.map_or(path.to_owned(), |header| format!("{path} {header}")));
        let logged_in = self.login.is_none() || self.login.as_deref() == authorization;
        let token = format!("token-{}", state.token);
        if path.starts_with("/token?") {
            if !logged_in {
                return refusal(401, None, "wrong user or password");
            }
            return Reply { status: 200, header: None, body: json!({"token": token}).to_string().into_bytes().into() };
        }
        if self.gives_tokens && authorization != Some(format!("Bearer {token}").as_str()) {
            let challenge = format!(r#"WWW-Authenticate: Bearer realm="http://{}/token",service="test""#, self.address);
            return refusal(401, Some(challenge), "a token is needed");
        }
        if !self.gives_tokens && !logged_in {
            return refusal(401, Some(r#"WWW-Authenticate: Basic realm="test""#.into()), "a login is needed");
        }
        if let Some(address) = state.blobs_at.as_ref().filter(|_| path.contains("/blobs/")) {
            return refusal(307, Some(format!("Location: http://{address}{path}")), "it is elsewhere");
        }
        match state.content.get(path) {
            Some(body) => Reply { status: 200, header: None, body: body.clone() },
            None => refusal(404, None, "nothing has this name"),
        }
    }
}
