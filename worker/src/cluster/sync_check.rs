//! Checks that NATS syncs each write before it acknowledges it. Only a server's monitoring port shows that.

use std::collections::BTreeMap;
use std::net::ToSocketAddrs;
use std::path::Path;
use std::thread;
use std::time::Duration;

use dandelion_cluster::{ClusterError, Connection};
use hyper::Uri;
use serde::Deserialize;

use crate::client::Client;

/// The customary `http_port`, which `deploy/nats.conf` sets.
const PORT: u16 = 8222;

/// The default storage folder of NATS.
const TEMPORARY: &str = "/tmp/nats/jetstream";

const TIMEOUT: Duration = Duration::from_secs(5);

const HOW_TO_SKIP: &str = "To start without this check, give --nats-skip-sync-check";

/// What a monitoring port shows of its server.
struct Server {
    id: String,
    /// `None` if it has no JetStream, and so stores nothing.
    syncs: Option<bool>,
    is_temporary: bool,
    routes: Vec<Route>,
}

#[derive(Deserialize)]
struct Route {
    remote_id: String,
    remote_name: String,
}

/// Fails unless the `monitors` show that the server of the `connection` syncs, and every server
/// that it has a route to. With none given, the usual port of each of its hosts is tried.
pub fn check(
    connection: &Connection,
    monitors: &[String],
    authority: Option<&Path>,
) -> Result<(), ClusterError> {
    let usual = connection.hosts.iter().map(|host| match host.contains(':') {
        true => format!("http://[{host}]:{PORT}"),
        false => format!("http://{host}:{PORT}"),
    });
    let monitors = if monitors.is_empty() { usual.collect() } else { monitors.to_vec() };
    let seen: Vec<_> = thread::scope(|scope| {
        let urls = monitors.iter().flat_map(|url| each_address(url));
        let threads: Vec<_> =
            urls.map(|url| scope.spawn(move || inspect(&url, authority))).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()?).collect()
    });
    verify(connection, &seen, &monitors.join(", ")).map_err(ClusterError::Refused)
}

fn verify(connection: &Connection, seen: &[Server], monitors: &str) -> Result<(), String> {
    let find = |id: &str| seen.iter().find(|server| server.id == id);
    let (id, name) = &connection.server;
    let routes = find(id).into_iter().flat_map(|server| &server.routes);
    let all: BTreeMap<_, _> =
        routes.map(|it| (&it.remote_name, &it.remote_id)).chain([(name, id)]).collect();
    if let Some((name, _)) =
        all.iter().find(|(_, id)| find(id).is_some_and(|it| it.syncs == Some(false)))
    {
        return Err(format!(
            "the NATS server {name} does not sync every write, so a power cut can lose what it has \
             acknowledged; set `sync_interval: always` there, as deploy/nats.conf does. {HOW_TO_SKIP}"
        ));
    }
    if let Some((name, _)) = all.iter().find(|(_, id)| find(id).is_some_and(|it| it.is_temporary)) {
        return Err(format!(
            "the NATS server {name} stores in {TEMPORARY}, which a reboot may empty; give it a \
             `--store_dir`. {HOW_TO_SKIP}"
        ));
    }
    match all.iter().find(|(_, id)| find(id).is_none()) {
        None if all.values().any(|id| find(id).is_some_and(|it| it.syncs.is_some())) => Ok(()),
        unseen => Err(format!(
            "cannot see whether the NATS server {} syncs every write, as its monitoring port is not at \
             {monitors}; set `sync_interval: always` and `http_port` on every server, as deploy/nats.conf \
             does, and name those ports in --nats-monitor. {HOW_TO_SKIP}",
            unseen.map_or("with JetStream", |(name, _)| name)
        )),
    }
}

/// The URL, and the same for each address if its host has several, as a headless Kubernetes service does.
fn each_address(url: &str) -> Vec<String> {
    let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str() != Some("https"));
    let addresses = uri.and_then(|uri| uri.authority()?.as_str().to_socket_addrs().ok());
    let addresses = addresses.filter(|all| all.len() > 1).into_iter().flatten();
    addresses.map(|address| format!("http://{address}")).chain([url.into()]).collect()
}

fn inspect(url: &str, authority: Option<&Path>) -> Option<Server> {
    let client = Client::new(url, None, authority).ok()?;
    let (settings, routes) =
        (client.get_external("/varz", TIMEOUT)?, client.get_external("/routez", TIMEOUT)?);
    let id = settings["server_id"].as_str().filter(|&id| routes["server_id"] == id)?.into();
    let syncs = settings.pointer("/jetstream/config").map(|it| it["sync_always"] == true);
    let is_temporary = settings["jetstream"]["config"]["store_dir"] == TEMPORARY;
    Some(Server { id, syncs, is_temporary, routes: Vec::deserialize(&routes["routes"]).ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_server_that_is_up_must_be_seen_to_sync() {
        let connection = Connection { server: ("A".into(), "a".into()), hosts: [].into() };
        let verify = |seen: &[(&str, Option<bool>)]| {
            let server = |&(id, syncs): &(&str, _)| Server {
                id: id.into(),
                syncs,
                is_temporary: false,
                routes: vec![Route { remote_id: "B".into(), remote_name: "b".into() }],
            };
            verify(&connection, &seen.iter().map(server).collect::<Vec<_>>(), "URL").err()
        };
        let (yes, no) = (Some(true), Some(false));
        assert_eq!(verify(&[("A", yes), ("B", yes), ("foreign", no)]), None);
        assert_eq!(verify(&[("A", None), ("B", yes)]), None);
        for (seen, part) in [
            (&[("A", yes), ("B", no)][..], "server b does not sync"),
            (&[("A", no)], "server a does not sync"),
            (&[("A", yes)], "whether the NATS server b syncs"),
            (&[("foreign", yes)], "whether the NATS server a syncs"),
            (&[("A", None), ("B", None)], "with JetStream"),
        ] {
            assert!(verify(seen).unwrap().contains(part), "{part}");
        }
        let server = Server { id: "A".into(), syncs: yes, is_temporary: true, routes: Vec::new() };
        assert!(super::verify(&connection, &[server], "URL").unwrap_err().contains("--store_dir"));
    }
}
