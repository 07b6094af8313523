//! Where a PostgreSQL server is, and how it is trusted.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use rustls::ClientConfig;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

const KEEPALIVE: Duration = Duration::from_secs(15);

/// A database. It has no `Debug`, since it can hold a password.
#[derive(Clone)]
pub struct Postgres {
    pub(super) config: tokio_postgres::Config,
    pub(super) tls: MakeRustlsConnect,
    /// Set once it is known not to be behind a pooler in transaction mode.
    pub(super) has_own_sessions: Arc<AtomicBool>,
}

impl Postgres {
    /// Reads a `postgres://` URL. An error does not quote it. `trusting` gets its `sslrootcert`.
    pub fn parse<E: Display>(
        url: &str,
        trusting: fn(Option<&Path>) -> Result<ClientConfig, E>,
    ) -> Result<Self, String> {
        let (config, authority) = read(url)?;
        let tls =
            trusting(authority.as_deref()).map_err(|error| format!("sslrootcert: {error}"))?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls), has_own_sessions: Arc::default() })
    }

    /// Checks a URL's form, and reads no file.
    pub fn check(url: &str) -> Result<(), String> {
        read(url).map(drop)
    }
}

fn read(url: &str) -> Result<(tokio_postgres::Config, Option<PathBuf>), String> {
    let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
    if !["postgres://", "postgresql://"].iter().any(|scheme| base.starts_with(scheme)) {
        return Err("must be a URL that starts with postgres://".into());
    }
    let (mut mode, mut authority, mut kept) = ("prefer", None, Vec::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("sslmode", given)) => mode = given,
            Some(("sslrootcert", "system")) => {}
            Some(("sslrootcert", path)) => {
                authority = Some(
                    percent_encoding::percent_decode_str(path)
                        .decode_utf8_lossy()
                        .into_owned()
                        .into(),
                );
            }
            _ => kept.push(pair),
        }
    }
    let mut config: tokio_postgres::Config = format!("{base}?{}", kept.join("&")).parse().map_err(
        |_| "has a bad port or an unknown option; percent-encode any @, /, ? or # in the password",
    )?;
    if config.get_hosts().is_empty() {
        return Err("must name a host".into());
    }
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    };
    // TLS always checks the certificate and the name, and never falls back to the clear.
    config.ssl_mode(match mode {
        "disable" => SslMode::Disable,
        "prefer" | "allow" if authority.is_none() && config.get_hosts().iter().all(is_local) => {
            SslMode::Disable
        }
        "prefer" | "allow" | "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => return Err("sslmode: must be disable or verify-full".into()),
    });
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_hosts().len() > 1 {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    config.application_name("farebox").keepalives_idle(KEEPALIVE);
    Ok((config, authority))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_in_the_clear_unless_the_url_says_so() {
        for (url, mode) in [
            (" postgresql://me@localhost/db\n", SslMode::Disable),
            ("postgres:///db?host=/run/postgresql", SslMode::Disable),
            ("postgres://db.example.com/db", SslMode::Require),
            ("postgres://db.example.com/db?sslmode=prefer", SslMode::Require),
            ("postgres://db.example.com/db?sslmode=disable", SslMode::Disable),
            ("postgres://localhost/db?sslmode=verify-full", SslMode::Require),
        ] {
            assert_eq!(read(url).unwrap().0.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_not_quoted() {
        for url in [
            "mysql://me:hush@host/db",
            "postgres://me:hush@host:x/db",
            "postgres://me:hush@host?a=b",
        ] {
            assert!(!read(url).err().unwrap().contains("hush"), "{url}");
        }
    }
}
