//! `dandelion new`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{self, Path, PathBuf};

use serde_json::json;

use crate::app::FILE_NAME;
use crate::binaries::{CARGO_MANIFEST, go, javascript, python, rust};
use crate::failure::{Failure, Result};
use crate::files::folder_of;
use crate::terminal::answer;
use crate::testing;
use crate::values;

#[derive(clap::Args)]
pub struct Args {
    /// The language of its function
    #[arg(long, value_enum)]
    lang: Language,
    /// Make a web app: FastAPI, Express or Go's net/http, behind a route
    #[arg(long)]
    web: bool,
    /// The folder to make, which also names the app and its function
    #[arg(value_name = "NAME")]
    folder: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    C,
    Rust,
    Python,
    #[value(alias = "javascript")]
    Js,
    Go,
}

macro_rules! template {
    ($path:literal) => {
        include_str!(concat!("../../templates/", $path))
    };
}

const CASES: (&str, &str) = (testing::FILE_NAME, template!("tests.toml"));

impl Language {
    /// The path and text of each file. `@NAME@` stands for the app's name.
    fn files(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::C => &[
                (FILE_NAME, template!("c/dandelion.toml.in")),
                ("main.c", template!("c/main.c")),
                CASES,
            ],
            Self::Go => &[
                (FILE_NAME, template!("go/dandelion.toml.in")),
                (go::MODULE_FILE, template!("go/go.mod.in")),
                ("main.go", template!("go/main.go")),
                CASES,
            ],
            Self::Rust => &[
                (FILE_NAME, template!("rust/dandelion.toml.in")),
                (CARGO_MANIFEST, template!("rust/Cargo.toml.in")),
                ("src/main.rs", template!("rust/main.rs")),
                CASES,
            ],
            Self::Js => &[
                (FILE_NAME, template!("js/dandelion.toml.in")),
                ("main.js", template!("js/main.js")),
                ("main.test.js", template!("js/main.test.js")),
                ("package.json", template!("js/package.json.in")),
                CASES,
            ],
            Self::Python => &[
                (FILE_NAME, template!("python/dandelion.toml.in")),
                ("main.py", template!("python/main.py")),
                ("test_main.py", template!("python/test_main.py")),
                ("conftest.py", template!("python/conftest.py")),
                ("requirements.txt", template!("python/requirements.txt")),
                CASES,
            ],
        }
    }

    /// The same for a web app. `@SOURCE@` stands for the first file.
    fn web_files(self) -> Result<Vec<(&'static str, &'static str)>> {
        let own = match self {
            Self::Python => [
                ("main.py", template!("web/main.py")),
                ("requirements.txt", template!("web/requirements.txt")),
            ],
            Self::Js => [
                ("main.js", template!("web/main.js")),
                ("package.json", template!("web/package.json.in")),
            ],
            Self::Go => [
                (go::MODULE_FILE, template!("go/go.mod.in")),
                ("main.go", template!("web/main.go")),
            ],
            Self::C | Self::Rust => {
                return Err(Failure::invalid(
                    "there is no web app to start from in that language; choose python, js or go",
                ));
            }
        };
        Ok([
            own,
            [
                (FILE_NAME, template!("web/dandelion.toml.in")),
                (testing::FILE_NAME, template!("web/tests.toml")),
            ],
        ]
        .concat())
    }

    fn ignored(self) -> &'static str {
        match self {
            Self::C | Self::Go => ".dandelion/\n",
            Self::Rust => ".dandelion/\ntarget/\n",
            Self::Python => ".dandelion/\n__pycache__/\n",
            Self::Js => ".dandelion/\nnode_modules/\n",
        }
    }
}

impl Args {
    pub fn execute(self) -> Result {
        let Self { lang, web, folder } = self;
        let files = if web { lang.web_files()? } else { lang.files().into() };
        let mut paths = files.iter().map(|(path, _)| folder.join(path));
        if let Some(taken) = paths.find(|path| path.symlink_metadata().is_ok()) {
            return Err(Failure::invalid(format!(
                "{} exists already, so nothing was written; choose another name",
                taken.display()
            )));
        }
        let whole = folder.canonicalize().or_else(|_| path::absolute(&folder));
        let whole = whole.map_err(Failure::writing(&folder))?;
        let name = values::name_after(whole.file_name().unwrap_or_default());
        for (path, text) in &files {
            create(
                &folder.join(path),
                &text.replace("@NAME@", &name).replace("@SOURCE@", files[0].0),
            )?;
        }
        let ignore = folder.join(".gitignore");
        if ignore.symlink_metadata().is_err() {
            create(&ignore, lang.ignored())?;
        }
        // So that the language's own tools work before the first build.
        match lang {
            Language::C | Language::Go => {}
            Language::Rust => rust::unpack_sdk(&folder)?,
            Language::Python => python::unpack_module(&folder)?,
            Language::Js => javascript::unpack_package(&folder)?,
        }
        let files: Vec<_> = files.iter().map(|(path, _)| path).collect();
        let json = json!({"name": name, "folder": folder.to_string_lossy(), "files": files});
        let (command, rest) =
            if web { ("serve", "--web-listen 8000") } else { ("run", "name=Ada") };
        answer(
            &json,
            format!("made the app `{name}`; try `dandelion {command} {} {rest}`", folder.display()),
        )
    }
}

fn create(path: &Path, text: &str) -> Result {
    fs::create_dir_all(folder_of(path))
        .and_then(|()| File::create_new(path)?.write_all(text.as_bytes()))
        .map_err(Failure::writing(path))
}
