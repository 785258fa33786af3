//! From a Secret's entries to a pool of connections.

use std::time::Duration;

use deadpool_postgres::{Manager, Pool};
use rustls::ClientConfig;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;
use topicveil_api::{BrokerTls, ControlError, Identity, SecretData, broker_tls};

const MAX_CONNECTIONS: usize = 12;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn pool(secret: &SecretData) -> Result<Pool, ControlError> {
    let identity =
        (secret.text("tls.crt").zip(secret.text("tls.key"))).map(|(certificate, key)| Identity {
            certificate: certificate.into(),
            key: key.into(),
        });
    let ca = secret.text("ca.crt").map(Into::into);
    let tls = broker_tls(&BrokerTls { ca }, identity.as_ref())?;
    let manager = Manager::new(
        config(secret)?,
        MakeRustlsConnect::new(ClientConfig::clone(&tls)),
    );
    let pool = Pool::builder(manager).max_size(MAX_CONNECTIONS).build();
    pool.map_err(|error| ControlError::Invalid(error.to_string()))
}

fn config(secret: &SecretData) -> Result<Config, ControlError> {
    let invalid =
        |problem: &str| ControlError::Invalid(format!("PostgreSQL's credentials: {problem}"));
    let mut config = match secret.text("uri") {
        // The parser knows no mode that verifies, and here every mode but `disable` does.
        Some(uri) => (uri.trim().replace("=verify-full", "=require").replace("=verify-ca", "=require"))
            .parse()
            .map_err(|_| invalid("write `uri` as postgresql://user:password@host:5432/database, with no certificate's path in it"))?,
        None => {
            let either = |one, other| secret.text(one).or(secret.text(other));
            let (Some(host), Some(user)) = (secret.text("host"), either("username", "user")) else {
                return Err(invalid("add `uri`, or `host`, `dbname`, `username` and `password`"));
            };
            let port = secret.text("port").map_or(Ok(5432), |it| it.trim().parse());
            let mut config = Config::new();
            config.host(host.trim()).user(user);
            config.port(port.map_err(|_| invalid("`port` must be a number"))?);
            config.dbname(either("dbname", "database").unwrap_or(user));
            config
        }
    };
    if let Some(password) = secret
        .text("password")
        .filter(|_| config.get_password().is_none())
    {
        config.password(password);
    }
    let is_plain =
        config.get_ssl_mode() == SslMode::Disable || secret.text("sslmode") == Some("disable");
    config
        .ssl_mode(if is_plain {
            SslMode::Disable
        } else {
            SslMode::Require
        })
        // A standby may not have a secret yet, or may still have one that was erased.
        .target_session_attrs(TargetSessionAttrs::ReadWrite)
        .connect_timeout(CONNECT_TIMEOUT)
        .application_name("topicveil");
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(entries: &[(&str, &str)]) -> Result<Config, ControlError> {
        let entries = entries
            .iter()
            .map(|&(name, text)| (name.into(), text.into()));
        config(&entries.collect())
    }

    #[test]
    fn tls_is_required_unless_it_is_switched_off_by_name() {
        for (query, mode) in [
            ("", SslMode::Require),
            ("?sslmode=prefer", SslMode::Require),
            ("?sslmode=verify-full", SslMode::Require),
            ("?sslmode=disable", SslMode::Disable),
        ] {
            let uri = format!("postgresql://app:pw@db:5432/people{query}\n");
            assert_eq!(read(&[("uri", &uri)]).unwrap().get_ssl_mode(), mode);
        }
        let config = read(&[("host", "db\r\n"), ("user", "app"), ("port", "6432\n")]).unwrap();
        assert_eq!(
            (config.get_ssl_mode(), config.get_ports()),
            (SslMode::Require, &[6432][..])
        );
    }

    #[test]
    fn a_mistake_is_named_and_the_password_is_not() {
        let error = read(&[("uri", "postgresql://app:s3cret@db/x?s3cret=1")]).unwrap_err();
        assert!(error.to_string().contains("`uri`") && !error.to_string().contains("s3cret"));
        assert!(
            read(&[("password", "x")])
                .unwrap_err()
                .to_string()
                .contains("`host`")
        );
    }
}
