//! Finds the libraries that ELF files need, in the order that the dynamic linker would.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::mem;

use dandelion_data::Blob;
use dandelion_data::archive::{Contents, Files, Node};

use super::elf::{Elf, Processor};
use super::root::split;
use super::{BundleError, Bundler, Missing, Resolved, cache, ld_cache, named, search};

/// The parts of glibc, and what it loads by itself. They make a layer that all its programs share.
const GLIBC: [&str; 10] = [
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
    "libresolv.so.2",
    "libnss_files.so.2",
    "libnss_dns.so.2",
    "libgcc_s.so.1",
];

/// musl's linker is its whole C library, and answers to each of these names.
const MUSL: [&str; 7] = ["libc", "libpthread", "librt", "libm", "libdl", "libutil", "libxnet"];

/// What is known of the program's dynamic linker, and of the libraries that have been found.
#[derive(Clone, Debug)]
pub(super) struct Linker {
    processor: Processor,
    is_musl: bool,
    library_path: Vec<String>,
    folders: Vec<String>,
    /// The program's `DT_RPATH`, which every library inherits.
    rpath: Vec<String>,
    /// The path of each library that no run path leads to.
    index: BTreeMap<String, String>,
    /// How many of those the layers' index has.
    indexed: usize,
    /// The names that the linker is likely to have loaded, and so will not look for.
    loaded: HashSet<String>,
    /// The real paths of the files whose needs have been followed.
    followed: HashSet<String>,
    /// The files whose strings have not been searched yet, nearest to the program first.
    pub unsearched: VecDeque<(Contents, Elf)>,
}

/// An ELF file whose needs are to be found.
struct Object {
    /// The path that the linker opens it by, which gives its `$ORIGIN`.
    path: String,
    elf: Elf,
    /// The `DT_RPATH` folders of the files that led to it.
    inherited: Vec<String>,
}

impl Linker {
    /// The file that tells the linker where the libraries are, if the layers' one is out of date.
    pub fn new_index(&mut self) -> Option<(String, Node)> {
        if mem::replace(&mut self.indexed, self.index.len()) == self.index.len() {
            None
        } else if self.is_musl {
            let is_used = |folder: &&String| self.index.values().any(|it| split(it).0 == *folder);
            let folders = self.library_path.iter().chain(&self.folders).filter(is_used);
            let text: String = folders.flat_map(|folder| [folder, "\n"]).collect();
            Some((search::musl_path_file(self.processor), Node::file(text)))
        } else {
            Some((
                "/etc/ld.so.cache".into(),
                Node::file(ld_cache::write(&self.index, self.processor)),
            ))
        }
    }
}

impl Bundler<'_> {
    /// Makes the file at the absolute `path` the function's binary, and returns it. A dynamically linked one
    /// gets a finished layer with its C library and a tree's system data, and its other libraries in the layer under way.
    pub fn add_program(&mut self, path: &str) -> Result<Blob, BundleError> {
        let found = self.root.resolve(path)?;
        if !found.metadata.is_file() {
            return Err(self.root.unreadable(path, std::io::Error::other("it is not a file")));
        }
        let contents = contents(&found);
        let elf = Elf::read(&contents);
        if elf.as_ref().is_some_and(|it| it.interpreter.is_some()) && !self.root.is_host() {
            self.add_system_data()?;
        }
        if let Some((elf, interpreter)) =
            elf.and_then(|it| it.interpreter.clone().map(|path| (it, path)))
        {
            self.add_c_library(path, &interpreter, elf.processor)?;
            self.finish_layer()?;
            self.add_way_to(&found);
            self.add_node(&found.path, Node::binary());
            if let Some(linker) = &mut self.linker {
                linker.rpath = search::expand(&elf.rpath, split(&found.path).0, elf.processor);
                linker.unsearched.push_back((contents.clone(), elf.clone()));
            }
            let missing = self.follow(Object { path: found.path, elf, inherited: vec![] }, None);
            if !missing.is_empty() {
                return Err(BundleError::Missing(missing));
            }
        }
        Ok(cache::file(&contents)?)
    }

    /// Adds a library that the program will load by `name`, with all that it needs. Returns what is missing.
    pub fn add_library(&mut self, name: &str) -> Vec<Missing> {
        let Some(Linker { processor, rpath, .. }) = &self.linker else { return Vec::new() };
        let elf = Elf {
            processor: *processor,
            interpreter: None,
            needed: vec![name.into()],
            rpath: Vec::new(),
            runpath: None,
            constants: 0..0,
        };
        self.follow(Object { path: "the program".into(), elf, inherited: rpath.clone() }, None)
    }

    /// Adds what the libraries among `files` need from the root. Those files are in a layer of their own, at
    /// the absolute `folder`. Returns what is missing, which matters only if its library is loaded.
    pub fn add_needs_of(&mut self, files: &Files, folder: &str) -> Vec<Missing> {
        let libraries = || files.iter().filter(|(path, _)| is_library_name(path));
        if let Some(linker) = &mut self.linker {
            linker.loaded.extend(libraries().map(|(path, _)| split(path).1.into()));
        }
        let mut missing = Vec::new();
        for (path, node) in libraries() {
            let object = self.plug_in(&format!("{folder}/{path}"), &node.contents);
            missing
                .extend(object.into_iter().flat_map(|it| self.follow(it, Some((files, folder)))));
        }
        missing
    }

    /// Adds what the library at `path` needs, if it is one. Returns what is missing.
    pub(super) fn add_needs_of_plug_in(&mut self, path: &str, contents: &Contents) -> Vec<Missing> {
        let Some(object) = self.plug_in(path, contents) else { return Vec::new() };
        if let Some(linker) = &mut self.linker {
            linker.unsearched.push_back((contents.clone(), object.elf.clone()));
        }
        self.follow(object, None)
    }

    /// A library that the program may load by its path, unless it is for another system or is known already.
    fn plug_in(&mut self, path: &str, contents: &Contents) -> Option<Object> {
        let linker = self.linker.as_mut().filter(|it| !it.followed.contains(path))?;
        let elf = Elf::read(contents).filter(|elf| elf.processor == linker.processor)?;
        let is_foreign = |name: &String| match linker.is_musl {
            true => name == "libc.so.6",
            false => name == "libc.so" || name.starts_with("libc.musl"),
        };
        (!elf.needed.iter().any(is_foreign) && linker.followed.insert(path.into()))
            .then(|| Object { path: path.into(), elf, inherited: linker.rpath.clone() })
    }

    fn add_c_library(
        &mut self,
        program: &str,
        interpreter: &str,
        processor: Processor,
    ) -> Result<(), BundleError> {
        let Some((found, _)) = self.library_at(interpreter, processor) else {
            return Err(BundleError::Missing(vec![self.missing(interpreter, program, Vec::new())]));
        };
        self.add_resolved(&found);
        let is_musl = split(interpreter).1.starts_with("ld-musl");
        self.linker = Some(Linker {
            processor,
            is_musl,
            library_path: self.root.library_path(),
            folders: search::system_folders(self.root, processor, is_musl),
            rpath: Vec::new(),
            index: BTreeMap::new(),
            indexed: 0,
            loaded: [split(interpreter).1.into()].into(),
            followed: [found.path].into(),
            unsearched: VecDeque::new(),
        });
        if is_musl {
            return Ok(());
        }
        // Each is optional, since a program may bring its own C library on its run path.
        GLIBC.iter().for_each(|name| drop(self.add_library(name)));
        // Of all that glibc names, a function has a use only for the character sets and the locale.
        let parts =
            self.linker.as_mut().map(|it| mem::take(&mut it.unsearched)).unwrap_or_default();
        let names = parts.front().map(|(contents, elf)| named::names_in(contents, elf));
        for folder in names.iter().flatten().filter(|name| name.ends_with("/gconv")) {
            self.add_public(folder, &|_| true, usize::MAX)?;
        }
        self.add_locale()
    }

    /// Adds the closure of what `first` needs, breadth first. `other` is a layer and its folder, in which run
    /// paths are tried before the root.
    fn follow(&mut self, first: Object, other: Option<(&Files, &str)>) -> Vec<Missing> {
        let Some(mut linker) = self.linker.take() else { return Vec::new() };
        let (mut queue, mut missing) = (VecDeque::from([first]), Vec::new());
        while let Some(Object { path, elf, inherited }) = queue.pop_front() {
            let expand = |folders| search::expand(folders, split(&path).0, linker.processor);
            let inherited = [expand(&elf.rpath), inherited].concat();
            let (early, late) = match &elf.runpath {
                Some(runpath) if !linker.is_musl => (Vec::new(), expand(runpath)),
                Some(runpath) => (Vec::new(), [expand(runpath), inherited.clone()].concat()),
                None => (inherited.clone(), Vec::new()),
            };
            // Each folder, and whether the linker will know it only from the index.
            let folders = [
                (&early, false),
                (&linker.library_path, true),
                (&late, false),
                (&linker.folders, true),
            ];
            let folders: Vec<_> = (folders.into_iter())
                .flat_map(|(all, is_indexed)| all.iter().map(move |it| (it.clone(), is_indexed)))
                .collect();
            'needs: for name in &elf.needed {
                if linker.is_musl && name.split_once('.').is_some_and(|it| MUSL.contains(&it.0)) {
                    continue;
                }
                let candidates: Vec<_> = match name.contains('/') {
                    true => expand(std::slice::from_ref(name))
                        .into_iter()
                        .map(|it| (it, false))
                        .collect(),
                    false => folders
                        .iter()
                        .map(|(folder, it)| (format!("{folder}/{name}"), *it))
                        .collect(),
                };
                for (candidate, is_indexed) in candidates {
                    if is_indexed && linker.index.get(name) == Some(&candidate)
                        || other.is_some_and(|(files, folder)| is_among(&candidate, files, folder))
                    {
                        continue 'needs;
                    }
                    let Some((found, elf)) = self.library_at(&candidate, linker.processor) else {
                        continue;
                    };
                    self.add_resolved(&found);
                    linker.loaded.insert(name.clone());
                    if is_indexed {
                        linker.index.entry(name.clone()).or_insert_with(|| candidate.clone());
                    }
                    if linker.followed.insert(found.path.clone()) {
                        linker.unsearched.push_back((contents(&found), elf.clone()));
                        queue.push_back(Object {
                            path: candidate,
                            elf,
                            inherited: inherited.clone(),
                        });
                    }
                    continue 'needs;
                }
                if !linker.loaded.contains(name)
                    && missing.iter().all(|it: &Missing| it.name != *name)
                {
                    let searched =
                        folders.iter().map(|it| it.0.clone()).filter(|_| !name.contains('/'));
                    missing.push(self.missing(name, &path, searched.collect()));
                }
            }
        }
        self.linker = Some(linker);
        missing
    }

    /// Like the linker, this passes over a file for another processor.
    fn library_at(&mut self, path: &str, processor: Processor) -> Option<(Resolved, Elf)> {
        let library = self.tried.entry(path.into()).or_insert_with(|| {
            let found = self.root.resolve(path).ok().filter(|it| it.metadata.is_file())?;
            Elf::read(&contents(&found)).map(|elf| (found, elf))
        });
        library.clone().filter(|(_, elf)| elf.processor == processor)
    }

    fn missing(&self, name: &str, needed_by: &str, searched: Vec<String>) -> Missing {
        Missing {
            name: name.into(),
            needed_by: needed_by.into(),
            searched,
            place: self.root.place(),
        }
    }
}

/// Whether `path` is named as a shared library, a Python extension or a Node addon is.
pub(super) fn is_library_name(path: &str) -> bool {
    let name = split(path).1;
    name.ends_with(".so") || name.contains(".so.") || name.ends_with(".node")
}

fn contents(found: &Resolved) -> Contents {
    Contents::Disk(found.source.clone(), (&found.metadata).into())
}

/// Whether `path`, which may hold `..`, is one of `files` in `folder`.
fn is_among(path: &str, files: &Files, folder: &str) -> bool {
    let mut plain = String::new();
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        match name {
            ".." => plain.truncate(split(&plain).0.len()),
            _ => plain.extend(["/", name]),
        }
    }
    plain.strip_prefix(folder).and_then(|rest| files.get(rest.strip_prefix('/')?)).is_some()
}
