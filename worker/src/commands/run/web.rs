//! `dandelion run --web-listen`: serves an app's routes from this process, with its state in memory.

use std::net::SocketAddr;
use std::{env, future, thread};

use dandelion_compute_drivers::new_seed;
use dandelion_dispatcher::Dispatcher;
use dandelion_dispatcher::io::HttpOptions;
use dandelion_executor::trace::Trace;
use dandelion_server::{Server, WebOptions};
use dandelion_service::DispatcherExt;
use tokio::runtime::Builder;

use super::Args;
use super::watch::Watch;
use crate::app::{App, FILE_NAME, Options};
use crate::failure::{Failure, Result};
use crate::runtime::runtime;
use crate::terminal::{note, printable, say};
use crate::testing::{Mocks, read_mocks};

/// What lasts from one version of the app to the next.
struct Session {
    dispatcher: Dispatcher,
    /// For private routes.
    token: String,
    /// Whether the user does not know the token already.
    is_token_new: bool,
}

impl Args {
    pub(super) fn serve_routes(&self, address: SocketAddr) -> Result {
        let mocks = self.mock.as_deref().map(|path| read_mocks(path, &mut |_| {})).transpose()?;
        let mocks = Mocks::new(mocks.unwrap_or_default());
        let builder =
            self.engines.builder_with(HttpOptions::default(), |real| mocks.replace_in(real))?;
        let given = env::var("DANDELION_TOKEN").ok().filter(|token| !token.is_empty());
        let session = Session {
            dispatcher: builder.build()?,
            is_token_new: given.is_none(),
            token: given.unwrap_or_else(|| blake3::hash(&new_seed()).to_hex()[..32].into()),
        };
        session.dispatcher.executor().tracer.on_trace(false, |trace| show(trace));

        let (server_runtime, mut options) =
            (runtime(Builder::new_current_thread())?, dandelion_server::Options::default());
        options.token = Some(session.token.clone());
        let server = server_runtime.block_on(async {
            Server::bind_routes(WebOptions::new(address), session.dispatcher.clone(), options)
        })?;
        let url = format!("http://{}", server.local_addr());
        let serve = move || server_runtime.block_on(server.run(future::pending()));
        if !self.watch {
            self.deploy(&session, &mut Watch::default())?;
            say(format!("listening on {url}"))?;
            serve();
            return Ok(());
        }
        // Requests wait in the socket's backlog until the first version has been built.
        let mut serve = Some(serve);
        self.keep_watching("loading", |watch| {
            let deployed = self.deploy(&session, watch);
            if let Some(serve) = serve.take() {
                thread::Builder::new().spawn(serve).map_err(Failure::failed)?;
                say(format!("listening on {url}"))?;
            }
            deployed.map(|()| None)
        })
    }

    /// If this fails, the earlier version goes on serving.
    fn deploy(&self, session: &Session, watch: &mut Watch) -> Result {
        let options = Options {
            environment: self.environment.name(),
            function: Some(&self.function),
            ..Options::default()
        };
        let mut app = App::load(&self.path, &options)?;
        watch.add_sources(&app);
        if app.routes.is_empty() {
            return Err(Failure::invalid(format!(
                "{} has no routes; add a `[[routes]]` table to an app's {FILE_NAME}, or leave out --web-listen",
                app.summary()
            )));
        }
        let (built, summary) = (app.build(self.engines.backend.destination())?, app.summary());
        // An app that has been renamed must still replace its earlier version.
        app.name = session.dispatcher.apps().pop().map_or(app.name, |earlier| earlier.name);
        app.register(built, &session.dispatcher)?;
        note(format!("serving {summary}{}\n", app.routes_text()));
        if session.is_token_new && app.routes.iter().any(|route| !route.public) {
            note(format!("private routes need `Authorization: Bearer {}`", session.token));
        }
        Ok(())
    }
}

/// Shows the author what a visitor is not told.
fn show(trace: &Trace) {
    for call in trace.calls.iter().filter(|call| call.error.is_none()) {
        for line in call.stderr.iter().flat_map(|text| text.lines()) {
            note(printable(&format!("{}: {line}", call.function)));
        }
    }
    if let Some(error) = &trace.error {
        note(printable(&format!("trace {:016x}: {}", trace.id, Failure::from(error.clone()))));
    }
}
