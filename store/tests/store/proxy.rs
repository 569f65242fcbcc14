//! Stands between one client and its store, to lose answers and break connections.

use std::net::SocketAddr;

use omega_core::Client;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::fixture::{ANY_PORT, Cell, soon};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Open,
    LosingAnswers,
    Cut,
}

pub struct Proxy {
    mode: watch::Sender<Mode>,
    turned_away: watch::Receiver<()>,
}

impl Proxy {
    pub async fn before(cell: &Cell) -> (Proxy, Client) {
        let listener = TcpListener::bind(ANY_PORT).await.unwrap();
        let addresses = vec![listener.local_addr().unwrap().to_string()];
        let ((mode, current), (turn_away, turned_away)) = (watch::channel(Mode::Open), watch::channel(()));
        let store = cell.options.listen.unwrap();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                if *current.borrow() == Mode::Cut {
                    turn_away.send_replace(());
                } else {
                    tokio::spawn(relay(client, store, current.clone()));
                }
            }
        });
        let client = cell.connect_with(&omega_wire::Config { addresses, ..cell.credentials() }).await.unwrap();
        (Proxy { mode, turned_away }, client)
    }

    pub fn lose_answers(&self) {
        self.mode.send_replace(Mode::LosingAnswers);
    }

    /// Returns once the client has noticed, and has tried to come back.
    pub async fn cut(&mut self) {
        self.turned_away.mark_unchanged();
        self.mode.send_replace(Mode::Cut);
        soon(self.turned_away.changed()).await.unwrap();
    }

    pub fn mend(&self) {
        self.mode.send_replace(Mode::Open);
    }
}

async fn relay(mut client: TcpStream, store: SocketAddr, mode: watch::Receiver<Mode>) -> io::Result<()> {
    let mut store = TcpStream::connect(store).await?;
    let ((mut requests, mut to_client), (mut answers, mut to_store)) = (client.split(), store.split());
    let mut changes = mode.clone();
    let pass_answers = async {
        let mut buffer = [0; 4096];
        while let length @ 1.. = answers.read(&mut buffer).await? {
            if *mode.borrow() == Mode::Open {
                to_client.write_all(&buffer[..length]).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = io::copy(&mut requests, &mut to_store) => ended.map(drop),
        ended = pass_answers => ended,
        _ = changes.wait_for(|mode| *mode == Mode::Cut) => Ok(()),
    }
}
