//! What the bundler takes from a root. The roots are made up, with empty libraries, and nothing in them is run.
#![cfg(test)]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use dandelion_data::archive::{Files, Listing, Node};
use dandelion_data::{Blob, BlobSource, Bytes};
use dandelion_libc::bundle::{Bundler, LeftOut, Root};
use tempfile::TempDir;

const LINKER: &str = "-pie -Wl,--dynamic-linker=/lib64/ld.so";

struct Tree(TempDir);

impl Tree {
    /// A system with a merged `/usr`, and a link that would lead elsewhere on this machine.
    fn new() -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        tree.elf("usr/lib/ld-2.so", "", "").elf("usr/lib/libc.so.6", "", "");
        tree.link("lib", "usr/lib").link("lib64/ld.so", "/lib/ld-2.so");
        tree
    }

    fn path(&self, path: &str) -> PathBuf {
        let mut folder = self.0.path().to_owned();
        for name in path.rsplit_once('/').into_iter().flat_map(|it| it.0.split('/')) {
            folder.push(name);
            if fs::create_dir(&folder).is_ok() {
                fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
            }
        }
        self.0.path().join(path)
    }

    fn file(&self, path: &str, text: &str, mode: u32) -> &Self {
        fs::write(self.path(path), text).unwrap();
        fs::set_permissions(self.path(path), PermissionsExt::from_mode(mode)).unwrap();
        self
    }

    fn link(&self, path: &str, target: &str) -> &Self {
        symlink(target, self.path(path)).map(|()| self).unwrap()
    }

    /// A library, or with `-pie` a program. `flags` name the libraries that it needs by their paths.
    fn elf(&self, path: &str, flags: &str, constants: &str) -> &Self {
        self.file(
            "source.c",
            &format!("const char text[] = \"{constants}\"; void _start(void) {{}}"),
            0o644,
        );
        let mut cc = Command::new("cc");
        if !flags.contains("-pie") {
            cc.args(["-shared", &format!("-Wl,-soname,{}", path.rsplit('/').next().unwrap())]);
        }
        cc.args([
            "-nostdlib",
            "-fPIC",
            "-Wl,--no-as-needed,--allow-shlib-undefined",
            "source.c",
            "-o",
        ]);
        let output =
            cc.arg(self.path(path)).args(flags.split_whitespace()).current_dir(&self.0).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        fs::set_permissions(self.path(path), PermissionsExt::from_mode(0o755)).unwrap();
        self
    }

    fn root(&self) -> Root {
        Root::tree(self.0.path()).unwrap()
    }
}

fn bytes(blob: &Blob) -> Bytes {
    match blob.source() {
        BlobSource::Bytes(bytes) => bytes.clone(),
        BlobSource::File(file) => {
            let mut bytes = vec![0; blob.size()];
            file.read_exact_at(&mut bytes, 0).map(|()| bytes.into()).unwrap()
        }
    }
}

/// The paths in `layer`, separated by spaces.
fn paths(layer: &Blob) -> String {
    let bytes = bytes(layer);
    let listing = Listing::of_bytes(&bytes).unwrap();
    Vec::from_iter(listing.entries().map(|it| str::from_utf8(it.0).unwrap())).join(" ")
}

fn contents(layer: &Blob, folder: &str, name: &str) -> Bytes {
    Files::unpack(&bytes(layer), folder).unwrap().get(name).unwrap().contents.read().unwrap()
}

#[test]
fn libraries_are_found_as_the_linker_would_and_the_c_library_has_a_layer_of_its_own() {
    let tree = Tree::new();
    tree.file("etc/ld.so.conf", "include ld.so.conf.d/*.conf\ninclude /etc/ld.so.conf", 0o644)
        .file("etc/ld.so.conf.d/a.conf", "# comment\n/opt/conf/ # another", 0o644)
        .file("opt/conf/libplain.so", "not an ELF file, and so passed over", 0o644)
        .elf("usr/lib/libplain.so", "", "")
        .elf("usr/lib/libunused.so", "", "")
        .elf("opt/blas/libconf.so", "usr/lib/libplain.so", "")
        .link("opt/conf/libconf.so", "/etc/alternatives/conf")
        .link("etc/alternatives/conf", "../../../../opt/blas/libconf.so")
        .elf("opt/p/lib/libinherited.so", "", "")
        .elf("opt/p/lib/libown.so", "opt/p/lib/libinherited.so opt/blas/libconf.so", "")
        .elf(
            "opt/p/bin/p",
            &format!("{LINKER} opt/p/lib/libown.so -Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib"),
            "",
        )
        .link("usr/bin/p", "/opt/p/bin/p")
        .elf("usr/bin/q", &format!("{LINKER} usr/lib/libc.so.6"), "");
    let bundle = |path| Bundler::new(&tree.root()).program(path).unwrap();
    let (p, q) = (bundle("/usr/bin/p"), bundle("/usr/bin/q"));
    assert_eq!(p.binary, Blob::from(fs::read(tree.path("opt/p/bin/p")).unwrap()));
    assert_eq!(p.layers[0], q.layers[0]);
    assert_eq!(
        paths(&p.layers[0]),
        "etc/ld.so.cache lib lib64/ld.so usr/lib/ld-2.so usr/lib/libc.so.6"
    );
    assert_eq!(paths(&q.layers[1]), "usr/bin/q");
    assert_eq!(
        paths(&p.layers[1]),
        "etc/alternatives/conf etc/ld.so.cache opt/blas/libconf.so opt/conf/libconf.so opt/p/bin/p \
         opt/p/lib/libinherited.so opt/p/lib/libown.so usr/bin/p usr/lib/libplain.so"
    );
    let cache = contents(&p.layers[1], "etc", "ld.so.cache");
    let texts: BTreeSet<_> = cache.split(|&byte| byte == 0).collect();
    assert!(texts.contains(&b"/opt/conf/libconf.so"[..]) && texts.contains(&b"/lib/libc.so.6"[..]));
}

#[test]
fn what_is_missing_is_named_with_who_needs_it_and_where_it_was_sought() {
    let tree = Tree::new();
    // Unlike `DT_RPATH`, a run path does not serve the needs of other libraries.
    tree.elf("opt/libfar.so", "", "").elf("opt/libnear.so", "opt/libfar.so", "").elf(
        "p",
        &format!("{LINKER} opt/libnear.so -Wl,--enable-new-dtags,-rpath,/opt"),
        "",
    );
    let error = |path| Bundler::new(&tree.root()).program(path).unwrap_err().to_string();
    let place = format!("in the root {}", tree.root().folder().display());
    let expected = format!(
        "/opt/libnear.so needs `libfar.so`, which is not {place} (searched /lib64, /lib, /usr/lib);"
    );
    assert!(error("/p").starts_with(&expected), "{}", error("/p"));
    fs::remove_file(tree.path("usr/lib/ld-2.so")).unwrap();
    assert!(error("/p").starts_with("/p needs `/lib64/ld.so`"));
    tree.link("loop", "/loop");
    assert!(error("/loop").contains("loop") && error("/usr").contains("not a file"));
    // This machine has one.
    assert!(error("/../../usr/bin/env").contains(&format!("{place}: No such file")));
}

#[test]
fn musl_is_told_of_its_folders_and_is_its_own_c_library() {
    let tree = Tree::new();
    let name = format!("ld-musl-{}", std::env::consts::ARCH);
    tree.elf(&format!("usr/lib/{name}.so.1"), "", "")
        .file(&format!("etc/{name}.path"), "/usr/lib:/opt", 0o644)
        .elf("elsewhere/libc.musl.so.1", "", "")
        .elf("opt/libz.so", "", "")
        .elf(
            "p",
            &format!(
                "-pie -Wl,--dynamic-linker=/lib/{name}.so.1 elsewhere/libc.musl.so.1 opt/libz.so"
            ),
            "",
        );
    let layers = Bundler::new(&tree.root()).program("/p").unwrap().layers;
    assert_eq!(paths(&layers[1]), format!("etc/{name}.path opt/libz.so p"));
    assert_eq!(contents(&layers[1], "etc", &format!("{name}.path")), "/opt\n");
}

#[test]
fn the_data_and_plug_ins_that_a_program_names_come_too_but_no_secret() {
    let tree = Tree::new();
    let names = "/usr/lib/p /usr/share/misc/magic /usr/share/huge /etc/p /etc/passwd /etc/ssh /usr/share \
                 /home/ada libloaded.so.1";
    let status = format!(
        "Package: p\nConffiles:\n /etc/p/shipped {0:x}\n /etc/p/edited {0:x}\n",
        md5::compute("x")
    );
    tree.elf("p", LINKER, names)
        .elf("usr/lib/libloaded.so.1", "", "")
        .elf("usr/lib/libcodec.so", "", "/usr/share/codec/%s.dat")
        .elf("usr/lib/p/plug.so", "usr/lib/libcodec.so", "")
        .file("var/lib/dpkg/status", &status, 0o644)
        .file("etc/p/edited", "password=1", 0o644)
        .file("usr/lib/p/.env", "", 0o644)
        .file("usr/lib/p/closed", "", 0o640)
        .file("usr/lib/p/tls.pem", "-----BEGIN PRIVATE KEY-----", 0o644)
        .link("usr/lib/p/accounts", "/etc/passwd")
        .link("usr/lib/p/home", "/home/ada")
        .link("usr/lib/p/all", "/");
    let public = "etc/p/shipped etc/p/local etc/passwd etc/ssh/config home/ada/notes usr/share/other/x \
                  usr/share/codec/a.dat usr/share/misc/magic.mgc usr/share/huge/x usr/share/huge/y";
    public.split(' ').for_each(|path| _ = tree.file(path, "x", 0o644));
    File::options()
        .write(true)
        .open(tree.path("usr/share/huge/x"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();

    let root = tree.root();
    let mut bundler = Bundler::new(&root);
    assert_eq!(
        paths(&bundler.program("/p").unwrap().layers[1]),
        "etc/ld.so.cache etc/p/shipped p usr/lib/libcodec.so usr/lib/libloaded.so.1 usr/lib/p/plug.so \
         usr/share/codec/a.dat usr/share/misc/magic.mgc"
    );
    let left_out: Vec<_> = bundler.left_out().iter().map(LeftOut::path).collect();
    assert_eq!(left_out, ["/etc/p/edited", "/usr/share/huge"]);

    bundler.add_listed("/etc").unwrap();
    assert_eq!(paths(&bundler.take_layers().unwrap()[0]), "etc/p/edited etc/p/local");
    for (path, why) in [
        ("/usr/lib/p/accounts", "accounts"),
        ("/home/ada/notes", "home folder"),
        ("/usr/lib/p/closed", "not every user"),
        ("/usr/lib/p/tls.pem", "private key"),
    ] {
        assert!(bundler.add_listed(path).unwrap_err().to_string().contains(why), "{path}");
    }
}

#[test]
fn libraries_in_another_layer_get_only_what_they_need_of_the_system() {
    let (tree, wheel) = (Tree::new(), Tree::new());
    tree.elf("p", LINKER, "").elf("usr/lib/libz.so", "", "").elf("usr/lib/libown.so", "", "");
    wheel.elf("libz.so", "", "").elf("libabsent.so", "", "").elf("w.libs/libown.so", "libz.so", "");
    wheel.elf("w/ext.so", "w.libs/libown.so libabsent.so -Wl,-rpath,$ORIGIN/../w.libs", "");
    let mut files = Files::default();
    for path in ["w/ext.so", "w.libs/libown.so"] {
        let source = wheel.path(path);
        files.insert(path, Node::on_disk(&source, &source.metadata().unwrap())).unwrap();
    }
    let root = tree.root();
    let mut bundler = Bundler::new(&root);
    bundler.program("/p").unwrap();
    let missing = bundler.add_needs_of(&files, "/app");
    assert_eq!(
        Vec::from_iter(missing.iter().map(|it| (&*it.needed_by, &*it.name))),
        [("/app/w/ext.so", "libabsent.so")]
    );
    assert_eq!(paths(&bundler.take_layers().unwrap()[0]), "etc/ld.so.cache usr/lib/libz.so");
}

#[test]
fn no_damage_to_a_program_makes_the_bundler_panic() {
    let tree = Tree::new();
    tree.elf(
        "p",
        &format!("{LINKER} usr/lib/libc.so.6 -Wl,-z,noseparate-code,-z,norelro,-rpath,$ORIGIN"),
        "/usr/share/x",
    );
    let (good, root) = (fs::read(tree.path("p")).unwrap(), tree.root());
    let mut bundled = 0;
    for at in (0..good.len()).step_by(4).filter(|&at| good[at..].iter().take(8).any(|&it| it != 0))
    {
        let mut bad = good.clone();
        bad[at..].iter_mut().take(4).for_each(|byte| *byte = 0xff);
        fs::write(tree.path("p"), bad).unwrap();
        bundled += usize::from(Bundler::new(&root).program("/p").is_ok());
    }
    assert!(bundled > 100);
}
