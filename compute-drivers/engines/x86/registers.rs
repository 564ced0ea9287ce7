//! The assembly with which both x86-64 engines load a function's registers.

/// Assembly that clears the segment selectors, whose low bits could be a covert channel, and loads the
/// FS and GS bases from the `Registers` at `rsp`. Uses `rax` and `rcx`.
macro_rules! load_segments {
    () => {
        "
        mov eax, ds
        mov ecx, es
        or eax, ecx
        mov ecx, fs
        or eax, ecx
        mov ecx, gs
        or ax, cx
        jz 2f
        xor eax, eax
        mov ds, eax
        mov es, eax
        mov fs, eax
        mov gs, eax
        2:
        mov rax, [rsp + 18 * 8]
        wrfsbase rax
        mov rax, [rsp + 19 * 8]
        wrgsbase rax
        "
    };
}

/// Assembly that loads the `Registers` at `rsp`, whose address is also `$at`, and so jumps to them.
/// It only reads them.
macro_rules! load_registers {
    ($at:literal) => {
        concat!(
            "
            .irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx
            pop \\register
            .endr
            lea rsp, [rsp + 2 * 8]
            popfq
            mov rsp, [rip + ", $at, " + 15 * 8]
            jmp [rip + ", $at, " + 16 * 8]
            "
        )
    };
}

pub(crate) use {load_registers, load_segments};
