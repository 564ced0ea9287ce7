//! What scripts have in common, whatever their runtime: their inputs follow from their text, and they are loaded once
//! so that mistakes show at registration.

use std::sync::Arc;
use std::time::Duration;

use dandelion_compute_drivers::{
    Backend, Call, FailureKind, Function, Input, Preset, Report, WritableCode, new_seed, wall_clock,
};
use dandelion_data::wording::end_of;
use dandelion_data::{Error, Set};
use dandelion_libc::{CHECK_ONLY, SEEDED, javascript, python};

use crate::config::{FunctionConfig, Runtime};
use crate::errors::invalid_function;
use crate::function::ComputeFunction;
use crate::secrets::Secrets;

/// The longest that registration waits for a script's imports, however long its `timeout`.
const MAX_LOAD_TIME: Duration = Duration::from_secs(60);

/// 400 days, 1 hour, 1 minute and 1.1 seconds, in nanoseconds, which changes every field of a date.
const MUCH_LATER: u64 = (400 * 86_400 + 3661) * 1_000_000_000 + 111_111_111;

/// If `inputs` is left at its default, the parameters of the script's handler become the inputs. Likewise a
/// handler that answers with a `Response` gets the output `response`.
pub fn infer_sets(script: &[u8], config: &mut FunctionConfig) {
    let default = FunctionConfig::default();
    let responds = match config.runtime {
        _ if config.lambda || config.outputs != default.outputs => false,
        Some(Runtime::Python) => python::returns_response(script),
        Some(Runtime::JavaScript) => javascript::takes_request(script),
        None => false,
    };
    if responds {
        config.outputs = vec!["response".into()];
    } else if config.lambda {
        config.content_type.get_or_insert_with(|| "application/json".into());
    }
    let parameters = match config.runtime {
        _ if config.inputs != default.inputs => None,
        _ if config.lambda => Some(vec!["event".into()]),
        Some(Runtime::Python) => python::parameters(script),
        Some(Runtime::JavaScript) => javascript::parameters(script),
        None => None,
    };
    parameters.into_iter().for_each(|parameters| config.inputs = parameters);
}

/// What a script's start-up seeds its own generators with.
#[derive(PartialEq, Eq)]
pub(crate) enum Seeding {
    /// It seeds none, or uses the same seeds every time.
    Constant,
    /// It uses the clock or random bytes, or the check could not tell.
    MayVary,
}

/// Loads the script on an engine of its own. If it seeds a generator, a second load at another time
/// shows whether the seeds vary.
///
/// Only an error from the script refuses it. A timeout does not, since the load on the machine must
/// not decide what can be registered.
pub(crate) fn check(
    name: &str,
    compute: &ComputeFunction,
    backend: &dyn Backend,
    secrets: &Secrets,
) -> Result<Seeding, Error> {
    let mut interface = compute.function.interface().clone();
    if !interface.snapshot && interface.writable_code == WritableCode::Never {
        let reason = format!(
            "without a snapshot, its interpreter loads libraries in each call, which `{}` forbids; \
             turn the snapshot on, or use `mmu`",
            backend.name()
        );
        return Err(invalid_function(name, reason));
    }
    interface.environment.push(CHECK_ONLY.into());
    (interface.ok_exit, interface.snapshot) = (vec![0], false);
    // With no snapshot, libraries are loaded in the call itself.
    if interface.writable_code == WritableCode::Never {
        interface.writable_code = WritableCode::OnDemand;
    }
    let (code, timeout) =
        (compute.in_use().code.clone(), compute.config.timeout.min(MAX_LOAD_TIME));
    let function = Arc::new(Function::new(code, interface, timeout).in_pool(Arc::default()));
    let mut engine = backend.engine(0.into());
    let mut load = |time| {
        let inputs = function.interface().inputs.iter().map(|_| Input::Set(Set::default()));
        let preset = Some(Box::new(Preset { seed: new_seed(), time }));
        let call = Call { preset, ..Call::new(function.clone(), inputs) };
        engine.run(&[[call].into()]).pop().unwrap_or_default()
    };
    let seeds = |report: Report| {
        let last = report.records.first()?.stderr.as_ref()?.lines().last()?;
        last.strip_prefix(SEEDED).map(String::from)
    };
    let mut first = load(None);
    if let Some(failure) = first.failure.take_if(|it| it.kind == FailureKind::Exit(1)) {
        let stderr = secrets.conceal(name, &failure.stderr);
        let stderr = end_of(&stderr);
        let reason = format!("its script does not load\n{}", stderr.trim_end());
        return Err(invalid_function(name, reason).with_stderr(stderr.into()));
    }
    let is_constant = first.failure.is_none()
        && first.interruption.is_none()
        && seeds(first)
            .is_none_or(|given| seeds(load(Some(wall_clock() + MUCH_LATER))) == Some(given));
    Ok(if is_constant { Seeding::Constant } else { Seeding::MayVary })
}
