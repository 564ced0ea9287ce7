//! The folders in which a root's dynamic linker looks for libraries.

use std::collections::HashSet;

use super::Root;
use super::elf::Processor;
use super::root::split;

/// The most files that `ld.so.conf` may include, directly or not.
const MAX_INCLUDES: usize = 1000;

/// The folders for libraries that no run path has, in order. Only those that exist are returned.
pub(super) fn system_folders(root: &Root, processor: Processor, is_musl: bool) -> Vec<String> {
    let name = processor.name();
    let mut folders = Vec::new();
    if is_musl {
        let listed = root.read_text(&musl_path_file(processor));
        let listed = listed.unwrap_or_else(|| "/lib:/usr/local/lib:/usr/lib".into());
        folders.extend(listed.split([':', '\n']).map(String::from));
    } else {
        read_configuration(root, "/etc/ld.so.conf", &mut folders, &mut HashSet::new());
        let multiarch = format!("lib/{name}-linux-gnu");
        for folder in [&*multiarch, "lib64", "lib"] {
            folders.extend([format!("/{folder}"), format!("/usr/{folder}")]);
        }
    }
    let mut seen = HashSet::new();
    folders.retain(|it| it.starts_with('/') && seen.insert(it.clone()) && root.resolve(it).is_ok());
    folders
}

/// The file in which musl's linker finds its folders.
pub(super) fn musl_path_file(processor: Processor) -> String {
    format!("/etc/ld-musl-{}.path", processor.name())
}

/// The folders of a run path, with its variables replaced. A relative folder means nothing in a function.
pub(super) fn expand(folders: &[String], origin: &str, processor: Processor) -> Vec<String> {
    let replace = |text: &str, variable: &str, value: &str| {
        text.replace(&format!("${{{variable}}}"), value).replace(&format!("${variable}"), value)
    };
    let multiarch = format!("lib/{}-linux-gnu", processor.name());
    let mut all = Vec::new();
    for folder in folders {
        let folder = replace(&replace(folder, "PLATFORM", processor.name()), "ORIGIN", origin);
        // The value of `$LIB` depends on the distribution.
        all.extend([&*multiarch, "lib64", "lib"].map(|lib| replace(&folder, "LIB", lib)));
    }
    all.dedup();
    all.retain(|folder| folder.starts_with('/'));
    all
}

fn read_configuration(
    root: &Root,
    path: &str,
    folders: &mut Vec<String>,
    seen: &mut HashSet<String>,
) {
    if seen.len() == MAX_INCLUDES || !seen.insert(path.into()) {
        return;
    }
    for line in root.read_text(path).unwrap_or_default().lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        let Some(("include", patterns)) = line.split_once(char::is_whitespace) else {
            folders.push(line.trim_end_matches('/').into());
            continue;
        };
        for pattern in patterns.split_whitespace() {
            let base = if pattern.starts_with('/') { "" } else { split(path).0 };
            let pattern = format!("{base}/{}", pattern.trim_start_matches('/'));
            let (folder, pattern) = split(&pattern);
            let matches = |name: &&String| match pattern.split_once('*') {
                Some((start, end)) => name.strip_prefix(start).is_some_and(|it| it.ends_with(end)),
                None => *name == pattern,
            };
            for name in root.list(folder).unwrap_or_default().iter().filter(matches) {
                read_configuration(root, &format!("{folder}/{name}"), folders, seen);
            }
        }
    }
}
