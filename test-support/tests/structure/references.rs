//! Reads a crate's source, and finds which of the crate root's names each of them refers to.
//!
//! The graph has a node for each top-level module, and one for each item or import of the root. A path that
//! goes through a re-export, or through a type that the root defines, is thus followed like any other.
//! Code under `#[cfg(test)]` and links in comments are left out. So are method calls, which would need types.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fmt, fs, mem};

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{
    Attribute, Expr, Item, ItemMod, Lit, Meta, MetaList, MetaNameValue, Token, Type, UseTree,
};

/// A name in the crate root.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    /// A top-level module, with all its submodules.
    Module(String),
    /// Anything else that the root defines or imports. A type includes the root's `impl` blocks for it.
    Item(String),
}

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(PathBuf, usize);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.display(), self.1)
    }
}

#[derive(Default)]
pub struct Crate {
    /// For each node, the nodes that it refers to, and where.
    pub edges: BTreeMap<Node, BTreeMap<Node, BTreeSet<Place>>>,
    /// Where `#[doc(hidden)]` is used.
    pub hidden: Vec<Place>,
}

impl Crate {
    /// Reads the crate whose root file is `root`, relative to `workspace`.
    pub fn read(workspace: &Path, root: &Path) -> Self {
        let mut reader = Reader { workspace: workspace.into(), ..Reader::default() };
        reader.read_file(root.into(), root.parent().unwrap().into());
        let mut edges = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
        for reference in &reader.references {
            for to in reader.resolve(reference) {
                let places =
                    edges.entry(reference.from.clone()).or_default().entry(to).or_default();
                places.insert(reference.place.clone());
            }
        }
        Self { edges, hidden: reader.hidden }
    }
}

/// A path whose first name, after any `crate` or `super`, is looked up in the crate root.
struct Reference {
    from: Node,
    /// It is `*` for a glob import of the root.
    name: String,
    kind: Kind,
    place: Place,
}

/// What a name can be, since a module and a function may have the same one.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// More segments follow, so it is a module or a type.
    Prefix,
    /// It ends a path in code, so it is no module.
    Last,
    /// It ends an import, which takes whatever has that name.
    Imported,
}

#[derive(Default)]
struct Reader {
    workspace: PathBuf,
    file: PathBuf,
    /// The folder in which the current module's submodules have their files.
    folder: PathBuf,
    /// The folder that a `#[path]` is relative to.
    path_base: PathBuf,
    /// The path of the current module. It is empty in the root.
    module: Vec<String>,
    /// The node that the current code belongs to.
    owner: Option<Node>,
    /// Whether the innermost piece of syntax has shown a `#[cfg(test)]`.
    is_test_only: bool,

    /// Each top-level module, with the names that it defines or imports at any depth.
    modules: BTreeMap<String, BTreeSet<String>>,
    root_items: BTreeSet<String>,
    references: Vec<Reference>,
    hidden: Vec<Place>,
}

impl Reader {
    fn resolve(&self, Reference { name, kind, .. }: &Reference) -> Vec<Node> {
        if name == "main" {
            // A freestanding program's entry point calls `main`, as the C runtime does for any other.
            return Vec::new();
        }
        if name == "*" {
            return self.modules.keys().cloned().map(Node::Module).collect();
        }
        let is_module = *kind != Kind::Last && self.modules.contains_key(name);
        let is_item = self.root_items.contains(name) && !(is_module && *kind == Kind::Prefix);
        let mut nodes = Vec::from_iter(is_module.then(|| Node::Module(name.clone())));
        nodes.extend(is_item.then(|| Node::Item(name.clone())));
        if nodes.is_empty() {
            // It can only have come from one of the root's glob imports.
            let globs = self.references.iter().filter(|it| it.from == Node::Item("*".into()));
            let has_it =
                |module: &&String| self.modules.get(*module).is_some_and(|it| it.contains(name));
            nodes.extend(globs.map(|it| &it.name).filter(has_it).cloned().map(Node::Module));
        }
        nodes
    }

    fn read_file(&mut self, file: PathBuf, folder: PathBuf) {
        let text = fs::read_to_string(self.workspace.join(&file));
        let text = text.unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        let syntax =
            syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        (self.path_base, self.file, self.folder) = (file.parent().unwrap().into(), file, folder);
        if !syntax.attrs.iter().any(is_cfg_test) {
            self.visit_file(&syntax);
        }
    }

    fn read_module(&mut self, module: &ItemMod) {
        let folder = self.folder.join(module.ident.to_string());
        let paths = module.attrs.iter().flat_map(|attribute| paths_in(&attribute.meta));
        let files: Vec<_> = paths.map(|path| self.path_base.join(path)).collect();
        if let Some((_, items)) = &module.content {
            (self.path_base, self.folder) = (folder.clone(), folder);
            items.iter().for_each(|item| self.visit_item(item));
        } else if !files.is_empty() {
            for file in files {
                self.read_file(file.clone(), file.parent().unwrap().into());
            }
        } else if self.workspace.join(&folder).join("mod.rs").exists() {
            self.read_file(folder.join("mod.rs"), folder);
        } else {
            self.read_file(folder.with_extension("rs"), folder);
        }
    }

    fn place(&self, span: Span) -> Place {
        Place(self.file.clone(), span.start().line)
    }

    /// Notes that the current module has `name`. In the root, what follows belongs to that name.
    fn declare(&mut self, name: String) {
        if let Some(top) = self.module.first() {
            self.modules.entry(top.clone()).or_default().insert(name);
        } else if self.owner.is_none() {
            self.root_items.insert(name.clone());
            self.owner = Some(Node::Item(name));
        }
    }

    /// Records `path` if it leads through the root. `end` is the kind of its last segment.
    fn refer(&mut self, path: &[String], end: Kind, span: Span) {
        let (mut depth, mut rest) = (self.module.len(), path);
        while let [first, others @ ..] = rest {
            match first.as_str() {
                "crate" => depth = 0,
                "super" => depth = depth.saturating_sub(1),
                "self" => {}
                _ => break,
            }
            rest = others;
        }
        if let (0, [name, others @ ..], Some(from)) = (depth, rest, self.owner.clone()) {
            let kind = if others.is_empty() { end } else { Kind::Prefix };
            self.references.push(Reference {
                from,
                name: name.clone(),
                kind,
                place: self.place(span),
            });
        }
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |segment: String| [prefix, &[segment]].concat();
        let (last, mut name, span) = match tree {
            UseTree::Path(it) => return self.import(&extended(it.ident.to_string()), &it.tree),
            UseTree::Group(it) => {
                return it.items.iter().for_each(|tree| self.import(prefix, tree));
            }
            UseTree::Name(it) => (it.ident.to_string(), it.ident.to_string(), it.ident.span()),
            UseTree::Rename(it) => (it.ident.to_string(), it.rename.to_string(), it.ident.span()),
            UseTree::Glob(it) => ("*".into(), "*".into(), it.star_token.span),
        };
        if let ("self", Some(parent)) = (name.as_str(), prefix.last()) {
            name.clone_from(parent);
        }
        let outer = self.owner.clone();
        self.declare(name);
        self.refer(&extended(last), Kind::Imported, span);
        self.owner = outer;
    }

    /// Finds the paths in the arguments of a macro or an attribute, which have no fixed grammar.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut span, mut colons) = (Vec::new(), Span::call_site(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(it) if it.as_char() == ':' => colons += 1,
                TokenTree::Ident(it) if colons == 2 => (colons, _) = (0, path.push(it.to_string())),
                token => {
                    self.refer(&mem::take(&mut path), Kind::Last, span);
                    (span, colons) = (token.span(), 0);
                    match token {
                        TokenTree::Ident(it) => path.push(it.to_string()),
                        TokenTree::Group(it) => self.scan(it.stream()),
                        // As in `#[serde(with = "crate::module")]`.
                        TokenTree::Literal(it) => self.scan_string(&it.to_string(), span),
                        TokenTree::Punct(_) => {}
                    }
                }
            }
        }
        self.refer(&path, Kind::Last, span);
    }

    fn scan_string(&mut self, literal: &str, span: Span) {
        let path: Vec<_> = literal.trim_matches('"').split("::").map(String::from).collect();
        if matches!(path[0].as_str(), "crate" | "super") {
            self.refer(&path, Kind::Imported, span);
        }
    }

    /// Runs `visit`, and forgets what it found if the syntax turns out to be for tests only.
    fn unless_test_only(&mut self, visit: impl FnOnce(&mut Self)) {
        let (outer, count) = (mem::take(&mut self.is_test_only), self.references.len());
        visit(self);
        if mem::replace(&mut self.is_test_only, outer) {
            self.references.truncate(count);
        }
    }
}

/// Defines the visitor's methods for the kinds of syntax that can have a `#[cfg]`.
macro_rules! configurable {
    ($($method:ident: $syntax:ident),*) => {$(
        fn $method(&mut self, syntax: &syn::$syntax) {
            self.unless_test_only(|this| visit::$method(this, syntax));
        }
    )*};
}

impl Visit<'_> for Reader {
    configurable!(
        visit_arm: Arm, visit_expr: Expr, visit_field: Field, visit_field_pat: FieldPat,
        visit_field_value: FieldValue, visit_fn_arg: FnArg, visit_foreign_item: ForeignItem,
        visit_impl_item: ImplItem, visit_stmt: Stmt, visit_trait_item: TraitItem, visit_variant: Variant
    );

    fn visit_item(&mut self, item: &Item) {
        let outer = self.owner.clone();
        name_of(item).into_iter().for_each(|name| self.declare(name));
        self.unless_test_only(|this| visit::visit_item(this, item));
        self.owner = outer;
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        module.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        if self.is_test_only {
            return;
        }
        let name = module.ident.to_string();
        if self.module.is_empty() {
            self.modules.entry(name.clone()).or_default();
            self.owner = Some(Node::Module(name.clone()));
        } else {
            self.declare(name.clone());
        }
        let outer = (self.file.clone(), self.folder.clone(), self.path_base.clone());
        self.module.push(name);
        self.read_module(module);
        self.module.pop();
        (self.file, self.folder, self.path_base) = outer;
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        item.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        if item.leading_colon.is_none() {
            self.import(&[], &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if let (None, Some(first)) = (&path.leading_colon, path.segments.first()) {
            let names: Vec<_> = path.segments.iter().map(|it| it.ident.to_string()).collect();
            self.refer(&names, Kind::Last, first.ident.span());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        self.is_test_only |= is_cfg_test(attribute);
        if let Meta::List(list) = &attribute.meta {
            if has_word(&attribute.meta, &["cfg_attr", "doc"], "hidden") {
                self.hidden.push(self.place(attribute.pound_token.span));
            }
            self.scan(list.tokens.clone());
        }
    }

    /// `pub(in crate::module)` uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// The name that an item defines or, for an `impl` block, adds to.
fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Impl(it) => match &*it.self_ty {
            Type::Path(it) => &it.path.segments.last()?.ident,
            _ => return None,
        },
        Item::Macro(it) => it.ident.as_ref()?,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        Item::Union(it) => &it.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    has_word(&attribute.meta, &["cfg", "all"], "test")
}

/// Whether `meta` has `word` within lists that are all named by `lists`.
fn has_word(meta: &Meta, lists: &[&str], word: &str) -> bool {
    let is_word = |inner: &Meta| matches!(inner, Meta::Path(it) if it.is_ident(word));
    lists.iter().any(|name| meta.path().is_ident(name))
        && arguments(meta).any(|inner| is_word(&inner) || has_word(&inner, lists, word))
}

/// The file that a `path` attribute names, which may be within a `cfg_attr`.
fn paths_in(meta: &Meta) -> Vec<String> {
    match meta {
        Meta::NameValue(MetaNameValue { path, value: Expr::Lit(value), .. }) => match &value.lit {
            Lit::Str(file) if path.is_ident("path") => vec![file.value()],
            _ => Vec::new(),
        },
        _ => arguments(meta).flat_map(|inner| paths_in(&inner)).collect(),
    }
}

fn arguments(meta: &Meta) -> impl Iterator<Item = Meta> {
    let parse =
        |list: &MetaList| list.parse_args_with(Punctuated::<_, Token![,]>::parse_terminated);
    meta.require_list().and_then(parse).into_iter().flatten()
}
