//! Parses as much of a `cc` command line as decides which compiler runs, and what it links.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;

/// Options whose value may be the next argument, which is then no input.
const TAKE_A_VALUE: &str = "-o -x -I -L -l -D -U -B -T -u -e -z -MF -MT -MQ -include -imacros \
                            -isystem -iquote -idirafter -isysroot --sysroot --param -target \
                            -Xlinker -Xassembler -Xpreprocessor -Xclang";
const STOP_BEFORE_LINKING: &str = "-c -S -E -M -MM -fsyntax-only";
const CXX_EXTENSIONS: &str = "cc cp cpp cxx c++ C CPP ii";

/// These might link into a bare function, but nothing there would set them up.
const SYSTEM_LIBRARIES: &str = "-lc -lm -lstdc++";

/// The prefixes of the symbols that an object imports from the C++ library.
const CXX_SYMBOLS: [&str; 7] =
    ["\0_ZN", "\0_ZS", "\0_ZT", "\0_Zn", "\0_Zd", "\0__cxa_guard", "__gxx_personality"];
const BARE_SYMBOLS: [&str; 2] = ["dandelion_main", "__dandelion_system_data"];

fn is_among(word: &OsStr, words: &str) -> bool {
    words.split_whitespace().any(|other| word == other)
}

pub fn stops_before_linking(argument: &OsStr) -> bool {
    is_among(argument, STOP_BEFORE_LINKING)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Option,
    /// What follows an option.
    Value,
    /// A file that is C by its name alone.
    C,
    Cxx,
    /// Any other input, such as an object.
    File,
}

pub struct Arguments(Vec<(OsString, Role)>);

/// What the inputs hold.
pub struct Contents {
    pub is_cxx: bool,
    pub may_be_bare: bool,
    /// Whether it may lack a `main`, whatever libraries it names.
    pub mentions_entry: bool,
}

impl Arguments {
    pub fn parse(arguments: &[OsString], folder: &Path) -> Self {
        let mut words = arguments.iter().flat_map(|argument| expand(argument, folder));
        let (mut parsed, mut language) = (Vec::new(), b"none".to_vec());
        while let Some(word) = words.next() {
            let value = is_among(&word, TAKE_A_VALUE).then(|| words.next()).flatten();
            let extension = Path::new(&word).extension().unwrap_or_default();
            let role = match (word.as_bytes(), language.as_slice()) {
                ([b'-', b'x', joined @ ..], _) => {
                    language = value.as_ref().map_or(joined, |value| value.as_bytes()).into();
                    Role::Option
                }
                ([b'-', _, ..], _) => Role::Option,
                (_, [b'c', b'+', b'+', ..]) => Role::Cxx,
                (_, b"none") if is_among(extension, CXX_EXTENSIONS) => Role::Cxx,
                (_, b"none") if extension == "c" => Role::C,
                _ => Role::File,
            };
            parsed.push((word, role));
            parsed.extend(value.map(|value| (value, Role::Value)));
        }
        Self(parsed)
    }

    fn options(&self) -> impl Iterator<Item = &OsStr> {
        self.0.iter().filter(|(_, role)| *role == Role::Option).map(|(word, _)| word.as_os_str())
    }

    fn inputs(&self) -> impl Iterator<Item = &(OsString, Role)> {
        self.0.iter().filter(|(_, role)| !matches!(role, Role::Option | Role::Value))
    }

    pub fn reads_stdin(&self) -> bool {
        self.inputs().any(|(word, _)| word == "-")
    }

    /// Whether the command links. One without inputs, such as `cc --version`, does not.
    pub fn links(&self) -> bool {
        let has_library = self.options().any(|option| option.as_bytes().starts_with(b"-l"));
        (has_library || self.inputs().next().is_some())
            && !self.options().any(|option| stops_before_linking(option) || option == "-r")
    }

    /// Looks into the inputs, of which `-` has been saved as `stdin`.
    pub fn contents(&self, folder: &Path, stdin: &Path) -> Contents {
        let is_cxx = self.options().any(|option| option == "-lstdc++");
        let mut contents = Contents { is_cxx, may_be_bare: false, mentions_entry: false };
        for (word, role) in self.inputs() {
            let path = if word == "-" { stdin.into() } else { folder.join(word) };
            // A pipe can be read only once; and a missing file is for the compiler to report.
            let bytes = path.is_file().then(|| fs::read(path).ok()).flatten().unwrap_or_default();
            let mentions = |name: &&str| memmem::find(&bytes, name.as_bytes()).is_some();
            contents.mentions_entry |= BARE_SYMBOLS.iter().any(mentions);
            contents.is_cxx |=
                *role == Role::Cxx || *role == Role::File && CXX_SYMBOLS.iter().any(mentions);
        }
        contents.may_be_bare = contents.mentions_entry
            && !self.options().any(|option| is_among(option, SYSTEM_LIBRARIES));
        contents
    }

    /// The arguments to pass on.
    pub fn for_driver(&self, is_cxx: bool) -> Vec<&OsStr> {
        let mut passed = Vec::new();
        for (word, role) in &self.0 {
            match role {
                // A function is both already, and neither goes with `-static-pie`.
                Role::Option if word == "-static" || word == "-pie" => {}
                // `c++` would take it for C++.
                Role::C if is_cxx => {
                    let [x, c, none] = ["-x", "c", "none"].map(OsStr::new);
                    passed.extend([x, c, word, x, none]);
                }
                _ => passed.push(word),
            }
        }
        passed
    }
}

/// The words of the file that `@name` stands for, or else the argument itself.
fn expand(argument: &OsStr, folder: &Path) -> Vec<OsString> {
    let name = argument.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes);
    let Some(text) = name.and_then(|name| fs::read(folder.join(name)).ok()) else {
        return vec![argument.into()];
    };
    let (mut words, mut quote, mut bytes) = (vec![Vec::new()], None, text.into_iter());
    while let Some(byte) = bytes.next() {
        let kept = match byte {
            b'\\' => bytes.next(),
            b'"' | b'\'' if quote.is_none_or(|quote| quote == byte) => {
                quote = quote.xor(Some(byte));
                None
            }
            _ if quote.is_none() && byte.is_ascii_whitespace() => {
                words.push(Vec::new());
                None
            }
            _ => Some(byte),
        };
        if let Some(word) = words.last_mut() {
            word.extend(kept);
        }
    }
    words
        .iter()
        .filter(|word| !word.is_empty())
        .map(|word| OsStr::from_bytes(word).into())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str, folder: &Path) -> Arguments {
        Arguments::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>(), folder)
    }

    #[test]
    fn values_of_options_are_not_inputs() {
        let here = Path::new(".");
        for (line, links, reads_stdin, is_cxx) in [
            ("a.c -o a.cc -MF -", true, false, false),
            ("-c a.cpp", false, false, true),
            ("-x c++ -", true, true, true),
            ("-xc a.cpp", true, false, false),
            ("-xc a -x none b.cc", true, false, true),
            ("a.c -Xlinker -E", true, false, false),
            ("--version -o a", false, false, false),
        ] {
            let parsed = parse(line, here);
            let found = (parsed.links(), parsed.reads_stdin(), parsed.contents(here, here).is_cxx);
            assert_eq!(found, (links, reads_stdin, is_cxx), "{line}");
        }
    }

    #[test]
    fn files_of_arguments_are_read() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("more"), "-static 'a \"b.o'\n c\\ d.o\n").unwrap();
        let parsed = parse("@more @absent", folder.path());
        assert_eq!(parsed.for_driver(false), ["a \"b.o", "c d.o", "@absent"]);
    }
}
