//! The parts of the OpenAPI document that follow from the tables of settings.

use dandelion_data::units::Span;
use dandelion_dispatcher::{CompositionConfig, FunctionConfig};
use dandelion_registry::settings::{AUTO, Arity, Config, Kind, Setting, backend_names};
use serde_json::{Value, json};

/// Adds the settings to the queries and the schemas that `registry.yaml` has without them.
pub(super) fn add_to(document: &mut Value) {
    add_parameters::<FunctionConfig>(&mut document["paths"]["/v1/functions/{name}"]["put"]);
    add_parameters::<CompositionConfig>(&mut document["paths"]["/v1/compositions/{name}"]["put"]);

    let (schemas, defaults) = (&mut document["components"]["schemas"], FunctionConfig::default());
    for setting in FunctionConfig::SETTINGS {
        let (name, schema) = (setting.name(), json_schema(&setting.kind));
        schemas["AppFunction"]["properties"][name] = nullable(schema.clone());
        // A reply has a `backend` of its own, which is where the function runs.
        let reply = &mut schemas["Function"];
        if reply["properties"].get(name).is_none() {
            let may_be_unset = setting.get(&defaults).is_null();
            reply["properties"][name] = if may_be_unset { nullable(schema) } else { schema };
            reply["required"].as_array_mut().into_iter().for_each(|all| all.push(name.into()));
        }
    }
}

fn add_parameters<C: Config>(operation: &mut Value) {
    let own = operation["parameters"].as_array().cloned().unwrap_or_default();
    operation["parameters"] = C::SETTINGS.iter().map(parameter).chain(own).collect();
}

fn parameter<C: Config>(setting: &Setting<C>) -> Value {
    let (kind, defaults) = (&setting.kind, C::default());
    let (mut schema, default, note) = match kind {
        _ if kind.arity() == Arity::Commas => (
            json!({"type": "string"}),
            setting.spell(&defaults).join(",").into(),
            " They are separated by commas.".into(),
        ),
        Kind::Arguments => (json_schema(kind), Value::Null, String::new()),
        Kind::Environment => (
            json!({"type": "array", "items": {"type": "string", "pattern": "="}}),
            Value::Null,
            " Each is `NAME=value`.".into(),
        ),
        Kind::Backend => {
            (json!({"type": "string", "enum": backend_names()}), AUTO.into(), String::new())
        }
        Kind::Duration(range) => (
            json_schema(kind),
            setting.get(&defaults),
            format!(" It lies between `{}` and `{}`.", Span(*range.start()), Span(*range.end())),
        ),
        _ => (json_schema(kind), setting.get(&defaults), String::new()),
    };
    if !default.is_null() {
        schema["default"] = default;
    }
    let description = setting.description.to_owned() + &note;
    json!({"name": setting.parameter(), "in": "query", "description": description, "schema": schema})
}

/// The schema of a value in JSON, other than null.
fn json_schema(kind: &Kind) -> Value {
    let named = |name| json!({"$ref": format!("#/components/schemas/{name}")});
    match kind {
        Kind::Boolean => json!({"type": "boolean"}),
        Kind::Integer(range) => {
            json!({"type": "integer", "minimum": range.start(), "maximum": range.end()})
        }
        Kind::Duration(_) => named("Duration"),
        Kind::Word(words) => json!({"type": "string", "enum": words}),
        Kind::Text(_) | Kind::Backend | Kind::MediaType => json!({"type": "string"}),
        Kind::Memory => named("Size"),
        Kind::Queue => named("Label"),
        Kind::SetNames | Kind::Callees | Kind::Arguments => named("Names"),
        Kind::ExitCodes => {
            json!({"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 255}})
        }
        Kind::Environment => json!({"type": "object", "additionalProperties": {"type": "string"}}),
    }
}

fn nullable(mut schema: Value) -> Value {
    let Some(own_type) = schema.get("type") else {
        return json!({"oneOf": [schema, {"type": "null"}]});
    };
    schema["type"] = json!([own_type, "null"]);
    if let Some(Value::Array(words)) = schema.get_mut("enum") {
        words.push(Value::Null);
    }
    schema
}
