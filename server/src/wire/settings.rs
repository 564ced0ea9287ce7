//! Settings in the query of a `PUT`, and as fields of JSON. Both follow [`Config::SETTINGS`].

use std::borrow::Cow;
use std::fmt;

use dandelion_registry::settings::{Arity, Config, Kind, Setting};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::error::{repeated_parameter, unknown_parameter};

/// The parameter that makes the body of a `PUT` a further implementation of a function.
pub const ADD: &str = "add";

/// The query that gives the settings of `config` that are not at their defaults.
pub fn settings_query<C: Config>(config: &C) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for setting in Setting::changed_in(config) {
        let texts = match setting.kind.arity() {
            Arity::One | Arity::Commas => vec![setting.spell(config).join(",")],
            Arity::Repeated => setting.spell(config),
        };
        query.extend_pairs(texts.iter().map(|text| (setting.parameter(), text)));
    }
    query.finish()
}

/// The settings in a query.
pub(crate) struct QuerySettings<C: Config> {
    /// Their limits have not been checked.
    pub config: C,
    /// The settings that the query names, even if it gives them their defaults.
    pub given: Vec<&'static Setting<C>>,
}

impl<C: Config> QuerySettings<C> {
    /// Reads a query's `pairs`. Those named in `others` are the route's own, and are passed over.
    pub fn parse(pairs: &[(Cow<'_, str>, Cow<'_, str>)], others: &[&str]) -> Result<Self, String> {
        let mut known: Vec<_> = C::SETTINGS.iter().map(Setting::parameter).collect();
        known.extend(others);
        if let Some((name, _)) = pairs.iter().find(|(name, _)| !known.contains(&&**name)) {
            return Err(unknown_parameter(name, &known));
        }
        let (mut config, mut given) = (C::default(), Vec::new());
        for setting in C::SETTINGS {
            let own = pairs.iter().filter(|(name, _)| name == setting.parameter());
            let texts: Vec<&str> = own.map(|(_, text)| &**text).collect();
            let value = match (setting.kind.arity(), &texts[..]) {
                (_, []) => continue,
                (Arity::Repeated, _) => setting.parse(&texts),
                (Arity::Commas, [list]) => {
                    setting.parse(&list.split_terminator(',').map(str::trim).collect::<Vec<_>>())
                }
                (_, [text]) if matches!(setting.kind, Kind::MediaType) => {
                    setting.parse(&[with_plus(text)])
                }
                (_, [_]) => setting.parse(&texts),
                _ => Err(repeated_parameter(setting.parameter())),
            };
            setting.set(&mut config, value?)?;
            given.push(setting);
        }
        Ok(Self { config, given })
    }
}

/// A query reads `+` as a space, but in `image/svg+xml` no space can have been meant.
fn with_plus(media_type: &str) -> String {
    let (essence, parameters) =
        media_type.split_at(media_type.find(';').unwrap_or(media_type.len()));
    essence.trim().replace(' ', "+") + parameters
}

/// Settings as fields of a JSON object, in their order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JsonSettings(pub Vec<(String, Value)>);

impl JsonSettings {
    /// The values of these `settings` in `config`.
    pub(super) fn of<C: Config>(
        config: &C,
        settings: impl Iterator<Item = &'static Setting<C>>,
    ) -> Self {
        Self(settings.map(|setting| (setting.name().into(), setting.get(config))).collect())
    }

    /// The config that they give, with unchecked limits. `others` are the object's other fields.
    pub(super) fn into_config<C: Config>(self, others: &[&'static str]) -> Result<C, String> {
        let (mut config, mut given) = (C::default(), Vec::new());
        for (name, value) in self.0 {
            let setting = Setting::named(&name).ok_or_else(|| {
                let known: Vec<_> = others.iter().copied().chain(Setting::<C>::names()).collect();
                unknown_parameter(&name, &known)
            })?;
            if given.contains(&name) {
                return Err(format!("`{name}` is given twice; give it once"));
            }
            setting.set(&mut config, value)?;
            given.push(name);
        }
        Ok(config)
    }
}

impl Serialize for JsonSettings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for JsonSettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for JsonSettings {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with settings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use dandelion_dispatcher::{FunctionConfig, Join, Runtime};

    use super::*;

    #[test]
    fn a_function_s_settings_survive_a_query_and_json() {
        let mut config = FunctionConfig::default();
        (config.inputs, config.outputs) = (vec!["a".into(), "b".into()], Vec::new());
        (config.memory, config.timeout) = (12_345_678, Duration::from_micros(1500));
        (config.backend, config.ok_exit) = (Some("mmu".into()), vec![0, 255]);
        config.content_type = Some("image/svg+xml; charset=utf-8".into());
        config.args = ["p", "", "a,b &c=+"].map(String::from).into();
        config.env = [("A".into(), "1=2".into()), ("B".into(), String::new())].into();
        (config.join, config.runtime) = (Some(Join::Lines), Some(Runtime::Python));
        (config.snapshot, config.memoize, config.deterministic) = (false, true, true);

        let query = settings_query(&config);
        let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
        assert_eq!(QuerySettings::<FunctionConfig>::parse(&pairs, &[]).unwrap().config, config);

        let json = serde_json::to_string(&JsonSettings::of(&config, Setting::changed_in(&config)));
        let settings: JsonSettings = serde_json::from_str(&json.unwrap()).unwrap();
        assert_eq!(settings.into_config(&[]), Ok(config));
    }

    #[test]
    fn in_json_null_is_the_default_and_no_setting_is_given_twice() {
        let read = |json| serde_json::from_str::<JsonSettings>(json).unwrap().into_config(&[]);
        let defaults = r#"{"inputs": null, "snapshot": null, "backend": "auto"}"#;
        assert_eq!(read(defaults), Ok(FunctionConfig::default()));
        let twice = read(r#"{"memory": "1MiB", "memory": "2MiB"}"#);
        assert!(twice.unwrap_err().contains("`memory` is given twice"));
    }
}
