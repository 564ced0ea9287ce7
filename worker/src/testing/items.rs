//! Items as cases and mocks write them: a text, or a table with `text` or `file`, `name` and `key`.

use std::path::Path;

use dandelion_data::units::Size;
use dandelion_data::wording::{choose_from, listed};
use dandelion_data::{Bytes, Item, Set, file};
use toml::de::DeTable;

use crate::toml_file::{TomlFile, Value, elements};

const MAX_FILE: Size = Size(256 << 20);

pub struct Reader<'a> {
    pub file: &'a TomlFile,
    /// Called with each file that is named, before it is read.
    pub on_read: &'a mut dyn FnMut(&Path),
}

/// One item, as it was written.
pub struct Written {
    /// The key that gave its bytes, such as `text` or `file`.
    pub form: &'static str,
    pub bytes: Bytes,
    pub file_name: Option<String>,
    pub name: Option<String>,
    pub key: Option<u32>,
}

impl Reader<'_> {
    pub fn allow_only(&self, table: &DeTable<'_>, known: &[&str]) {
        let unknown = table.keys().filter(|key| !known.contains(&&**key.get_ref()));
        unknown.for_each(|key| self.file.unknown_key(key, known));
    }

    pub fn text(&self, value: &Value<'_>) -> Option<String> {
        self.file.scalar(value, |text| Ok::<_, String>(text.into()))
    }

    /// The entries of the subtable `word`, each with the index of its key in `names`, which are the
    /// inputs or outputs (`noun`) of `owner`. Any other key is a mistake.
    pub fn by_port<'a, 'b>(
        &self,
        (table, word): (&'a DeTable<'b>, &str),
        (owner, noun, names): (&str, &str, &[String]),
    ) -> Vec<(usize, &'a Value<'b>)> {
        let example = format!("{word}.{} = \"text\"", names.first().map_or("NAME", |name| name));
        let entries = table.get(word).and_then(|value| self.file.table(value, &example));
        let mut found = Vec::new();
        for (key, value) in entries.into_iter().flatten() {
            let name = key.get_ref();
            match names.iter().position(|known| known == name) {
                Some(index) => found.push((index, value)),
                None => {
                    let message = format!("`{owner}` has no {noun} `{name}`");
                    self.file.complain(key.span(), message, choose_from(name, names));
                }
            }
        }
        found
    }

    /// With `names_files`, an item from a file is called after it, as on the command line.
    pub fn set(&mut self, value: &Value<'_>, names_files: bool) -> Set {
        let item = |Written { bytes, file_name, name, key, .. }| {
            let name = name.or(file_name.filter(|_| names_files)).unwrap_or_default();
            key.into_iter().fold(Item::new(bytes).with_name(&name), Item::with_key)
        };
        let written = elements(value).iter().filter_map(|it| self.item(it, &["text", "file"]));
        written.map(item).collect()
    }

    /// Reads one item. If it is a table, it must have exactly one of the keys in `forms`.
    pub fn item(&mut self, value: &Value<'_>, forms: &[&'static str]) -> Option<Written> {
        let (file, plain) = (self.file, |form, text: String| Written {
            form,
            bytes: text.into(),
            file_name: None,
            name: None,
            key: None,
        });
        let Some(table) = value.get_ref().as_table() else {
            return self.text(value).map(|text| plain("text", text));
        };
        self.allow_only(table, &[forms, &["name", "key"]].concat());
        let given: Vec<_> = forms.iter().filter_map(|&it| Some((it, table.get(it)?))).collect();
        let mut written = match given[..] {
            [("file", path)] => file.scalar(path, |text| {
                let path = file.folder().join(text);
                (self.on_read)(&path);
                let bytes = file::read(&path, MAX_FILE).map(Bytes::from).map_err(|error| {
                    format!("cannot read `{text}`: {error}; paths start from this file's folder")
                })?;
                let file_name = path.file_name().map(|name| name.to_string_lossy().into());
                Ok::<_, String>(Written { bytes, file_name, ..plain("file", String::new()) })
            })?,
            [(form, text)] => plain(form, self.text(text)?),
            _ => {
                let help = format!("give it exactly one of {}", listed(forms));
                file.complain(value.span(), "this is not an item", help);
                return None;
            }
        };
        let key = |text: &str| {
            text.parse().map_err(|_| format!("`{text}` is not a key; write 0 to {}", u32::MAX))
        };
        written.name = table.get("name").and_then(|name| self.text(name));
        written.key = table.get("key").and_then(|value| file.scalar(value, key));
        Some(written)
    }
}
