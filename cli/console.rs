//! Where `omega console` and `omega up` serve the console.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use clap::Args;
use omega_core::ServiceFlags;
use tokio::net::TcpListener;

use crate::usage::usage;

const DEFAULT_PORT: u16 = 7412;

#[derive(Args)]
pub struct ConsoleFlags {
    /// Where to serve browsers [default: 127.0.0.1:7412, or any free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = crate::serve::address)]
    listen: Option<SocketAddr>,
    /// Listen beyond this machine, although the token and the pages then cross the network unencrypted
    #[arg(long, requires = "listen")]
    allow_unencrypted: bool,
    #[command(flatten)]
    pub service: ServiceFlags,
}

impl ConsoleFlags {
    pub fn address(&self) -> Result<Option<SocketAddr>> {
        match self.listen {
            Some(address) if !address.ip().to_canonical().is_loopback() && !self.allow_unencrypted => {
                Err(usage(format!(
                    "the console has no TLS, so on {address} others could read its token; keep it on 127.0.0.1 and reach \
                 it with `ssh -L` or through a proxy with TLS, or add --allow-unencrypted"
                )))
            }
            address => Ok(address),
        }
    }
}

pub async fn listen(address: Option<SocketAddr>) -> Result<TcpListener> {
    if address.is_none()
        && let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, DEFAULT_PORT)).await
    {
        return Ok(listener);
    }
    let address = address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    TcpListener::bind(address).await.with_context(|| format!("the console cannot listen on {address}"))
}
