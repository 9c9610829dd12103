//! The memory allocator for a program that carries bulk data.
//!
//! The static builds' own allocator returns each large buffer to the kernel at once, which then has to map and clear
//! it again. In a download that costs more than the ciphers do.

#[cfg(not(target_env = "musl"))]
pub use std::alloc::System as Allocator;

#[cfg(target_env = "musl")]
pub use mimalloc::MiMalloc as Allocator;
