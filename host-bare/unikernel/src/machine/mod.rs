//! Everything that is particular to QEMU's microvm: booting, the clock, the console and the exit.
//! All `unsafe` is in this module.

mod card;

pub use card::Card;

use core::ffi::{CStr, c_char};
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicU64, Ordering};
use nfsrdma_core::Instant;
use static_cell::StaticCell;
use x86_64::VirtAddr;
use x86_64::instructions::port::Port;
use x86_64::instructions::{hlt, interrupts, random::RdRand};
use x86_64::structures::idt::InterruptDescriptorTable;

const STACK_WORDS: usize = 32 << 10;
const STACK_PAINT: u32 = 0xCCCC_CCCC;
/// The PIT's divisor for a tick of a millisecond.
const PIT_DIVISOR: u16 = 1193;
const FIRST_IRQ: u8 = 32;
const APIC_SPURIOUS: usize = 0xFEE0_00F0;
const APIC_LINT0: usize = 0xFEE0_0350;

static TICKS: AtomicU64 = AtomicU64::new(0);

core::arch::global_asm!(
    include_str!("boot.s"),
    STACK_WORDS = const STACK_WORDS,
    STACK_PAINT = const STACK_PAINT,
    MAIN = sym kernel_main,
    TICKS = sym TICKS,
    options(att_syntax),
);

unsafe extern "C" {
    fn on_tick();
    fn on_interrupt();
    static stack_bottom: u32;
}

/// The start of `hvm_start_info`.
#[repr(C)]
struct StartInfo {
    header: [u64; 3],
    command_line: *const c_char,
}

extern "C" fn kernel_main(info: &StartInfo) -> ! {
    start_clock();
    // SAFETY: QEMU has put a string at this address, in low memory that nothing else uses.
    let line = (!info.command_line.is_null()).then(|| unsafe { CStr::from_ptr(info.command_line) });
    let result = crate::main(line.and_then(|line| line.to_str().ok()).unwrap_or_default());
    say(format_args!("most stack used: {}", most_stack_used()));
    exit(result.is_ok())
}

/// An exception has no handler, so it resets the machine, which ends QEMU.
fn start_clock() {
    static TABLE: StaticCell<InterruptDescriptorTable> = StaticCell::new();
    let table = TABLE.init_with(InterruptDescriptorTable::new);
    // SAFETY: both handlers keep every register and end with IRETQ. The ports are those of the PC's two
    // PICs and its PIT, and the registers are its local APIC's, mapped uncached. Nothing else drives them.
    unsafe {
        for irq in 0..16 {
            let handler = if irq == 0 { on_tick as *const () } else { on_interrupt as *const () };
            table[FIRST_IRQ + irq].set_handler_addr(VirtAddr::from_ptr(handler));
        }
        table.load();
        // Enable the local APIC, and let the PICs' line through it, as ExtINT.
        for (register, value) in [(APIC_SPURIOUS, 0x1FF), (APIC_LINT0, 0x700)] {
            core::ptr::with_exposed_provenance_mut::<u32>(register).write_volatile(value);
        }
        let mut pics = pic8259::ChainedPics::new_contiguous(FIRST_IRQ);
        pics.initialize();
        pics.write_masks(0, 0);
        // Channel 0 as a rate generator.
        Port::new(0x43).write(0x34u8);
        PIT_DIVISOR.to_le_bytes().into_iter().for_each(|byte| Port::new(0x40).write(byte));
    }
    interrupts::enable();
}

pub fn now() -> Instant {
    Instant::from_nanos(TICKS.load(Ordering::Relaxed) * 1_000_000)
}

/// Stops the processor until a frame comes, or until `deadline`.
pub fn sleep(card: &mut Card, deadline: Option<Instant>) {
    // An interrupt that comes between the check and HLT delays its frame by one tick at most.
    while !card.has_frame() && deadline.is_none_or(|at| now() < at) {
        hlt();
    }
}

pub fn random() -> Option<u64> {
    RdRand::new()?.get_u64()
}

fn most_stack_used() -> usize {
    // SAFETY: each word is within the stack. The search goes upwards and ends at the first word that was
    // ever written, so it does not get into the frames that are in use.
    let is_painted =
        |nth: &usize| unsafe { (&raw const stack_bottom).add(*nth).read_volatile() } == STACK_PAINT;
    4 * (STACK_WORDS - (0..STACK_WORDS).take_while(is_painted).count())
}

struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: this is the first serial port, which in QEMU needs no set-up and is always ready.
        text.bytes().for_each(|byte| unsafe { Port::new(0x3F8).write(byte) });
        Ok(())
    }
}

/// Prints a line.
pub fn say(line: fmt::Arguments<'_>) {
    writeln!(Console, "{line}").ok();
}

fn exit(is_success: bool) -> ! {
    // SAFETY: this is the isa-debug-exit device that `run` adds. QEMU exits with twice the value, and 1.
    unsafe { Port::new(0xF4).write(if is_success { 16u8 } else { 1 }) };
    loop {
        hlt();
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    say(format_args!("{info}"));
    exit(false)
}
