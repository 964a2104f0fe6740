//! A connection URL, as libpq reads it. No error repeats any part that could be a password.

use std::fmt;
use std::time::Duration;

use penstock_core::api::{Error, Result};
use penstock_core::text;
use penstock_tls::VerifyMode;
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::query::describe;

const DEFAULT_POOL_SIZE: usize = 8;
const DEFAULT_CONNECT_TIME: Duration = Duration::from_secs(3);

pub(super) struct Url {
    /// The user, the password and the database.
    pub config: Config,
    pub hosts: Vec<Endpoint>,
    pub tls: MakeRustlsConnect,
    pub pool_size: usize,
    pub connect_time: Duration,
}

pub(super) struct Endpoint {
    pub host: Host,
    /// Where to connect, if that is not left to the name.
    pub address: Option<std::net::IpAddr>,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Tcp(name) if name.contains(':') => write!(f, "[{name}]:{}", self.port),
            Host::Tcp(name) => write!(f, "{name}:{}", self.port),
            Host::Unix(folder) => write!(f, "{}/.s.PGSQL.{}", folder.display(), self.port),
        }
    }
}

/// The parameters that the driver does not know.
#[derive(Default)]
struct Extras {
    sslmode: Option<String>,
    sslrootcert: Option<String>,
    sslcert: Option<String>,
    sslkey: Option<String>,
    pool_size: Option<String>,
}

fn invalid(problem: impl fmt::Display) -> Error {
    Error::invalid(format!("the PostgreSQL URL {problem}"))
}

impl Url {
    pub fn parse(url: &str) -> Result<Self> {
        let (rest, extras) = split(text::trim(url))?;
        let parsed = rest.parse::<Config>();
        let mut config = parsed.map_err(|it| invalid(format!("is refused: {}", describe(&it))))?;
        if let (None, Some(password)) = (config.get_password(), std::env::var_os("PGPASSWORD")) {
            config.password(password.as_encoded_bytes());
        }
        if config.get_application_name().is_none() {
            config.application_name("penstock");
        }
        let (mode, tls) = extras.tls()?;
        config.ssl_mode(mode);
        let pool_size = extras.pool_size.map_or(Ok(DEFAULT_POOL_SIZE), |it| it.parse());
        let pool_size = pool_size.ok().filter(|it| (1..=1000).contains(it));
        Ok(Self {
            hosts: endpoints(&config)?,
            tls,
            pool_size: pool_size.ok_or_else(|| invalid("needs a pool_size from 1 to 1000"))?,
            connect_time: config.get_connect_timeout().copied().unwrap_or(DEFAULT_CONNECT_TIME),
            config,
        })
    }
}

fn split(url: &str) -> Result<(String, Extras)> {
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
    let rest = rest.ok_or_else(|| invalid("must be like postgres://USER@HOST:5432/DATABASE"))?;
    let (credentials, place) = rest.split_once('@').unwrap_or(("", rest));
    // Otherwise the end of a password would be taken for a host, and be shown in errors.
    if place.contains('@') || credentials.contains(['/', '?']) {
        return Err(invalid("must have @, / and ? in its values written as %40, %2F and %3F"));
    }
    let Some((base, query)) = url.split_once('?') else {
        return Ok((url.into(), Extras::default()));
    };
    let (mut extras, mut others) = (Extras::default(), Vec::new());
    for pair in query.split('&').filter(|it| !it.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
        match name {
            "sslmode" => extras.sslmode = value,
            "sslrootcert" => extras.sslrootcert = value,
            "sslcert" => extras.sslcert = value,
            "sslkey" => extras.sslkey = value,
            "pool_size" => extras.pool_size = value,
            _ => others.push(pair),
        }
    }
    Ok((format!("{base}?{}", others.join("&")), extras))
}

fn endpoints(config: &Config) -> Result<Vec<Endpoint>> {
    let (addresses, ports) = (config.get_hostaddrs(), config.get_ports());
    let mut hosts = config.get_hosts().to_vec();
    if hosts.is_empty() {
        hosts.extend(addresses.iter().map(|it| Host::Tcp(it.to_string())));
    }
    if hosts.is_empty() || hosts.contains(&Host::Tcp(String::new())) {
        return Err(invalid("names no host"));
    }
    if ![0, 1, hosts.len()].contains(&ports.len()) || ![0, hosts.len()].contains(&addresses.len()) {
        return Err(invalid("must have as many of port and hostaddr as it has hosts"));
    }
    let endpoint = |(index, host)| {
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(5432);
        Endpoint { host, address: addresses.get(index).copied(), port }
    };
    Ok(hosts.into_iter().enumerate().map(endpoint).collect())
}

impl Extras {
    fn tls(&self) -> Result<(SslMode, MakeRustlsConnect)> {
        let is_system = self.sslrootcert.as_deref() == Some("system");
        let mode = self.sslmode.as_deref();
        let mode = mode.unwrap_or(if is_system { "verify-full" } else { "prefer" });
        let file = self.sslrootcert.as_deref().filter(|_| !is_system && mode != "disable");
        let authorities = file.map(|it| read("sslrootcert", it)).transpose()?;
        let authorities = authorities.as_deref();
        let loose = authorities.map_or(VerifyMode::None, VerifyMode::Issuer);
        let (mode, verify_mode) = match mode {
            "verify-full" => (SslMode::Require, VerifyMode::IssuerAndName(authorities)),
            _ if is_system => return Err(invalid("needs verify-full with sslrootcert=system")),
            "disable" => (SslMode::Disable, VerifyMode::None),
            "allow" | "prefer" => (SslMode::Prefer, loose),
            "verify-ca" if file.is_none() => {
                return Err(invalid("needs sslrootcert for verify-ca"));
            }
            "require" | "verify-ca" => (SslMode::Require, loose),
            _ => {
                let modes = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(invalid(format!("has an sslmode that is not {modes}")));
            }
        };
        let identity = match (&self.sslcert, &self.sslkey) {
            (Some(chain), Some(key)) => Some([read("sslcert", chain)?, read("sslkey", key)?]),
            (None, None) => None,
            _ => return Err(invalid("needs both sslcert and sslkey, or neither")),
        };
        let config =
            penstock_tls::database_config(verify_mode, identity).map_err(Error::invalid)?;
        Ok((mode, MakeRustlsConnect::new(config)))
    }
}

fn read(parameter: &str, path: &str) -> Result<String> {
    let failed = |error| Error::invalid(format!("cannot read {parameter} {path}: {error}"));
    std::fs::read(path).map(|bytes| text::decode(&bytes).into_owned()).map_err(failed)
}
