//! What the setting `lambda` means for a function's other settings.

use std::collections::BTreeMap;

use super::FunctionConfig;

/// Tells the script's runtime of the setting, and of the `timeout` in milliseconds. The script does not see it.
const VARIABLE: &str = "DANDELION_LAMBDA";

pub(super) fn check(config: &FunctionConfig) -> Result<(), String> {
    if config.lambda && config.runtime.is_none() {
        Err("`lambda` is only for Python and JavaScript scripts; remove it, or set `runtime`"
            .into())
    } else if config.lambda && config.server {
        Err("it has both `lambda` and `server`; keep `lambda` for a handler, or `server` for a script that listens".into())
    } else if config.lambda && (config.inputs.len(), config.outputs.len()) != (1, 1) {
        Err("with `lambda` it has one input, the event, and one output, the result; \
             leave `inputs` and `outputs` out"
            .into())
    } else {
        Ok(())
    }
}

/// Adds those of AWS Lambda's variables that mean something here, unless `env` has them.
pub(super) fn add_variables(
    name: &str,
    config: &FunctionConfig,
    env: &mut BTreeMap<String, String>,
) {
    if !config.lambda {
        return;
    }
    env.insert(VARIABLE.into(), config.timeout.as_millis().to_string());
    for (variable, value) in [
        ("AWS_LAMBDA_FUNCTION_NAME", name),
        ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", &(config.memory >> 20).to_string()),
        ("LAMBDA_TASK_ROOT", "/app"),
    ] {
        env.entry(variable.into()).or_insert_with(|| value.into());
    }
}
