//! The `social` example, against the same functions as HTTP services, over the same state.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::gateway::{self, SETS};
use crate::load::{Arrivals, Exchange};
use crate::measure::{medians, quantile};
use crate::report::Goal;
use crate::servers::Server;
use crate::suites::stage::{Stage, output_of};
use crate::suites::{Bench, builds, folder_on_disk};
use crate::unit::Unit;

const USERS: usize = 10_000;
const FOLLOWS_EACH: usize = 8;
const CONNECTIONS: usize = 64;

fn request(name: &str, inputs: Value, reply: Option<&str>) -> Exchange {
    let (path, body) = (format!("/v1/invoke/{name}"), inputs.to_string());
    Exchange::new("POST", &path, SETS, body.as_bytes(), reply.map(str::as_bytes))
}

fn user(number: usize) -> String {
    format!("user{number}")
}

fn post(author: usize, mentioned: usize) -> Exchange {
    let text =
        format!("Read this, @{}, it is \"good\": https://example.com/{author}", user(mentioned));
    request("post", json!({ "name": user(author), "text": text }), None)
}

/// Gives each user an account, some follows and a post.
fn populate(worker: &Server) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(9);
    let sign_up = |it| {
        let inputs =
            json!({ "name": user(it), "password": format!("secret {it}"), "bio": "Hello" });
        request("sign-up", inputs, Some("created"))
    };
    let follow = |it| {
        let inputs = json!({ "name": user(it % USERS), "other": user(random.usize(..USERS)) });
        request("follow", inputs, Some("following"))
    };
    let steps = [
        Vec::from_iter((0..USERS).map(sign_up)),
        Vec::from_iter((0..USERS * FOLLOWS_EACH).map(follow)),
        Vec::from_iter((0..USERS).map(|it| post(it, (it + 1) % USERS))),
    ];
    let mut client = worker.client(200)?;
    let mut bursts = steps.iter().flat_map(|step| step.chunks(200));
    bursts.try_for_each(|burst| client.run(Arrivals::Burst, |it| &burst[it]).map(drop))
}

/// 15% log in, 30% read a profile, 50% a timeline, and 5% post.
fn mix() -> Vec<Exchange> {
    let mut random = fastrand::Rng::with_seed(10);
    let next = |_| match (random.usize(..USERS), random.u8(..100)) {
        (it, ..15) => {
            let inputs = json!({ "name": user(it), "password": format!("secret {it}") });
            request("log-in", inputs, Some(&format!("welcome, {}", user(it))))
        }
        (it, ..45) => request("profile", json!({ "name": user(it) }), None),
        (it, ..95) => request("timeline", json!({ "name": user(it) }), None),
        (it, _) => post(it, random.usize(..USERS)),
    };
    (0..100_000).map(next).collect()
}

/// Starts a process for each function. Gives those, and then the gateway.
fn start_services(worker: &Server) -> Result<(Vec<Server>, Server)> {
    let (mut services, mut gateway) = (Vec::new(), Command::new(std::env::current_exe()?));
    gateway.args([gateway::ROLE, &worker.address.to_string()]).arg(builds::example("social"));
    for (name, _) in gateway::files(&builds::example("social"), "c")? {
        let program = builds::folder("services")?.join(&name);
        let sources = [builds::source("service.c"), builds::example(&format!("social/{name}.c"))];
        output_of(
            Command::new("cc").args(["-O2", builds::INCLUDE, "-o"]).arg(&program).args(sources),
        )?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        services.push(Server::at(
            address,
            Command::new(program).stdin(OwnedFd::from(listener)).spawn()?,
        ));
        gateway.arg(format!("{name}={address}"));
    }
    Ok((services, Server::start(&mut gateway)?))
}

pub fn all(bench: &mut Bench) -> Result<()> {
    let data = folder_on_disk()?;
    let stage = Stage::on(bench, Server::worker_in(bench.binary()?, data.path(), &[])?)?;
    output_of(stage.command("deploy").arg(builds::example("social")))?;
    populate(&stage.worker)?;
    let ((_services, gateway), requests) = (start_services(&stage.worker)?, mix());
    let mut starts = (0..).step_by(7919);
    let mut measure = |server: &Server| {
        let (round, start) = (Arrivals::Closed(Duration::from_secs(1)), starts.next().unwrap_or(0));
        let run = server
            .client(CONNECTIONS)?
            .run(round, |it| &requests[(start + it) % requests.len()])?;
        anyhow::Ok([run.rate(), quantile(&run.latencies, 0.5), quantile(&run.latencies, 0.99)])
    };
    let [rate, p50, p99, their_rate, their_p50, their_p99] = medians(7, || {
        let ([a, b, c], [d, e, f]) = (measure(&stage.worker)?, measure(&gateway)?);
        Ok([a, b, c, d, e, f])
    })?;
    for (name, number) in ["profile", "timeline"].into_iter().cycle().zip(0..20) {
        let page =
            output_of(stage.command("invoke").args([name, &format!("name={}", user(number))]))?;
        let posts = serde_json::from_slice::<Value>(&page)?["posts"].as_array().map(Vec::len);
        ensure!(posts >= Some(1), "a page has no posts");
        gateway.ask(&request(
            name,
            json!({ "name": user(number) }),
            Some(str::from_utf8(&page)?),
        ))?;
    }
    let (work, report) = ("A social network of 21 functions, 10,000 users", &mut bench.report);
    report.compare(
        work,
        Unit::PerSecond,
        rate,
        (their_rate, "as HTTP services"),
        Goal::Speedup(5.0),
    );
    for (work, ours, theirs) in
        [("The same, p50", p50, their_p50), ("The same, p99", p99, their_p99)]
    {
        report.compare(work, Unit::Seconds, ours, (theirs, "as HTTP services"), Goal::OneIn(None));
    }
    Ok(())
}
