//! An app's `[[routes]]`: reads and checks them, and packs their static files.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use dandelion_data::Blob;
use dandelion_data::archive::Files;
use dandelion_data::wording::choose_from;
use dandelion_dispatcher::RouteConfig;
use dandelion_libc::bundle;
use dandelion_registry::routes::{Route, RouteTable};
use toml::de::DeTable;

use super::flows::Signatures;
use super::{App, FILE_NAME};
use crate::failure::{Failure, Result};
use crate::files::{read_into, walk};
use crate::terminal::{printable, table};
use crate::toml_file::{TomlFile, Value};

pub(super) const EXAMPLE: &str = "[[routes]]";
const KEYS: [&str; 14] = [
    "path",
    "methods",
    "host",
    "to",
    "files",
    "fallback",
    "public",
    "async",
    "cors",
    "cors_credentials",
    "rate_limit",
    "client_rate_limit",
    "compress",
    "cache_control",
];

/// The routes that have no mistake. Their `files` are still paths, and `names` are the app's parts.
pub(super) fn read(file: &TomlFile, value: &Value<'_>, names: &[&str]) -> Vec<RouteConfig> {
    let tables = file.tables(value, EXAMPLE).into_iter();
    let (spans, routes): (Vec<_>, Vec<_>) = tables
        .filter_map(|(span, table)| {
            let route = Route::new("", &read_one(file, span, table, names)?).ok()?;
            Some((table.get("path")?.span(), Arc::new(route)))
        })
        .unzip();
    if let Err((index, error)) = RouteTable::new(&Vec::from_iter(&routes)) {
        file.complain_with(spans[index].clone(), error.detail());
    }
    routes.iter().map(|route| route.config.clone()).collect()
}

fn read_one(
    file: &TomlFile,
    span: Range<usize>,
    table: &DeTable<'_>,
    names: &[&str],
) -> Option<RouteConfig> {
    let (mut route, before) = (RouteConfig::new(""), file.mistakes());
    let any = |text: &str| Ok::<_, String>(text.to_owned());
    let part = |name: &str| match names.contains(&name) {
        true => Ok(name.to_owned()),
        false => Err(format!("the app has nothing called `{name}`; {}", choose_from(name, names))),
    };
    for (key, value) in table {
        let (text, flag) = (|| file.scalar(value, any), || file.boolean(value).unwrap_or_default());
        match &**key.get_ref() {
            "path" => route.path = text().unwrap_or_default(),
            "methods" if value.get_ref().as_array().is_some_and(|it| it.is_empty()) => {
                file.complain(
                    value.span(),
                    "the list is empty",
                    "leave it out to answer all methods",
                );
            }
            "methods" => route.methods = file.list(value, any),
            "host" => route.host = text(),
            "to" => route.to = file.scalar(value, part),
            "files" => route.files = file.scalar(value, |text| static_files(file.folder(), text)),
            "fallback" => route.fallback = text(),
            "public" => route.public = flag(),
            "async" => route.is_async = flag(),
            "cors" => route.cors = file.list(value, any),
            "cors_credentials" => route.cors_credentials = flag(),
            "rate_limit" => route.rate_limit = text(),
            "client_rate_limit" => route.client_rate_limit = text(),
            "compress" => route.compress = flag(),
            "cache_control" => route.cache_control = text(),
            _ => file.unknown_key(key, &KEYS),
        }
    }
    if !table.contains_key("path") {
        file.complain(span.clone(), "the route has no `path`", "add one, like `path = \"/\"`");
    }
    if file.mistakes() > before {
        return None;
    }
    let checked = route.checked().and_then(|route| check_files(file.folder(), route));
    let place = |key| table.get(key).map_or(span.clone(), Value::span);
    checked.map_err(|(key, problem)| file.complain_with(place(key), &problem)).ok()
}

fn static_files(app: &Path, text: &str) -> Result<String, String> {
    let real = app.join(text).canonicalize().map_err(|error| {
        format!("cannot read `{text}`: {error}; paths start from the app's folder")
    })?;
    if app.canonicalize().is_ok_and(|app| app.starts_with(&real)) {
        return Err(format!(
            "this would publish the app's sources and its {FILE_NAME}; put the files in a folder of \
             their own, like `public`"
        ));
    }
    Ok(text.into())
}

fn check_files(app: &Path, route: RouteConfig) -> Result<RouteConfig, (&'static str, String)> {
    let Some(name) = &route.files else { return Ok(route) };
    let (path, has_rest) = (app.join(name), route.path.contains("{*"));
    match &route.fallback {
        _ if path.is_dir() && !has_rest => {
            let example = format!("{}/{{*file}}", route.path.trim_end_matches('/'));
            Err(("path", format!("the path names no file in `{name}`; write it like `{example}`")))
        }
        _ if !path.is_dir() && has_rest => Err((
            "files",
            format!("`{name}` is one file, and the path is for many; name its folder"),
        )),
        Some(fallback) if !path.join(fallback).is_file() => {
            Err(("fallback", format!("`{name}` has no file `{fallback}`; name one that is in it")))
        }
        _ => Ok(route),
    }
}

impl App {
    /// A failure for each route whose target's outputs make no response.
    pub(super) fn unusable_routes(&self, known: &Signatures) -> Vec<Failure> {
        let check = |route: &RouteConfig| {
            let signature = known.get(route.to.as_ref()?)?.as_ref()?;
            let problem = route.check_outputs(&signature.outputs).err()?;
            Some(Failure::invalid(route.mistake(problem).detail()))
        };
        self.routes.iter().filter_map(check).collect()
    }

    /// Each route as a worker takes it, with the archive of its static files.
    pub fn packed_routes(&self) -> Result<Vec<(RouteConfig, Option<Blob>)>> {
        let pack = |route: &RouteConfig| {
            let archive = route.files.as_ref().map(|it| pack(&self.folder.join(it))).transpose()?;
            let mut route = route.clone();
            route.files = archive.as_ref().map(|archive| archive.hash().to_string());
            Ok((route, archive))
        };
        self.routes.iter().map(pack).collect()
    }

    /// A table of its routes, after an empty line, or nothing if it has none.
    pub fn routes_text(&self) -> String {
        let rows: Vec<_> = self.routes.iter().map(|route| (None, route)).collect();
        if rows.is_empty() { String::new() } else { format!("\n\n{}", routes_table(&rows)) }
    }
}

/// Hidden files are left out.
fn pack(path: &Path) -> Result<Blob> {
    let mut files = Files::default();
    if path.is_dir() {
        for file in walk(path, Path::new(""), &|_| true)? {
            read_into(&mut files, &file, &path.join(&file))?;
        }
    } else {
        read_into(&mut files, path.file_name().unwrap_or_default().as_ref(), path)?;
    }
    bundle::cache::layer(&files, "app").map_err(Failure::invalid)
}

/// Routes as a table. Those that are on a worker come with the name of their app.
pub fn routes_table(routes: &[(Option<&str>, &RouteConfig)]) -> String {
    let row = |&(app, route): &(Option<&str>, &RouteConfig)| {
        let place = [route.host.as_deref().unwrap_or_default(), &route.path].concat();
        let methods = if route.methods.is_empty() { "any".into() } else { route.methods.join(",") };
        let to = match (&route.to, route.files.as_ref().filter(|_| app.is_none())) {
            (Some(name), _) if route.is_async => format!("{name} (async)"),
            (Some(name), _) => name.clone(),
            (None, Some(path)) => format!("files in {path}"),
            (None, None) => "files".into(),
        };
        let access = if route.public { "public" } else { "private" };
        [&place, &methods, &to, access, app.unwrap_or_default()].map(printable)
    };
    let app = if routes.iter().any(|(app, _)| app.is_some()) { "app" } else { "" };
    let header = ["route", "methods", "to", "access", app].map(String::from);
    table(&Vec::from_iter([header].into_iter().chain(routes.iter().map(row))), &[])
}
