//! A forward proxy that speaks CONNECT and SOCKS5, and leads to one server whatever it is asked.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

pub struct Tunnel {
    pub address: SocketAddr,
    /// What signs its own TLS, in PEM.
    pub authority: String,
    greetings: Arc<Mutex<String>>,
}

impl Tunnel {
    pub async fn to(server: SocketAddr) -> Self {
        let (tls, authority) = trueup_tests::self_signed();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let greetings = Arc::<Mutex<String>>::default();
        let log = greetings.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (tls, log) = (tls.clone(), log.clone());
                tokio::spawn(async move {
                    const HANDSHAKE: u8 = 0x16;
                    let mut first = [0];
                    client.peek(&mut first).await?;
                    match first {
                        [HANDSHAKE] => relay(tls.accept(client).await?, server, &log).await,
                        _ => relay(client, server, &log).await,
                    }
                });
            }
        });
        Self { address, authority, greetings }
    }

    /// What clients have said to the proxy itself since the last call.
    pub fn take_greetings(&self) -> String {
        std::mem::take(&mut self.greetings.lock().unwrap())
    }
}

async fn relay(
    client: impl AsyncRead + AsyncWrite + Unpin,
    server: SocketAddr,
    log: &Mutex<String>,
) -> io::Result<()> {
    let (mut client, mut greeting) = (BufReader::new(client), String::new());
    let welcome: &[u8] = if client.fill_buf().await?.starts_with(&[5]) {
        // Each message comes in one piece, and waits for its answer.
        let mut hear = async |client: &mut BufReader<_>| {
            let mut message = Vec::with_capacity(512);
            client.read_buf(&mut message).await?;
            greeting += &String::from_utf8_lossy(&message);
            io::Result::Ok(message)
        };
        let method = *hear(&mut client).await?.last().unwrap();
        client.write_all(&[5, method]).await?;
        if method != 0 {
            hear(&mut client).await?;
            client.write_all(&[1, 0]).await?;
        }
        hear(&mut client).await?;
        &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]
    } else {
        while client.read_line(&mut greeting).await? > 2 {}
        b"HTTP/1.1 200 OK\r\n\r\n"
    };
    log.lock().unwrap().push_str(&greeting);
    client.write_all(welcome).await?;
    client.flush().await?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?;
    Ok(())
}
