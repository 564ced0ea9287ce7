//! What the two backends need to know of an x86-64 processor.

use std::arch::x86_64::__cpuid_count;

/// Whether the processor has protection keys and the kernel has turned them on.
pub(crate) fn has_keys() -> bool {
    const OSPKE: u32 = 1 << 4;
    __cpuid_count(0, 0).eax >= 7 && __cpuid_count(7, 0).ecx & OSPKE != 0
}

/// The parts of `cpuid` by which programs choose their instructions, and size their saved registers.
pub(crate) fn features() -> Vec<[u32; 4]> {
    let leaves = [(0, 0), (1, 0), (7, 0), (7, 1), (0xD, 0), (0xD, 1), (0x8000_0001, 0)];
    let highest = __cpuid_count(0, 0).eax;
    let known = leaves.into_iter().filter(|&(leaf, _)| leaf <= highest || leaf > 0x8000_0000);
    let read = |(leaf, subleaf)| {
        let it = __cpuid_count(leaf, subleaf);
        // This register names the core that asks.
        [it.eax, if leaf == 1 { 0 } else { it.ebx }, it.ecx, it.edx]
    };
    known.map(read).collect()
}

pub(crate) fn check_processor() -> Result<(), String> {
    const HWCAP2_FSGSBASE: usize = 1 << 1;
    if rustix::param::linux_hwcap().1 & HWCAP2_FSGSBASE == 0 {
        return Err(
            "it needs the FSGSBASE instructions (a processor from 2012 on, and Linux 5.9)".into()
        );
    }
    is_x86_feature_detected!("xsave")
        .then_some(())
        .ok_or_else(|| "it needs the XSAVE instructions".into())
}
