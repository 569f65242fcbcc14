//! Other people's programs that tests need, and plain HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::{env, iter};

use super::skip;

/// Looks on `PATH`, and where `scripts/test-tools` puts what it fetches. If it is missing, the test is to be skipped.
pub fn tool(name: &str) -> Option<PathBuf> {
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("omega");
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).chain(iter::once(cache)).map(|it| it.join(name)).find(|it| it.is_file());
    if found.is_none() {
        skip(&format!("{name} is missing; `make test` installs it"));
    }
    found
}

/// Status, headers and body. `request` is a method and a path.
pub fn http(address: &str, request: &str, token: &str) -> (u16, String, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("{request} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), head.into(), body.into())
}
