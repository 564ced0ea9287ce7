//! Every function that a module may import, and what answers it.

use std::task::Poll;

use wasmtime::{Caller, Engine, Extern, Linker, Result};

use super::guest::Guest;
use super::numbers::right;
use super::{Answer, End, Errno, Refusal, System};
use crate::wasm::ticker;

const WASI: &str = "wasi_snapshot_preview1";

/// Each import returns an errno. One without a body is answered by the method of its name.
macro_rules! imports {
    (|$system:ident, $guest:ident| $($module:expr => {
        $($name:ident($($argument:ident: $kind:ty),*) $(= $body:expr)?;)*
    })*) => {
        pub fn is_provided(module: &str, name: &str) -> bool {
            (module, name) == (WASI, "proc_exit")
                $(|| module == $module && [$(stringify!($name)),*].contains(&name))*
        }

        pub fn linker(engine: &Engine) -> Result<Linker<System>> {
            let mut linker = Linker::new(engine);
            linker.func_wrap(WASI, "proc_exit", |code: u32| -> Result<()> {
                Err(End::Exit(code.to_le_bytes()[0]).into())
            })?;
            $($(linker.func_wrap_async(
                $module,
                stringify!($name),
                |caller, ($($argument,)*): ($($kind,)*)| Box::new(serve(caller, move |$system, $guest| {
                    // Not every answer needs both.
                    let _ = (&$system, &$guest);
                    imports!(@answer $system.$name($guest $(, $argument)*) $(, $body)?)
                })),
            )?;)*)*
            Ok(linker)
        }
    };
    (@answer $method:expr) => { $method };
    (@answer $method:expr, $body:expr) => { $body };
}

imports! {
    |system, guest|
    WASI => {
        args_get(list: u32, text: u32);
        args_sizes_get(count: u32, size: u32);
        environ_get(list: u32, text: u32);
        environ_sizes_get(count: u32, size: u32);
        clock_res_get(clock: u32, to: u32);
        clock_time_get(clock: u32, precision: u64, to: u32);
        random_get(to: u32, len: u32);
        poll_oneoff(list: u32, events: u32, count: u32, happened: u32);
        sched_yield() = Ok(());
        proc_raise(_signal: u32) = Err(Errno::NoSuchCall.into());

        fd_advise(fd: u32, _at: u64, _len: u64, _advice: u32) = allow(system, fd, right::ADVISE);
        fd_datasync(fd: u32) = allow(system, fd, right::DATA_SYNC);
        fd_sync(fd: u32) = allow(system, fd, right::SYNC);
        fd_allocate(fd: u32, at: u64, len: u64);
        fd_filestat_set_size(fd: u32, size: u64);
        fd_close(fd: u32);
        fd_renumber(from: u32, to: u32);
        fd_fdstat_get(fd: u32, to: u32);
        fd_fdstat_set_flags(fd: u32, flags: u32);
        fd_fdstat_set_rights(fd: u32, rights: u64, inherited: u64);
        fd_filestat_get(fd: u32, to: u32);
        fd_filestat_set_times(fd: u32, accessed: u64, changed: u64, flags: u32);
        fd_prestat_get(fd: u32, to: u32);
        fd_prestat_dir_name(fd: u32, to: u32, room: u32);
        fd_readdir(fd: u32, to: u32, room: u32, cookie: u64, used: u32);
        fd_seek(fd: u32, distance: i64, whence: u32, to: u32);
        fd_tell(fd: u32, to: u32) = system.fd_seek(guest, fd, 0, 1, to);
        fd_read(fd: u32, list: u32, count: u32, moved: u32) =
            system.transfer(guest, (fd, right::READ, None), [list, count, moved]);
        fd_write(fd: u32, list: u32, count: u32, moved: u32) =
            system.transfer(guest, (fd, right::WRITE, None), [list, count, moved]);
        fd_pread(fd: u32, list: u32, count: u32, at: u64, moved: u32) =
            system.transfer(guest, (fd, right::READ, Some(at)), [list, count, moved]);
        fd_pwrite(fd: u32, list: u32, count: u32, at: u64, moved: u32) =
            system.transfer(guest, (fd, right::WRITE, Some(at)), [list, count, moved]);

        path_open(
            fd: u32, lookup: u32, path: u32, len: u32, how: u32, rights: u64, _inherited: u64, flags: u32, to: u32
        ) = system.open(guest, [fd, path, len], [lookup, how, flags], rights)
            .and_then(|number| guest.put_size(to, number));
        path_create_directory(fd: u32, path: u32, len: u32) =
            system.make_folder(guest, [fd, path, len]);
        path_remove_directory(fd: u32, path: u32, len: u32) =
            system.remove_folder(guest, [fd, path, len]);
        path_unlink_file(fd: u32, path: u32, len: u32) =
            system.unlink(guest, [fd, path, len]);
        path_filestat_get(fd: u32, lookup: u32, path: u32, len: u32, to: u32) =
            system.describe_path(guest, [fd, path, len], lookup, to);
        path_filestat_set_times(
            fd: u32, lookup: u32, path: u32, len: u32, accessed: u64, changed: u64, flags: u32
        ) = system.set_path_times(guest, [fd, path, len], [lookup, flags], [accessed, changed]);
        path_rename(fd: u32, path: u32, len: u32, new_fd: u32, new: u32, new_len: u32) =
            system.rename(guest, [fd, path, len], [new_fd, new, new_len]);
        path_link(fd: u32, lookup: u32, path: u32, len: u32, new_fd: u32, new: u32, new_len: u32) =
            system.hard_link(guest, [fd, path, len], lookup, [new_fd, new, new_len]);
        path_symlink(target: u32, target_len: u32, fd: u32, path: u32, len: u32) =
            system.symbolic_link(guest, [target, target_len], [fd, path, len]);
        path_readlink(fd: u32, path: u32, len: u32, to: u32, room: u32, used: u32) =
            system.read_link(guest, [fd, path, len], [to, room, used]);

        sock_accept(fd: u32, _flags: u32, _to: u32) = system.refuse_socket(fd);
        sock_recv(fd: u32, _list: u32, _count: u32, _flags: u32, _moved: u32, _to: u32) =
            system.refuse_socket(fd);
        sock_send(fd: u32, _list: u32, _count: u32, _flags: u32, _moved: u32) =
            system.refuse_socket(fd);
        sock_shutdown(fd: u32, _how: u32) = system.refuse_socket(fd);
    }
    // Modules hold these names, so they never change.
    "dandelion" => {
        set_count(is_output: u32, count: u32);
        set_name(is_output: u32, set: u32, to: u32);
        item_count(set: u32, count: u32);
        item_sizes(set: u32, index: u32, item: u32);
        item_copy(set: u32, index: u32, name: u32, data: u32);
        item_add(set: u32, item: u32, flags: u32);
        call_start(request: u32, len: u32, number: u32);
        call_reply(number: u32, buffer: u32, room: u32, size: u32);
        call_cancel(number: u32);
    }
}

/// Answers a call, such as a sync, that has nothing to do for a file in memory.
fn allow(system: &System, descriptor: u32, right: u64) -> Answer {
    Ok(system.descriptor(descriptor, right).map(drop)?)
}

/// Wasmtime checks the epoch only in loops and on entering a function, so a long straight line of slow
/// calls into the system has to yield here.
async fn serve(
    mut caller: Caller<'_, System>,
    answer: impl Fn(&mut System, &mut Guest) -> Answer,
) -> Result<u32> {
    if caller.data().tick != ticker::now() {
        let mut polls = [Poll::Pending].into_iter();
        std::future::poll_fn(|_| polls.next().unwrap_or(Poll::Ready(()))).await;
        caller.data_mut().tick = ticker::now();
    }
    loop {
        let (bytes, system) = memory(&mut caller);
        match answer(system, &mut Guest(bytes)) {
            Ok(()) => return Ok(0),
            Err(Refusal::Errno(errno)) => return Ok(errno as u32),
            Err(Refusal::End(end)) => return Err(end.into()),
            // Boxed, so that the future of every other import stays small.
            Err(Refusal::Wait(duration)) => Box::pin(system.wait(duration)).await?,
        }
    }
}

fn memory<'a>(caller: &'a mut Caller<'_, System>) -> (&'a mut [u8], &'a mut System) {
    if let (None, Some(export)) = (caller.data().memory, caller.data().module().memory) {
        caller.data_mut().memory = caller.get_module_export(&export).and_then(Extern::into_memory);
    }
    match caller.data().memory {
        Some(memory) => memory.data_and_store_mut(caller),
        None => (&mut [], caller.data_mut()),
    }
}
