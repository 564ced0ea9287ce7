//! Rewrites the code of the C library as it is mapped, as the loader does for a static program. Only the pages that
//! change stop being shared. Other libraries make hardly any system calls of their own.

use alloc::vec::Vec;
use core::ops::Range;

use dandelion_abi::PAGE;
use dandelion_abi::layout::{EXECUTE, READ};
use dandelion_rewrite::{Patch, Rewrite};

use super::space::{BACKED, DATA};
use crate::errno::Result;
use crate::kernel::Kernel;
use crate::{arch, platform, user};

/// How their names begin. The last draws random bytes from the processor.
const REWRITTEN: [&[u8]; 5] = [b"libc.", b"libc-", b"ld-", b"libpthread", b"libstdc++"];

/// Changed pages that are this close are copied together, since each piece costs a mapping.
const JOINED_WITHIN: usize = 8 * PAGE;

impl Kernel {
    /// `range` shows `contents` from `offset` on.
    pub fn rewrite_library(
        &mut self,
        path: &[u8],
        range: Range<usize>,
        contents: &[u8],
        offset: usize,
    ) -> Result<()> {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        self.note_library(name);
        if !REWRITTEN.iter().any(|start| name.starts_with(start)) {
            return Ok(());
        } else if name.starts_with(REWRITTEN[0]) {
            self.process.libc_code = range.start;
        }
        let code =
            contents.get(offset..).map_or(&[][..], |rest| &rest[..rest.len().min(range.len())]);
        #[cfg(target_arch = "x86_64")]
        let plan = dandelion_rewrite::x86::Plan::new(&[(range.start, code)]);
        // Constants share the segment here, so only the sections of instructions are looked at.
        #[cfg(target_arch = "aarch64")]
        let plan = dandelion_rewrite::aarch64::Plan::new(&Vec::from_iter(
            crate::kernel::start::code_sections(contents).filter_map(|section| {
                let start = section.start.checked_sub(offset)?;
                Some((range.start + start, code.get(start..section.end - offset)?))
            }),
        ));

        let space = self.space();
        let place = space
            .find_free(plan.trampolines_len().max(1).next_multiple_of(platform::page_size()))?;
        let (trampolines, patches) = plan.build(place.start, arch::system_call_entry());
        if !trampolines.is_empty() {
            space.add(place.clone(), DATA | BACKED)?;
            user::put(place.start, &trampolines)?;
            space.protect(&place, READ | EXECUTE)?;
        }
        #[cfg(target_arch = "x86_64")]
        if name.starts_with(b"ld-")
            && !platform::has_flag(dandelion_abi::program::HAS_WRITABLE_CODE)
        {
            let deferred = dandelion_rewrite::x86::defer_tls_restores((range.start, code));
            return self.apply_patches(patches.into_iter().chain(deferred).collect());
        }
        self.apply_patches(patches)
    }

    pub fn apply_patches(&mut self, mut patches: Vec<Patch>) -> Result<()> {
        let space = self.space();
        patches.sort_unstable_by_key(|(address, _)| *address);
        let groups: Vec<_> = patches.chunk_by(|(a, _), (b, _)| b - a < JOINED_WITHIN).collect();
        groups.into_iter().try_for_each(|group| {
            let (start, (last, bytes)) = (group[0].0, &group[group.len() - 1]);
            space.with_access(start..last + bytes.len(), |code| {
                group.iter().for_each(|(address, bytes)| {
                    code[address - start..][..bytes.len()].copy_from_slice(bytes)
                });
            })
        })
    }
}
