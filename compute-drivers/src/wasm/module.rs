//! Compiles a module once, stores its code with a keyed hash (the *seal*), and loads that when needed.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use dandelion_data::units::{Size, Span};
use parking_lot::{Condvar, Mutex, MutexGuard};
use wasmtime::{ExternType, InstancePre, Module, ModuleExport};

use super::child::{self, Limits, Stopped};
use super::runtime::Runtime;
use super::system::{Archives, System};
use crate::{Code, Function, Interface, InvalidFunction};

const LIMITS: Limits = Limits { time: Duration::from_secs(120), memory: 2 << 30 };

/// What all calls of one function share.
pub(super) struct Loaded {
    pub runtime: &'static Runtime,
    pub linked: InstancePre<System>,
    pub start: ModuleExport,
    pub memory: Option<ModuleExport>,
    pub interface: Interface,
    /// The indices of the sets with these names.
    pub stdin: Option<usize>,
    pub stdout: Option<usize>,
    pub archives: Archives,
}

/// Lets engines share a module that one of them has loaded or is waiting for. It keeps neither alive.
#[derive(Default)]
struct Shared {
    loaded: Weak<Loaded>,
    compiling: Weak<Compilation>,
}

/// A module that is being compiled again, since its compiled code was missing, stale or damaged.
#[derive(Default)]
pub(super) struct Compilation {
    result: Mutex<Option<Result<Arc<Loaded>, String>>>,
    is_done: Condvar,
}

pub(super) enum Found {
    Loaded(Arc<Loaded>),
    Compiling(Arc<Compilation>),
}

/// Compiles a module unless that has been done, and checks that it links.
pub fn precompile(code: &dyn Code) -> Result<(), InvalidFunction> {
    let check = || {
        let runtime = Runtime::get()?;
        let module = kept(runtime, code).map_or_else(|| compile(runtime, code, LIMITS), Ok)?;
        link(runtime, &module).map(drop)
    };
    check().map_err(InvalidFunction::Module)
}

fn lock_shared(function: &Function) -> Option<MutexGuard<'_, Shared>> {
    function.backend_state::<Mutex<Shared>>().map(Mutex::lock)
}

pub(super) fn find(function: &Arc<Function>) -> Result<Found, String> {
    let mut shared = lock_shared(function).ok_or("it is loaded on another backend")?;
    if let Some(found) = shared
        .loaded
        .upgrade()
        .map(Found::Loaded)
        .or_else(|| shared.compiling.upgrade().map(Found::Compiling))
    {
        return Ok(found);
    }
    let runtime = Runtime::get()?;
    if let Some(module) = kept(runtime, function.code()) {
        let loaded = Loaded::new(runtime, function, &module)?;
        shared.loaded = Arc::downgrade(&loaded);
        return Ok(Found::Loaded(loaded));
    }
    let compilation = Arc::<Compilation>::default();
    let (function, outcome) = (function.clone(), compilation.clone());
    let work = move || {
        let result = compile(runtime, function.code(), LIMITS)
            .and_then(|module| Loaded::new(runtime, &function, &module));
        let loaded = result.as_ref().map(Arc::downgrade).unwrap_or_default();
        if let Some(mut shared) = lock_shared(&function) {
            *shared = Shared { loaded, compiling: Weak::new() };
        }
        *outcome.result.lock() = Some(result);
        outcome.is_done.notify_all();
    };
    thread::Builder::new().name("wasm-loader".into()).spawn(work).map_err(|it| it.to_string())?;
    shared.compiling = Arc::downgrade(&compilation);
    Ok(Found::Compiling(compilation))
}

impl Compilation {
    pub fn wait(&self, until: Instant) -> Option<Result<Arc<Loaded>, String>> {
        let mut result = self.result.lock();
        self.is_done.wait_while_until(&mut result, |result| result.is_none(), until);
        result.clone()
    }
}

impl Loaded {
    fn new(
        runtime: &'static Runtime,
        function: &Function,
        module: &Module,
    ) -> Result<Arc<Self>, String> {
        let ((linked, start), interface) = (link(runtime, module)?, function.interface().clone());
        let archives = Archives::open(function.code());
        Ok(Arc::new(Self {
            runtime,
            linked,
            start,
            memory: module.get_export_index("memory"),
            stdin: interface.inputs.iter().position(|name| name == "stdin"),
            stdout: interface.outputs.iter().position(|name| name == "stdout"),
            interface,
            archives: archives.map_err(|error| error.to_string())?,
        }))
    }

    /// Roughly the memory that it takes: its code and data, a copy of the data for instances to map, and tables.
    pub fn bytes(&self) -> usize {
        let module = self.linked.module();
        let image = module.image_range().end.addr() - module.image_range().start.addr();
        2 * image - module.text().len() + self.archives.bytes() + (16 << 10)
    }
}

fn link(runtime: &Runtime, module: &Module) -> Result<(InstancePre<System>, ModuleExport), String> {
    let is_plain = matches!(module.get_export("_start"),
        Some(ExternType::Func(start)) if start.params().len() + start.results().len() == 0);
    let start = module.get_export_index("_start").filter(|_| is_plain);
    let start = start.ok_or("its `_start` has parameters or results; give it neither")?;
    let linked = runtime.linker.instantiate_pre(module).map_err(|error| {
        format!(
            "one of its imports has the wrong type ({}); declare it as WASI preview 1 does",
            brief(&error)
        )
    });
    Ok((linked?, start))
}

/// Shortens an error, since it may quote names of any length from a module.
fn brief(error: &wasmtime::Error) -> String {
    format!("{error:#}")
        .chars()
        .take(400)
        .map(|it| if it.is_control() { ' ' } else { it })
        .collect()
}

/// A seal is valid only for these very bytes, of this module, from this Wasmtime with these settings.
fn seal(key: &[u8; 32], code: &dyn Code, compiled: &[u8]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new_keyed(key);
    hasher.update(&code.fingerprint().to_le_bytes()).update(compiled).finalize()
}

fn kept(runtime: &Runtime, code: &dyn Code) -> Option<Module> {
    unseal(runtime, code, &code.compiled()?)?.ok()
}

#[expect(unsafe_code, reason = "loads machine code")]
fn unseal(runtime: &Runtime, code: &dyn Code, sealed: &[u8]) -> Option<wasmtime::Result<Module>> {
    let (compiled, found) = sealed.split_last_chunk()?;
    (seal(&runtime.key, code, compiled) == *found).then(|| {
        // SAFETY: the seal shows that this is what `precompile_module` gave. Whoever could forge it can
        // write to the data folder, and is trusted as the worker's own executable is.
        unsafe { Module::deserialize(&runtime.engine, compiled) }
    })
}

fn compile(runtime: &Runtime, code: &dyn Code, limits: Limits) -> Result<Module, String> {
    let source = code.read().map_err(|error| error.to_string())?;
    let work = || {
        let source = super::checkpoints::insert(&source).map_err(|error| brief(&error.into()))?;
        runtime.engine.precompile_module(&source).map_err(|error| brief(&error))
    };
    let smaller = "build it with optimisation, or split its largest functions";
    let mut sealed = child::run(limits, work).map_err(|stopped| match stopped {
        Stopped::Refused(reason) => format!(
            "it does not compile ({reason}); build it again, without threads, exceptions or garbage collection"
        ),
        Stopped::Time => format!("compiling it takes more than {}; {smaller}", Span(limits.time)),
        Stopped::Memory => format!(
            "the compiler crashed on it, or needs more than {}; {smaller}",
            Size::of(limits.memory)
        ),
        Stopped::Host(error) => format!("the process that compiles it failed ({error}); try again"),
    })?;
    sealed.extend(seal(&runtime.key, code, &sealed).as_bytes());
    let module = unseal(runtime, code, &sealed).ok_or("its code changed while it was compiled")?;
    let module = module.map_err(|error| format!("it does not load ({})", brief(&error)))?;
    code.keep_compiled(sealed.into());
    Ok(module)
}

#[cfg(test)]
mod tests {
    use dandelion_data::Bytes;

    use super::*;

    fn module(body: &str) -> Bytes {
        wat::parse_str(format!("(module (memory 1) (func (export \"_start\") {body}))"))
            .unwrap()
            .into()
    }

    #[test]
    fn only_code_under_the_right_seal_is_loaded() {
        let (runtime, code) = (Runtime::get().unwrap(), module(""));
        let compiled = child::run(LIMITS, || Ok(runtime.engine.precompile_module(&code).unwrap()));
        let compiled = compiled.unwrap();
        let loads = |key: &[u8; 32], owner: &Bytes| {
            let sealed = [&compiled[..], seal(key, owner, &compiled).as_bytes()].concat();
            unseal(runtime, &code, &sealed).is_some_and(|module| module.is_ok())
        };
        assert!(loads(&runtime.key, &code));
        assert!(!loads(&[0; 32], &code), "another release's");
        assert!(!loads(&runtime.key, &module("nop")), "another module's");
    }

    #[test]
    fn the_compiler_is_held_to_its_limits() {
        let code = module(&"(loop (br_if 0 (i32.load (i32.const 0))))".repeat(300_000));
        let refusal = |limits| compile(Runtime::get().unwrap(), &code, limits).unwrap_err();
        let time = refusal(Limits { time: Duration::from_millis(50), ..LIMITS });
        assert!(time.contains("more than 50ms"), "{time}");
        let memory = refusal(Limits { memory: 1 << 20, ..LIMITS });
        assert!(memory.contains("more than 1MiB"), "{memory}");
    }
}
