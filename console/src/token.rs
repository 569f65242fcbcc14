//! The secret that every API request must carry.
//!
//! It travels in a header and not in a cookie. A cookie would go to every port of the host, and with requests that
//! other sites cause. A site that points its own name at this address has no token either.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read};

pub struct Token(String);

impl Token {
    pub fn draw() -> io::Result<Token> {
        let mut bytes = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut bytes)?;
        Ok(Token(format!("{:032x}", u128::from_be_bytes(bytes))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether the header carries this token. The comparison takes as long wherever the first difference is.
    pub fn is_in(&self, authorization: &[u8]) -> bool {
        let offered = authorization.strip_prefix(b"Bearer ").unwrap_or_default();
        let difference = self.0.bytes().zip(offered).fold(0, |sum, (own, other)| black_box(sum | (own ^ other)));
        offered.len() == self.0.len() && difference == 0
    }
}
