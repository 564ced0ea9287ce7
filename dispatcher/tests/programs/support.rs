//! Programs, built once each with the system's own tools, and short ways to call them.

use std::io::{ErrorKind, Write};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use dandelion_dispatcher::{
    App, Builder, Bytes, Code, Dispatcher, Error, FunctionConfig, Item, Outcome, Set,
};
use dandelion_libc::{BuildError, Compiler, Target};
use dandelion_test_support::{Requirement, has, has_program, shared_setup, skip};

/// Only what hangs takes this long, however loaded the machine is.
const HANG_TIMEOUT: Duration = Duration::from_secs(120);

/// One build of a program.
pub struct Program {
    pub how: String,
    pub binary: Bytes,
    /// The same for x86-64, if `binary` is for AArch64 or Wasm.
    pub twin: Option<Bytes>,
}

const C_COMPILERS: [&str; 4] = [
    "cc -static-pie",
    "cc -static",
    "musl-gcc -static",
    // Its own rules know no static PIE.
    "musl-gcc -fPIE -static-pie -nostartfiles -l:rcrt1.o -Wl,-static,-pie,--no-dynamic-linker",
];

/// Put before `gcc` or `g++`. For AArch64 there are no builds with musl, of Rust or of busybox.
const CROSS: &str = "aarch64-linux-gnu-";

pub static TOOLS: LazyLock<Vec<Program>> = LazyLock::new(|| shared_setup(|| build_c("tool.c")));

static WASM_TOOL: LazyLock<Option<Program>> =
    LazyLock::new(|| shared_setup(|| build_wasm(include_str!("sources/tool.c"), &[])));

/// The backends for native code that work here.
pub static BACKENDS: LazyLock<Vec<&str>> = LazyLock::new(|| shared_setup(native_backends));

/// The one of those that `auto` tries first.
pub fn preferred() -> &'static str {
    let all = dandelion_compute_drivers::preferred_backends();
    all.into_iter().find(|name| BACKENDS.contains(name)).unwrap()
}

fn native_backends() -> Vec<&'static str> {
    let mut working = Vec::new();
    for backend in dandelion_dispatcher::backends() {
        match backend.problem {
            _ if backend.name == "wasm" => {}
            Some(problem) => skip(Requirement::Backend(backend.name), problem),
            None if backend.name == "cheri" && !has_program(&format!("{CROSS}gcc")) => {}
            None => working.push(backend.name),
        }
    }
    assert!(!working.is_empty(), "no backend works here");
    working
}

/// `tool.c` for Wasm. If that cannot be built or run here, the test is reported as skipped.
pub fn wasm_tool() -> Option<&'static Program> {
    (has_wasm() && has(Requirement::WasmCompiler, WASM_TOOL.is_some()))
        .then(|| WASM_TOOL.as_ref())?
}

pub fn build_c(source: &str) -> Vec<Program> {
    let flags = "-O1 -Wall -Wextra -Werror -lm";
    C_COMPILERS.iter().flat_map(|how| build_for_all(how, source, flags)).collect()
}

pub fn has_wasm() -> bool {
    has(Requirement::Backend("wasm"), cfg!(all(feature = "wasm", target_os = "linux")))
}

pub fn build_wasm(source: &str, flags: &[&str]) -> Option<Program> {
    let flags = [flags, &["-O1", "-Wall", "-Wextra", "-Werror"]].concat();
    match has_wasm().then(|| Compiler::for_target(Target::Wasm).unwrap().build(source, &flags))? {
        Err(error @ (BuildError::NoCompiler { .. } | BuildError::NoLibrary { .. })) => {
            skip(Requirement::WasmCompiler, error);
            None
        }
        built => Some(Program { how: "wasm".into(), binary: built.unwrap().into(), twin: None }),
    }
}

/// For x86-64, and also for AArch64 if `cheri` works and `how` has a counterpart there.
pub fn build_for_all(how: &str, source: &str, flags: &str) -> Vec<Program> {
    let Some(native) = build(how, source, flags) else { return Vec::new() };
    let cross = match how.split_once(' ').filter(|_| BACKENDS.contains(&"cheri")) {
        Some(("cc", rest)) => build(&format!("{CROSS}gcc {rest}"), source, flags),
        Some(("c++", rest)) => build(&format!("{CROSS}g++ {rest}"), source, flags),
        _ => None,
    };
    let cross = cross.map(|cross| Program { twin: Some(native.binary.clone()), ..cross });
    [native].into_iter().chain(cross).collect()
}

pub fn build(how: &str, source: &str, flags: &str) -> Option<Program> {
    let (folder, mut words) = (tempfile::tempdir().unwrap(), how.split(' '));
    let (compiler, path) = (words.next().unwrap(), folder.path().join("program"));
    let source = format!("{}/tests/programs/sources/{source}", env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(compiler);
    match command.arg(source).args(words).args(flags.split(' ')).arg("-o").arg(&path).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            skip(Requirement::Program(compiler), error);
            None
        }
        output => {
            let output = output.unwrap();
            assert!(output.status.success(), "{how}: {}", String::from_utf8_lossy(&output.stderr));
            Some(Program {
                how: how.into(),
                binary: std::fs::read(path).unwrap().into(),
                twin: None,
            })
        }
    }
}

impl Program {
    /// Its exit code and output as an x86-64 process, in a new folder that holds `files`.
    pub fn natively(&self, args: &[&str], stdin: &[u8], files: Files<'_>) -> (i32, Vec<u8>) {
        let top = tempfile::tempdir().unwrap();
        let [binary, input, folder] = ["busybox", "in", "app"].map(|name| top.path().join(name));
        std::fs::create_dir(&folder).unwrap();
        files.iter().for_each(|(path, bytes)| std::fs::write(folder.join(path), bytes).unwrap());
        std::fs::write(&input, stdin).unwrap();
        // Written by a child: a file that any thread here has had open for writing may not run.
        let mut install = Command::new("install");
        let mut child =
            install.arg("/dev/stdin").arg(&binary).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(self.twin.as_ref().unwrap_or(&self.binary)).unwrap();
        assert!(child.wait().unwrap().success());
        let mut command = Command::new(binary);
        command.args(args).env_clear().current_dir(folder);
        let output = command.stdin(std::fs::File::open(input).unwrap()).output().unwrap();
        (output.status.code().unwrap(), output.stdout)
    }

    fn is_movable(&self) -> bool {
        self.is_wasm() || self.binary[16] == 3
    }

    fn is_wasm(&self) -> bool {
        self.binary.starts_with(b"\0asm")
    }
}

pub type Files<'a> = &'a [(&'a str, &'a [u8])];

/// A dispatcher with one backend, whose programs all have a snapshot or all have none.
pub struct Rig {
    pub dispatcher: Dispatcher,
    pub backend: &'static str,
    pub snapshot: bool,
}

/// One rig for each backend, with and without snapshots.
pub fn rigs() -> impl Iterator<Item = Rig> {
    [true, false].into_iter().flat_map(|snapshot| rigs_with(snapshot, |builder| builder))
}

pub fn wasm_rig() -> Option<Rig> {
    wasm_tool().map(|_| Rig::new("wasm", false, |builder| builder))
}

/// For what a Wasm module must see as a native program does.
pub fn all_rigs() -> impl Iterator<Item = Rig> {
    rigs().chain(wasm_rig())
}

pub fn rigs_with(snapshot: bool, set: impl Fn(Builder) -> Builder) -> impl Iterator<Item = Rig> {
    BACKENDS.iter().map(move |backend| Rig::new(backend, snapshot, &set))
}

impl Rig {
    pub fn new(backend: &'static str, snapshot: bool, set: impl Fn(Builder) -> Builder) -> Self {
        println!("on `{backend}`, snapshot: {snapshot}");
        let builder = Dispatcher::builder().backend(backend).engines(1).max_wait(Duration::MAX);
        Self { dispatcher: set(builder).build().unwrap(), backend, snapshot }
    }

    /// Of the builds that every backend for its machine holds, the quickest to load.
    pub fn tool(&self) -> &'static Program {
        let movable = self.tools().filter(|tool| tool.is_movable());
        movable.min_by_key(|tool| tool.binary.len()).unwrap()
    }

    pub fn glibc_tool(&self) -> &'static Program {
        self.tools().next().unwrap()
    }

    /// Each build of `tool.c` that the backend can hold.
    pub fn tools(&self) -> impl Iterator<Item = &'static Program> {
        self.holding(if self.backend == "wasm" { WASM_TOOL.as_slice() } else { &TOOLS })
    }

    fn holds(&self, program: &Program) -> bool {
        if program.is_wasm() || self.backend == "wasm" {
            return program.is_wasm() && self.backend == "wasm";
        }
        program.twin.is_some() == (self.backend == "cheri")
            && (self.backend != "mpk" || program.is_movable())
    }

    /// Those of `programs` that the backend can hold.
    pub fn holding<'a>(&self, programs: &'a [Program]) -> impl Iterator<Item = &'a Program> {
        let held = programs.iter().filter(|program| self.holds(program));
        held.inspect(|program| {
            println!("`{}` on `{}`, snapshot: {}", program.how, self.backend, self.snapshot)
        })
    }

    /// Settings with `args` after the program's name.
    pub fn config(&self, args: &[&str]) -> FunctionConfig {
        let mut config = FunctionConfig::default();
        config.args = ["busybox"].iter().chain(args).map(ToString::to_string).collect();
        (config.memory, config.timeout, config.snapshot) = (64 << 20, HANG_TIMEOUT, self.snapshot);
        config
    }

    pub fn put(&self, name: &str, program: &Program, config: FunctionConfig, files: Files<'_>) {
        let mut app = App::default();
        app.add_function(name, program.binary.clone(), config);
        files.iter().for_each(|(path, bytes)| app.add_file(name, path, bytes.to_vec()).unwrap());
        self.dispatcher.put_app(&format!("{name}-app"), app).unwrap();
    }

    /// Registers a program as `f`.
    pub fn load(&self, program: &Program, args: &[&str]) -> &Self {
        self.put("f", program, self.config(args), &[]);
        self
    }

    pub async fn start(&self, name: &str, input: Set) -> Result<Outcome, Error> {
        let target = self.dispatcher.target(name).unwrap().timed(true);
        let port = target.inputs()[0].name.clone();
        target.invoke([(port, input)]).await
    }

    /// Calls `name` with its first input.
    pub fn call(&self, name: &str, input: impl Into<Set>) -> Result<Outcome, Error> {
        finish(self.start(name, input.into()))
    }

    /// What `name` prints for `input`.
    #[track_caller]
    pub fn text(&self, name: &str, input: &str) -> String {
        printed(&self.call(name, Item::new(input.to_owned())).unwrap())
    }

    /// How `name` fails for `input`.
    #[track_caller]
    pub fn error(&self, name: &str, input: &str, code: Code) -> Error {
        let error = self.call(name, Item::new(input.to_owned())).unwrap_err();
        assert_eq!(error.code(), code, "{input}: {error:?}");
        error
    }
}

pub fn finish<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(HANG_TIMEOUT, future).await.expect("it hangs") })
}

pub fn first_output(outcome: &Outcome) -> &Set {
    outcome.outputs().next().unwrap().1
}

pub fn printed(outcome: &Outcome) -> String {
    let [item] = &first_output(outcome)[..] else { panic!("not one item: {outcome:?}") };
    String::from_utf8_lossy(item.data()).into()
}
