//! A function behind a route, compared with the same function invoked by name.

use anyhow::{Context, Result};
use dandelion_dispatcher::{FunctionConfig, RouteConfig};
use dandelion_server::wire::{AppBody, AppFunction};

use super::Bench;
use super::http::ROUND;
use crate::load::{Client, Exchange};
use crate::measure::medians;
use crate::report::Goal;
use crate::unit::Unit;

const ROUTES: usize = 1000;

/// Every route has a parameter, and requests go to each in turn.
pub fn among_many(bench: &mut Bench) -> Result<()> {
    let route = |number| {
        let mut route = RouteConfig::new(&format!("/api/things{number}/{{id}}"));
        (route.methods, route.public) = (vec!["POST".into()], true);
        route.to = Some("increment".into());
        route
    };
    let function =
        AppFunction::new("increment", &bench.programs.increment(0), &FunctionConfig::default());
    let (functions, routes) = (vec![function], (0..ROUTES).map(route).collect());
    let worker = bench.empty_worker(&["--web-listen", "127.0.0.1:0"])?;
    worker.put(
        "/v1/apps/web",
        &serde_json::to_vec(&AppBody { functions, routes, ..AppBody::default() })?,
    )?;

    let web = worker.web_address.context("the worker serves no routes")?;
    let post = |path: &str| Exchange::post(path, &41u64.to_le_bytes(), &42u64.to_le_bytes());
    // Both sides have as many different requests, so that the client's work is the same.
    let routed = Vec::from_iter((0..ROUTES).map(|number| post(&format!("/api/things{number}/7"))));
    let named = Vec::from_iter((0..ROUTES).map(|_| post("/v1/invoke/increment")));
    let rate = |address, all: &[Exchange]| {
        anyhow::Ok(Client::connect(address, 32)?.run(ROUND, |sent| &all[sent % ROUTES])?.rate())
    };
    let [routed, named] = medians(21, || Ok([rate(web, &routed)?, rate(worker.address, &named)?]))?;
    bench.report.compare(
        "Trivial function behind a route, among 1,000 routes, 32 connections",
        Unit::PerSecond,
        routed,
        (named, "through `/v1/invoke`"),
        Goal::Percent(Some(95.0)),
    );
    Ok(())
}
