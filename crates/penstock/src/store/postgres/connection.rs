//! One connection, to whichever host is the primary.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Config, Row};
use tokio_util::task::AbortOnDropHandle;

use super::query::{Failure, Query, describe, get};
use super::url::{Endpoint, Url};
use crate::outbound::first_to_connect;

const OLDEST_VERSION: i32 = 15;
/// The server's function that warns when it stops waiting for a synchronous standby. The warning has no
/// code of its own, and its words are translated.
const STANDBY_WAIT: &str = "SyncRepWaitForLSN";

/// Dropping it closes its socket, even in the middle of a statement.
pub(super) struct Connection {
    pub client: Client,
    /// Whether a commit has given up on the standby, since the last statement ended.
    has_left_standby: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    /// Tries the hosts from the one at `first`, and also returns which took the connection.
    pub async fn open(url: &Url, first: usize) -> Result<(Self, usize), Failure> {
        let attempt = |index: usize| async move {
            let host = &url.hosts[index];
            match timeout(url.connect_time, Self::open_at(url, host)).await {
                Ok(Ok(connection)) => Ok((connection, index)),
                Ok(Err(cause)) => Err(format!("{host}: {cause}")),
                Err(_) => Err(format!("{host}: it does not answer")),
            }
        };
        let attempts = (first..url.hosts.len()).chain(0..first).map(attempt);
        first_to_connect(attempts).await.map_err(|causes| {
            Failure::Unsent(format!("cannot connect to {}", causes.join("; nor to ")))
        })
    }

    async fn open_at(url: &Url, endpoint: &Endpoint) -> Result<Self, String> {
        let connection = match &endpoint.host {
            Host::Tcp(name) => {
                let host = endpoint.address.map_or_else(|| name.clone(), |it| it.to_string());
                let stream = TcpStream::connect((host, endpoint.port)).await;
                let stream = stream.and_then(|it| it.set_nodelay(true).map(|()| it));
                Self::log_in(url, &url.config, name, stream.map_err(|it| it.to_string())?).await
            }
            Host::Unix(_) => {
                let stream = UnixStream::connect(endpoint.to_string()).await;
                let mut config = url.config.clone();
                config.ssl_mode(SslMode::Disable);
                Self::log_in(url, &config, "localhost", stream.map_err(|it| it.to_string())?).await
            }
        }?;
        connection.check_server().await.map(|()| connection)
    }

    async fn log_in<S>(url: &Url, config: &Config, name: &str, stream: S) -> Result<Self, String>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let tls = MakeTlsConnect::<S>::make_tls_connect(&mut url.tls.clone(), name);
        let connected = config.connect_raw(stream, tls.map_err(|it| it.to_string())?).await;
        let (client, mut driver) = connected.map_err(|error| match describe(&error) {
            cause if cause.contains("CaUsedAsEndEntity") => {
                format!("{cause}; a server's own certificate must have CA:FALSE")
            }
            cause => cause,
        })?;
        let has_left_standby = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_left_standby);
        // A warning is seen here before the end of its statement is passed on.
        let drive = async move {
            while let Some(Ok(message)) = poll_fn(|cx| driver.poll_message(cx)).await {
                if matches!(message, AsyncMessage::Notice(it) if it.routine() == Some(STANDBY_WAIT))
                {
                    flag.store(true, SeqCst);
                }
            }
        };
        Ok(Self { client, has_left_standby, _task: AbortOnDropHandle::new(tokio::spawn(drive)) })
    }

    async fn check_server(&self) -> Result<(), String> {
        let sql = "SELECT current_setting('server_version_num')::int / 10000,
            current_setting('transaction_read_only')::bool";
        let rows = self.client.query_typed(sql, &[]).await.map_err(|it| describe(&it))?;
        match (get::<i32>(&rows, 0), get(&rows, 1)) {
            (Ok(OLDEST_VERSION..), Ok(false)) => Ok(()),
            (Ok(version @ ..OLDEST_VERSION), _) => Err(format!(
                "it is version {version}, and Penstock needs {OLDEST_VERSION} or later"
            )),
            _ => Err("it is a standby, or read-only".into()),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// One round trip, with an unnamed statement. It has no time limit of its own.
    pub async fn run(&self, leading: &[i64], query: &Query<'_>) -> Result<Vec<Row>, Failure> {
        let mut arguments: Vec<(&(dyn ToSql + Sync), _)> = Vec::new();
        for number in leading {
            arguments.push((number, tokio_postgres::types::Type::INT8));
        }
        for (value, kind) in &query.arguments {
            arguments.push((&**value, kind.clone()));
        }
        let rows =
            async { self.client.query_typed_raw(query.sql, arguments).await?.try_collect().await };
        self.unless_standby_was_left(rows.await)
    }

    /// Such a commit stands on the primary, and would be lost if the standby were promoted.
    fn unless_standby_was_left<T>(
        &self,
        outcome: Result<T, tokio_postgres::Error>,
    ) -> Result<T, Failure> {
        if self.has_left_standby.swap(false, SeqCst) {
            let cause =
                "the wait for the synchronous standby was cancelled, or met statement_timeout";
            return Err(Failure::Unknown(cause.into()));
        }
        Ok(outcome?)
    }

    pub async fn run_script(&self, sql: &str, limit: Duration) -> Result<(), Failure> {
        let outcome = timeout(limit, self.client.batch_execute(sql)).await;
        self.unless_standby_was_left(outcome.map_err(|_| silent(limit))?)
    }
}

pub(super) fn silent(limit: Duration) -> Failure {
    Failure::Unknown(format!("no answer within {} s", limit.as_secs()))
}
