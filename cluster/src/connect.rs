//! Opens the connection to NATS. No error shows a password.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use dandelion_data::decode_lines;
use percent_encoding::percent_decode_str;

use crate::Options;
use crate::nats::{CHUNK, ClusterError, Result};

/// How many messages may wait for one reader. Every reader notices those that are dropped beyond that.
const BACKLOG: usize = 2048;

/// What a new connection shows of NATS.
pub struct Connection {
    /// The id and the name of the server at its other end.
    pub server: (String, String),
    /// The hosts that this worker may connect to: those that it was given, and those that NATS has named.
    pub hosts: BTreeSet<String>,
}

impl Connection {
    pub(crate) fn of(client: &Client, options: &Options) -> Self {
        let info = client.server_info();
        let servers =
            options.urls.iter().chain(&info.connect_urls).filter_map(|url| parse(url).ok());
        let hosts = servers.map(|(server, _)| server.host().to_owned()).collect();
        Self { server: (info.server_id, info.server_name), hosts }
    }
}

pub(crate) async fn connect(options: &Options) -> Result<Client> {
    let mut connect = ConnectOptions::new()
        .name("dandelion")
        .subscription_capacity(BACKLOG)
        // A server that has frozen is left after three of these.
        .ping_interval((options.lease / 5).max(Duration::from_secs(1)))
        .event_callback(|event| async move { report(&event) });
    let mut servers = Vec::new();
    for url in &options.urls {
        let (server, login) = parse(url)?;
        connect = match login {
            Some((user, Some(password))) => connect.user_and_password(user, password),
            Some((token, None)) => connect.token(token),
            None => connect,
        };
        servers.push(server);
    }
    if let Some(path) = &options.credentials {
        connect = with_credentials(connect, path)?;
    }
    if let Some(path) = &options.ca_cert {
        connect =
            read(path).map(|_| connect.add_root_certificates(path.clone()).require_tls(true))?;
    }
    if let Some((cert, key)) = &options.identity {
        read(cert).and(read(key))?;
        connect = connect.add_client_certificate(cert.clone(), key.clone()).require_tls(true);
    }
    let places: Vec<_> = servers.iter().map(|it| format!("{}:{}", it.host(), it.port())).collect();
    let client = connect.connect(servers).await.map_err(|error| {
        let fix = match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                "give --nats-credentials, or a URL like nats://USER:PASSWORD@HOST"
            }
            _ if error.to_string().contains("certificate") => {
                "check --nats-ca-cert, --nats-cert and --nats-key"
            }
            _ => "start `nats-server -js` there, or correct --nats",
        };
        ClusterError::Refused(format!(
            "cannot connect to NATS at {} ({error}); {fix}",
            places.join(", ")
        ))
    })?;
    if client.max_payload() < 2 * CHUNK {
        let most = client.max_payload();
        return Err(ClusterError::Refused(format!(
            "NATS takes messages of only {most} bytes; set its `max_payload` to 512KB or more"
        )));
    }
    Ok(client)
}

type Login = (String, Option<String>);

fn parse(url: &str) -> Result<(ServerAddr, Option<Login>)> {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("nats", url.trim()));
    let (login, place) =
        rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
    let server = format!("{scheme}://{place}").parse::<ServerAddr>().ok();
    let server = server
        .filter(|it| matches!(scheme, "nats" | "tls") && !place.is_empty() && !it.is_websocket());
    let server = server.ok_or_else(|| {
        ClusterError::Refused(
            "--nats is not a server's URL; write one like nats://127.0.0.1:4222 or tls://HOST"
                .into(),
        )
    })?;
    let plain = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = login.map(|login| match login.split_once(':') {
        Some((user, password)) => (plain(user), Some(plain(password))),
        None => (plain(login), None),
    });
    Ok((server, login))
}

fn with_credentials(connect: ConnectOptions, path: &Path) -> Result<ConnectOptions> {
    let bytes = read(path)?;
    let text = decode_lines(&bytes)
        .map_err(|error| ClusterError::Refused(format!("{}: {error}", path.display())))?;
    match text.trim() {
        seed if seed.starts_with("SU") && !seed.contains('\n') => Ok(connect.nkey(seed.into())),
        text => connect.credentials(&format!("{text}\n")).map_err(|_| {
            let path = path.display();
            ClusterError::Refused(format!(
                "{path} holds no credentials; give a `.creds` file, or the seed of a user's NKey"
            ))
        }),
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path)
        .map_err(|error| ClusterError::Refused(format!("cannot read {}: {error}", path.display())))
}

fn report(event: &Event) {
    match event {
        Event::Disconnected => tracing::warn!("lost the connection to NATS; trying again"),
        Event::ServerError(error) => tracing::warn!("NATS objects: {error}"),
        event => tracing::debug!("NATS: {event}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_have_a_login_which_no_error_repeats() {
        let parts = |url| {
            parse(url)
                .map(|(server, login)| (server.host().to_owned(), server.port(), login))
                .unwrap()
        };
        assert_eq!(parts(" example.test "), ("example.test".into(), 4222, None));
        assert_eq!(parts("tls://t0ken@h:1").2, Some(("t0ken".into(), None)));
        assert_eq!(
            parts("nats://me:p%40ss@:/@h:1"),
            ("h".into(), 1, Some(("me".into(), Some("p@ss@:/".into()))))
        );
        for url in ["", "http://me:secret@h", "nats://me:secret@", "nats://me:secret@h:port"] {
            let message = parse(url).unwrap_err().to_string();
            assert!(
                message.contains("nats://127.0.0.1") && !message.contains("secret"),
                "{message}"
            );
        }
    }
}
