//! The large inputs of the call that a process is running, and the queued system calls that map them.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;

use dandelion_abi::ItemRef;
use dandelion_abi::layout::{Layout, READ};
use dandelion_abi::window::{Syscall, Window};
use dandelion_data::Item;
use dandelion_memory_domains::View;
use rustix::param::page_size;

use crate::Function;
use crate::file_table::{FileTable, by_copy, by_window, takes_windows};

#[derive(Default)]
pub(super) struct Windows {
    files: FileTable,
    windows: Vec<Window>,
    /// The item behind each.
    items: Vec<Item>,
}

impl Windows {
    pub fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    pub fn clear(&mut self) {
        self.files.clear();
        self.windows.clear();
        self.items.clear();
    }

    /// Picks the inputs of a new call that get a window.
    pub fn choose<'a>(
        &mut self,
        function: &Function,
        layout: &Layout,
        inputs: impl Iterator<Item = &'a Item>,
    ) {
        self.files.set_tenant(function);
        for item in inputs.filter(|item| item.place().is_some() && takes_windows(function, layout))
        {
            if let Some(window) = self.files.window(item, &self.windows) {
                self.windows.push(window);
                self.items.push(item.clone());
            }
        }
    }

    /// An input as the function is to get it. One that is given twice is seen twice in one window.
    pub fn item_ref<'a>(&self, item: &'a Item) -> ItemRef<'a> {
        let is_same = |other: &Item| std::ptr::eq(&other.data()[..], &item.data()[..]);
        let position = self.items.iter().position(is_same);
        position.map_or(by_copy(item), |position| by_window(item, &self.windows[position]))
    }

    pub fn views(&self) -> Vec<View<'_>> {
        views(&self.windows, &self.items)
    }

    /// Everything that is needed to collect outputs.
    pub fn views_and_files(&mut self) -> (Vec<View<'_>>, &mut FileTable) {
        (views(&self.windows, &self.items), &mut self.files)
    }

    /// Adds the queued system calls that open them. `pass_file` hands the process a file.
    pub fn open(
        &self,
        mut pass_file: impl FnMut(&File) -> io::Result<usize>,
        syscalls: &mut VecDeque<Syscall>,
    ) -> io::Result<()> {
        for window in &self.windows {
            let descriptor =
                pass_file(self.files.file(window.number).ok_or(io::ErrorKind::NotFound)?)?;
            let first = syscalls.len();
            syscalls.extend(window.syscalls(descriptor, page_size()));
            if syscalls.len() > first + 1 {
                syscalls.push_back(syscall(libc::SYS_mprotect, window.pages(page_size()), READ));
            }
            syscalls.push_back(syscall(libc::SYS_close, descriptor..descriptor, 0));
        }
        Ok(())
    }
}

fn views<'a>(windows: &[Window], items: &'a [Item]) -> Vec<View<'a>> {
    let view = |(&Window { number, address, .. }, item): (&Window, &'a Item)| View {
        number,
        address,
        bytes: item.data(),
    };
    windows.iter().zip(items).map(view).collect()
}

/// A system call on a range of addresses.
pub(super) fn syscall(number: libc::c_long, range: Range<usize>, rights: usize) -> Syscall {
    [usize::from_ne_bytes(number.to_ne_bytes()), range.start, range.len(), rights, 0, 0, 0]
}
