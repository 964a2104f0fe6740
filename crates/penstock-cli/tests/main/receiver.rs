//! A webhook receiver on loopback. It has threads of its own, so a test may block while it serves.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;
use penstock_client::{Secret, WebhookSettings};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, PublicKeyData};
use rustls::{ServerConfig, ServerConnection, StreamOwned, SupportedProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::eventually;

/// A request that arrived.
#[derive(Debug, Clone)]
pub struct Call {
    /// How many came before it.
    pub number: usize,
    /// Such as `POST /hook HTTP/1.1`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// When the call before it on its connection was answered.
    pub sent_after: Option<Instant>,
}

impl Call {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// By the official Standard Webhooks library.
    pub fn is_signed_by(&self, secret: &Secret) -> bool {
        let verifier = standardwebhooks::Webhook::new(secret.expose()).unwrap();
        verifier.verify(&self.body, &self.headers).is_ok()
    }
}

/// What to do about a call. A status alone converts to one.
pub enum Answer {
    /// Writes this, and waits for the next request.
    Send(String),
    /// Writes this, and closes the connection.
    SendAndClose(String),
    /// Writes this, and then more until the connection is closed.
    SendWithoutEnd(String),
}

impl Answer {
    pub fn reply(status: u16, headers: &[(&str, &str)], body: &str) -> Self {
        let headers: String =
            headers.iter().map(|(name, it)| format!("{name}: {it}\r\n")).collect();
        let length = body.len();
        Self::Send(format!("HTTP/1.1 {status} \r\n{headers}content-length: {length}\r\n\r\n{body}"))
    }
}

impl From<u16> for Answer {
    fn from(status: u16) -> Self {
        Self::reply(status, &[], "")
    }
}

struct Shared {
    /// Runs on its connection's thread, so it may block.
    answer: Box<dyn Fn(&Call) -> Answer + Send + Sync>,
    tls: Option<Arc<ServerConfig>>,
    calls: Mutex<Vec<Call>>,
    sockets: Mutex<Vec<Arc<TcpStream>>>,
    accepted: AtomicUsize,
    stopped: AtomicBool,
}

/// Dropping it closes its port and its connections.
pub struct Receiver {
    /// Such as `http://127.0.0.1:40123/hook`.
    pub url: String,
    pub address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

impl Receiver {
    /// One that answers 200.
    pub fn start() -> Self {
        Self::answering(|_| 200.into())
    }

    pub fn answering(answer: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), None, answer)
    }

    /// One that answers 200, over this version of TLS only.
    pub fn with_tls(identity: &Identity, version: &'static SupportedProtocolVersion) -> Self {
        Self::offering(identity, version, &[])
    }

    /// The same, offering only these protocols by ALPN, if any are given.
    pub fn offering(
        identity: &Identity,
        version: &'static SupportedProtocolVersion,
        protocols: &[&str],
    ) -> Self {
        #[allow(deprecated, reason = "ring is the provider that the sender has")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let key = identity.key.serialize_der().try_into().unwrap();
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .and_then(|it| it.with_no_client_auth().with_single_cert(identity.chain.clone(), key));
        let mut config = config.unwrap();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Self::on(listener, Some(Arc::new(config)), |_| 200.into())
    }

    pub fn on(
        listener: TcpListener,
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Call) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let address = listener.local_addr().unwrap();
        let url = format!("{}://{address}/hook", if tls.is_some() { "https" } else { "http" });
        let shared = Arc::new(Shared {
            answer: Box::new(answer),
            tls,
            calls: Mutex::default(),
            sockets: Mutex::default(),
            accepted: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        });
        let accepting = Arc::clone(&shared);
        let acceptor = Some(thread::spawn(move || accepting.accept(&listener)));
        Self { url, address, shared, acceptor }
    }

    pub fn settings(&self) -> WebhookSettings {
        WebhookSettings::new(&self.url)
    }

    /// The calls so far, answered or not.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().clone()
    }

    /// Waits for at least `count` calls.
    pub async fn wait(&self, count: usize) -> Vec<Call> {
        eventually(&format!("{count} calls"), async || self.shared.calls.lock().len() >= count)
            .await;
        self.calls()
    }

    /// How many connections it has accepted in all.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(Ordering::Acquire)
    }

    pub fn open_connections(&self) -> usize {
        self.shared.sockets.lock().len()
    }

    /// Waits until every connection that was made to it has been served to its end.
    pub async fn wait_until_idle(&self) {
        // Connections are accepted in order, so once this one is closed none is left unseen.
        let mut last = tokio::net::TcpStream::connect(self.address).await.unwrap();
        last.shutdown().await.unwrap();
        assert_eq!(last.read(&mut [0]).await.unwrap(), 0);
        eventually("the connections end", async || self.open_connections() == 0).await;
    }

    pub fn close_connections(&self) {
        self.shared.sockets.lock().iter().for_each(|it| drop(it.shutdown(Shutdown::Both)));
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::Release);
        // A connection wakes the thread that accepts them.
        if TcpStream::connect(self.address).is_ok() {
            self.acceptor.take().map(JoinHandle::join);
        }
        self.close_connections();
    }
}

impl Shared {
    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for socket in listener.incoming().flatten().map(Arc::new) {
            if self.stopped.load(Ordering::Acquire) {
                return;
            }
            self.sockets.lock().push(Arc::clone(&socket));
            self.accepted.fetch_add(1, Ordering::AcqRel);
            let shared = Arc::clone(&self);
            thread::spawn(move || {
                // An error is the sender hanging up, which tests bring about on purpose.
                let _ = match shared.tls.clone().map(|it| ServerConnection::new(it).unwrap()) {
                    Some(tls) => shared.serve(StreamOwned::new(tls, &*socket)),
                    None => shared.serve(&*socket),
                };
                shared.sockets.lock().retain(|other| !Arc::ptr_eq(other, &socket));
            });
        }
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let (mut stream, mut sent_after) = (BufReader::new(stream), None);
        loop {
            let mut call = Call { sent_after, ..read_call(&mut stream)? };
            let mut calls = self.calls.lock();
            call.number = calls.len();
            calls.push(call.clone());
            drop(calls);
            let stream = stream.get_mut();
            let mut send = |text: &[u8]| stream.write_all(text).and_then(|()| stream.flush());
            let answer = (self.answer)(&call);
            sent_after = Some(Instant::now());
            match answer {
                Answer::Send(text) => send(text.as_bytes())?,
                Answer::SendAndClose(text) => return send(text.as_bytes()),
                Answer::SendWithoutEnd(text) => {
                    send(text.as_bytes())?;
                    loop {
                        send(&[b'x'; 4096])?;
                    }
                }
            }
        }
    }
}

fn read_call(stream: &mut impl BufRead) -> io::Result<Call> {
    let mut next_line = || -> io::Result<String> {
        // A sender that is killed can leave part of a line.
        let mut line = String::new();
        stream.read_line(&mut line)?;
        line.strip_suffix("\r\n").map(str::to_owned).ok_or(io::ErrorKind::UnexpectedEof.into())
    };
    let (line, mut headers) = (next_line()?, HeaderMap::new());
    while let Some((name, value)) = next_line()?.split_once(':') {
        headers.append(name.parse::<HeaderName>().unwrap(), value.trim().parse().unwrap());
    }
    let mut body = vec![0; headers["content-length"].to_str().unwrap().parse().unwrap()];
    stream.read_exact(&mut body)?;
    Ok(Call { number: 0, line, headers, body, sent_after: None })
}

/// A server's certificate, from a private authority of its own.
pub struct Identity {
    pub ca_pem: String,
    pub cert_pem: String,
    pub pin: String,
    pub key: KeyPair,
    chain: Vec<rustls::pki_types::CertificateDer<'static>>,
}

impl Identity {
    pub fn new(host: &str) -> Self {
        Self::with(CertificateParams::new([host.to_owned()]).unwrap())
    }

    pub fn with(own: CertificateParams) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "Test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap());
        let (authority, key) = (authority.unwrap(), KeyPair::generate().unwrap());
        let own = own.signed_by(&key, &authority);
        let hash = ring::digest::digest(&ring::digest::SHA256, &key.subject_public_key_info());
        let pin = format!("sha256/{}", BASE64_STANDARD.encode(hash));
        let own = own.unwrap();
        Self {
            ca_pem: authority.pem(),
            cert_pem: own.pem(),
            pin,
            key,
            chain: vec![own.der().clone()],
        }
    }
}
