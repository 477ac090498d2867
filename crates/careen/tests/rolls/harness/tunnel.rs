//! A forward proxy that speaks HTTP `CONNECT` and SOCKS5. Whatever it is asked for, it leads to one port on loopback.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::{
    io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

const SOCKS5: u8 = 5;

pub(crate) struct Tunnel {
    /// As `host:port`.
    pub(crate) address: String,
    logins: Arc<Mutex<Vec<String>>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Tunnel {
    pub(crate) async fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let logins = Arc::default();
        let shared = Arc::clone(&logins);
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(BufReader::new(client), port, Arc::clone(&shared)));
            }
        });
        Self {
            address,
            logins,
            _accepting: AbortOnDropHandle::new(accepting),
        }
    }

    /// The `user:password` of the last connection since the last call, which is empty if it gave none.
    pub(crate) fn take_login(&self) -> Option<String> {
        std::mem::take(&mut *self.logins.lock().unwrap()).pop()
    }
}

async fn serve(
    mut client: BufReader<TcpStream>,
    port: u16,
    logins: Arc<Mutex<Vec<String>>>,
) -> io::Result<()> {
    let login = match client.fill_buf().await?.first() {
        Some(&SOCKS5) => accept_socks(&mut client).await?,
        Some(_) => accept_connect(&mut client).await?,
        None => return Ok(()),
    };
    logins.lock().unwrap().push(login);
    io::copy_bidirectional(
        &mut client,
        &mut TcpStream::connect(("127.0.0.1", port)).await?,
    )
    .await
    .map(drop)
}

async fn accept_connect(client: &mut BufReader<TcpStream>) -> io::Result<String> {
    let mut lines = client.lines();
    let mut login = Vec::new();
    while let Some(line) = lines.next_line().await?.filter(|line| !line.is_empty()) {
        if let Some((header, encoded)) = line.split_once(": Basic ")
            && header.eq_ignore_ascii_case("proxy-authorization")
        {
            login = BASE64_STANDARD.decode(encoded).unwrap();
        }
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(String::from_utf8(login).unwrap())
}

/// RFC 1928 and RFC 1929, for a destination that is given by name.
async fn accept_socks(client: &mut BufReader<TcpStream>) -> io::Result<String> {
    const NO_LOGIN: u8 = 0;
    const PASSWORD: u8 = 2;
    let mut login = Vec::new();
    if read_field(client, 1).await?.contains(&PASSWORD) {
        client.write_all(&[SOCKS5, PASSWORD]).await?;
        login = [read_field(client, 1).await?, read_field(client, 0).await?].join(&b':');
        client.write_all(&[1, 0]).await?;
    } else {
        client.write_all(&[SOCKS5, NO_LOGIN]).await?;
    }
    let _name = read_field(client, 4).await?;
    let _port = client.read_u16().await?;
    client
        .write_all(&[SOCKS5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
        .await?;
    Ok(String::from_utf8(login).unwrap())
}

/// Skips some bytes, and then reads a length and that many more.
async fn read_field(client: &mut BufReader<TcpStream>, skipped: usize) -> io::Result<Vec<u8>> {
    client.read_exact(&mut vec![0; skipped]).await?;
    let mut field = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut field).await?;
    Ok(field)
}
