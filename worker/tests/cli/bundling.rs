//! Programs that need libraries and system files, from this machine and from a `root`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use dandelion_test_support::has_program;

use crate::harness::{Run, Scratch, assert_has};

/// Prints `argv[0]`, the zone's offset in 1970, and each argument's file, or its kind.
const SHOW: &str = r#"#include <dirent.h>
#include <stdio.h>
#include <time.h>
int main(int count, char **words) {
    printf("%s %ld", words[0], localtime(&(time_t){0})->tm_gmtoff);
    for (int i = 1; i < count; i++) {
        char text[64] = "";
        FILE *file = fopen(words[i], "r");
        printf(" %s", opendir(words[i]) ? "folder" : file && fgets(text, sizeof text, file) ? text : "none");
    }
}"#;

fn cc(scratch: &Scratch, source: &str, arguments: &str) {
    scratch.write("source.c", source);
    scratch.other("cc").arg("source.c").args(arguments.split(' ')).run().success();
}

/// Copies the libraries of `program` from this machine into the folder `root`.
fn make_root(scratch: &Scratch, program: &str) {
    let listed = scratch.other("ldd").arg(program).run().text();
    for path in listed.split_whitespace().filter(|word| word.starts_with('/')) {
        scratch.write(&format!("root{path}"), fs::read(path).unwrap());
    }
}

#[test]
fn a_static_program_has_time_zones_and_the_files_that_it_lists() {
    let scratch = Scratch::new();
    scratch.write("app/show.c", SHOW).write("root/usr/share/x/y", "listed");
    scratch.write("root/etc/services", "own").write("root/etc/shadow", "secret");
    fs::create_dir_all(scratch.path("app/data/empty")).unwrap();
    let manifest = |files: &str| {
        let settings = "env = { TZ = \"Asia/Tokyo\" }\nargs = [\"data/empty\", \"/usr/share/x/y\", \"/etc/services\"]";
        let text = format!(
            "[functions.show]\nroot = \"../root\"\n{settings}\nfiles = [\"data\", {files}]"
        );
        scratch.write("app/dandelion.toml", text).run("run app")
    };
    assert_eq!(manifest("'/usr/share/x'").text(), "show 32400 folder listed own");
    manifest("'/etc/shadow'").failure(2, &["/etc/shadow is not bundled"]);
    manifest("'/usr/bin/env'")
        .failure(2, &["cannot read /usr/bin/env in the root", "dandelion.toml:5"]);
    scratch.run("run app --root nowhere").failure(2, &["`nowhere`", "debootstrap"]);
}

#[test]
fn jq_and_sqlite_give_what_they_give_natively() {
    if !(has_program("jq") && has_program("sqlite3")) {
        return;
    }
    let scratch = Scratch::new();
    let sql = "create table t(x); insert into t values (1), (2.5); select sum(x), datetime(0, 'unixepoch') from t;";
    for (program, argument, input) in [
        ("/usr/bin/jq", ".name|sub(\"d\";\"v\")", r#"{"name": "Ada"}"#),
        ("/usr/bin/sqlite3", "-json", sql),
    ] {
        let native = scratch.other(program).arg(argument).feed(input.as_bytes()).text();
        let line = format!("run {program} -- {argument}");
        assert_eq!(scratch.command(&line).feed(input.as_bytes()).text(), native);
    }
    let timed = scratch.command("run /usr/bin/jq --timing -- .").feed(b"1");
    assert!(!timed.success().stderr.contains("random bytes"), "the filter is in the snapshot");
}

#[test]
fn a_deployed_program_is_sent_and_stored_once_and_outlasts_a_backup() {
    if !has_program("jq") {
        return;
    }
    let scratch = Scratch::new();
    let worker = scratch.serve("--max-body 16KiB");
    scratch.ask(&worker, "deploy /usr/bin/jq --name all").success();
    let stored = scratch.list("data/code");
    scratch
        .write("app/dandelion.toml", "[functions.name]\nbinary = '/usr/bin/jq'\nargs = ['.name']");
    assert_eq!(scratch.ask(&worker, "deploy app").success().stderr, "");
    assert_eq!(scratch.list("data/code"), stored);
    assert_has(&scratch.ask(&worker, "list").text(), &["size", "MiB"]);

    scratch.ask(&worker, "verify").success();
    scratch.ask(&worker, "backup copy").success();
    drop(worker);
    fs::remove_dir_all(scratch.path("data")).unwrap();
    scratch.run("restore copy --data-dir data").success();
    let worker = scratch.serve("");
    let invoke =
        scratch.command(&format!("invoke name --server {}", worker.url)).feed(br#"{"name": 7}"#);
    assert_eq!(invoke.text(), "7\n");
}

#[test]
fn the_real_linker_finds_the_libraries_of_a_root() {
    let scratch = Scratch::new();
    for folder in ["root/opt/conf", "root/opt/p/bin", "root/opt/p/lib", "root/usr/bin"] {
        fs::create_dir_all(scratch.path(folder)).unwrap();
    }
    // The linker's cache is searched by halves, in an order in which 10 follows 9.
    let names = ["libn9.so", "libn10.so", "libn.so", "libna.so"];
    for (index, name) in names.iter().enumerate() {
        cc(
            &scratch,
            &format!("int n{index} = {index};"),
            &format!("-shared -Wl,-soname,{name} -o root/opt/conf/{name}"),
        );
    }
    cc(&scratch, "int own = 5;", "-shared -o root/opt/p/lib/libown.so");
    let source = "#include <stdio.h>\nextern int n0, n1, n2, n3, own;\n\
                  int main(int c, char **v) { printf(\"%s %d%d%d%d%d\", *v, n0, n1, n2, n3, own); }";
    let libraries = "-Lroot/opt/conf -ln9 -ln10 -ln -lna -Lroot/opt/p/lib -lown";
    cc(&scratch, source, &format!("{libraries} -Wl,-rpath,$ORIGIN/../lib -o root/opt/p/bin/p"));
    make_root(&scratch, "/usr/bin/env");
    symlink("/opt/p/bin/p", scratch.path("root/usr/bin/alias")).unwrap();
    scratch
        .run("run /usr/bin/alias --root root")
        .failure(2, &["/opt/p/bin/p needs `libn9.so`", "searched"]);

    scratch.write("root/etc/ld.so.conf", "/opt/conf");
    assert!(!Path::new("/usr/bin/alias").exists());
    for path in ["/usr/bin/alias", "root/usr/bin/alias"] {
        assert_eq!(scratch.run(&format!("run {path} --root root")).text(), "alias 01235");
    }
    // A program of the app's own finds its libraries both beside it and in the root.
    fs::rename(scratch.path("root/opt/p"), scratch.path("app")).unwrap();
    scratch.write("app/dandelion.toml", "[functions.f]\nbinary = 'bin/p'\nroot = '../root'");
    assert_eq!(scratch.run("run app").text(), "p 01235");
}

#[test]
fn a_program_of_ones_own_keeps_its_place_and_has_character_sets() {
    let scratch = Scratch::new();
    let source = r#"#include <iconv.h>
#include <locale.h>
#include <stdio.h>
extern int own;
int main(void) { printf("%d %d %s", own, iconv_open("UTF-8", "GB2312") != (iconv_t)-1, setlocale(LC_ALL, "C.UTF-8")); }"#;
    cc(&scratch, "int own = 5;", "-shared -o libown.so");
    cc(&scratch, source, "-L. -lown -Wl,-rpath,$ORIGIN -o p");
    assert_eq!(scratch.run("run p").text(), scratch.other(scratch.path("p")).run().text());

    scratch
        .write("script", "#!/bin/sh\n")
        .run("run script")
        .failure(2, &["is a script", "`binary`"]);
    scratch.run("run env").failure(2, &["for the installed program, write /"]);
    scratch.run("run /usr/bin/absent --root .").failure(2, &["/usr/bin/absent in the root"]);
}
