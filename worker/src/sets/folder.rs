//! `-o DIR`: a file for each item. Functions choose the names, so none is trusted.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use dandelion_data::{Item, is_name};

use super::Sets;
use crate::failure::{Failure, Result};

/// File systems allow 255 bytes, and a suffix may follow.
const LONGEST: usize = 200;

/// Writes `folder/set/item`, in place of any such file.
pub fn write(folder: &Path, sets: &Sets) -> Result {
    for (name, set) in sets {
        let folder = folder.join(name);
        if !is_name(name) || folder.is_symlink() {
            return Err(Failure::failed(format!(
                "{} leads out of the output folder; choose an empty one with -o",
                folder.display()
            )));
        }
        fs::create_dir_all(&folder).map_err(Failure::writing(&folder))?;
        for (name, item) in file_names(set).into_iter().zip(set) {
            let path = folder.join(name);
            create(&path, item.data()).map_err(Failure::writing(&path))?;
        }
    }
    Ok(())
}

/// Never writes through a link that is already there.
fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => File::create_new(path)?.write_all(bytes),
    }
}

/// A distinct file name for each item, none of which can leave the folder.
fn file_names(items: &[Item]) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |(position, item): (usize, &Item)| {
        let plain = if item.name().is_empty() { position.to_string() } else { escape(item.name()) };
        let repeats = (0..).map(|round| match round {
            0 => plain.clone(),
            1 => format!("{plain}~{position}"),
            _ => format!("{plain}~{position}.{round}"),
        });
        repeats.into_iter().find(|name| taken.insert(name.clone())).unwrap_or_default()
    };
    items.iter().enumerate().map(name).collect()
}

fn escape(name: &str) -> String {
    let is_dots = matches!(name, "." | "..");
    let mut safe = String::new();
    for character in name.chars() {
        if safe.len() >= LONGEST {
            break;
        } else if is_dots || character.is_control() || matches!(character, '/' | '%') {
            safe.extend(character.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_safe_and_distinct() {
        let long = "é".repeat(500);
        let given = ["", "0", "a~4", "a", "a", "..", "../b", "%\0\n", &long, &long];
        let names = file_names(&given.map(|name| Item::new("").with_name(name)));
        assert_eq!(names[..8], ["0", "0~1", "a~4", "a", "a~4.2", "%2E%2E", "..%2Fb", "%25%00%0A"]);
        assert_eq!(names[8..], [long[..LONGEST].to_owned(), format!("{}~9", &long[..LONGEST])]);
    }
}
