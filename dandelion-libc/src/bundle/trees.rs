//! Adds whole folders, with what their links lead to.

use std::collections::HashSet;

use dandelion_data::archive::Node;

use super::libraries::is_library_name;
use super::privacy::{self, Verdict};
use super::{BundleError, Bundler, LeftOut, Missing, Resolved};

/// Decides from an absolute path whether a file, or a folder with all that is in it, is wanted.
type Filter<'a> = &'a dyn Fn(&str) -> bool;

/// Who asks for a tree, which decides what is too private for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Asker {
    /// A runtime, for its own installation. That may be in a home folder, and need not be readable by all.
    Runtime,
    /// The user, by its path.
    User,
    /// Nobody: it is a guess at what a program reads.
    Guess,
}

impl Bundler<'_> {
    /// Adds a runtime's file or folder at the absolute `path`, with every link on the way, and all that the
    /// libraries in it need. `filter` is asked about each absolute path below it, and about where links lead.
    /// Returns the libraries that are missing, which matter only to the plug-ins that need them.
    pub fn add_tree(
        &mut self,
        path: &str,
        filter: Filter<'_>,
    ) -> Result<Vec<Missing>, BundleError> {
        self.add_with_needs(path, filter, Asker::Runtime)
    }

    /// The same for a path that the user lists. It must be readable by all, and not be a secret.
    pub fn add_listed(&mut self, path: &str) -> Result<Vec<Missing>, BundleError> {
        self.add_with_needs(path, &|_| true, Asker::User)
    }

    /// Adds what is public of the tree at `path`, if there is one, and stops once it has added over `limit`
    /// bytes. The needs of its libraries are not followed.
    pub(super) fn add_public(
        &mut self,
        path: &str,
        filter: Filter<'_>,
        limit: usize,
    ) -> Result<(), BundleError> {
        let Ok(found) = self.root.resolve(path) else { return Ok(()) };
        self.walk(found, filter, Asker::Guess, self.pending_size.saturating_add(limit))
    }

    /// Follows the needs of the libraries after the first `count` entries of the layer under way.
    pub(super) fn add_needs_since(&mut self, count: usize) -> Vec<Missing> {
        let libraries = self.pending[count..].iter().filter(|(path, _)| is_library_name(path));
        let libraries: Vec<_> = libraries.cloned().collect();
        let needs = |(path, node): &(String, Node)| self.add_needs_of_plug_in(path, &node.contents);
        libraries.iter().flat_map(needs).collect()
    }

    fn add_with_needs(
        &mut self,
        path: &str,
        filter: Filter<'_>,
        asker: Asker,
    ) -> Result<Vec<Missing>, BundleError> {
        let (found, count) = (self.root.resolve(path)?, self.pending.len());
        if let Verdict::Private(why) = self.judge(&found, asker, true) {
            return Err(BundleError::Private { path: path.into(), why });
        }
        self.walk(found, filter, asker, usize::MAX)?;
        Ok(self.add_needs_since(count))
    }

    fn walk(
        &mut self,
        top: Resolved,
        filter: Filter<'_>,
        asker: Asker,
        end: usize,
    ) -> Result<(), BundleError> {
        let (mut stack, mut seen) = (vec![(top, true)], HashSet::new());
        while let Some((found, is_by_link)) = stack.pop().filter(|_| self.pending_size <= end) {
            match self.judge(&found, asker, is_by_link) {
                Verdict::Public if found.metadata.is_file() => self.add_resolved(&found),
                Verdict::Public if found.metadata.is_dir() => {
                    self.add_way_to(&found);
                    if seen.insert(found.path.clone()) {
                        self.add_node(&found.path, Node::folder());
                        match self.children(&found.path, filter) {
                            Ok(children) => stack.extend(children),
                            Err(_) if asker == Asker::Guess => {}
                            Err(error) => return Err(error),
                        }
                    }
                }
                Verdict::Edited
                    if !self.left_out.contains(&LeftOut::Edited(found.path.clone())) =>
                {
                    self.left_out.push(LeftOut::Edited(found.path));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// What is wanted of a folder, each with whether a link led to it. A dangling link is dropped.
    fn children(
        &self,
        folder: &str,
        filter: Filter<'_>,
    ) -> Result<Vec<(Resolved, bool)>, BundleError> {
        let mut children = Vec::new();
        for name in self.root.list(folder)? {
            let path = format!("{}/{name}", folder.trim_end_matches('/'));
            match filter(&path).then(|| self.root.entry(&path)) {
                Some(Ok(link)) if link.metadata.is_symlink() => {
                    let target = self.root.resolve(&path).ok().filter(|it| filter(&it.path));
                    children.extend(target.map(|it| (it, true)));
                }
                Some(Ok(child)) => children.push((child, false)),
                Some(Err(error)) => return Err(self.root.unreadable(&path, error)),
                None => {}
            }
        }
        Ok(children)
    }

    /// The folders above `found` have been judged already, unless it `is_by_link`.
    fn judge(&self, found: &Resolved, asker: Asker, is_by_link: bool) -> Verdict {
        let verdict = privacy::secret(found).or_else(|| match asker {
            Asker::Runtime => None,
            Asker::User | Asker::Guess => privacy::personal(self.root, found, is_by_link),
        });
        match verdict {
            Some(why) => Verdict::Private(why),
            None if asker == Asker::Guess => privacy::of_settings(self.root, found, &self.shipped),
            None => Verdict::Public,
        }
    }
}
