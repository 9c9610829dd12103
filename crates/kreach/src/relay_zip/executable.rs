//! Whether Lambda's provided.al2023 runtime could start a binary, judged from its ELF headers.

use std::fmt;

use object::LittleEndian;
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};

const RUNTIME_GLIBC: [u32; 2] = [2, 34];
/// The libraries that come with glibc and the compiler's runtime.
const RUNTIME_LIBRARIES: [&str; 8] =
    ["ld-linux-", "libc.so.6", "libdl.so.", "libgcc_s.so.", "libm.so.", "libpthread.so.", "librt.so.", "libutil.so."];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Architecture {
    #[default]
    #[value(name = "x86_64")]
    X86_64,
    Arm64,
}

impl Architecture {
    fn loader(self) -> &'static str {
        match self {
            Self::X86_64 => "/lib64/ld-linux-x86-64.so.2",
            Self::Arm64 => "/lib/ld-linux-aarch64.so.1",
        }
    }

    pub(super) fn how_to_build(self) -> String {
        format!(
            "in kreach's source, on {self} Linux or in such a container, run `cargo rustc --release -p kreach --bin \
             kreach-relay -- -C target-feature=+crt-static`, then pass `--binary target/release/kreach-relay`"
        )
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Arm64 { "arm64" } else { "x86_64" })
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("it is not a 64-bit Linux executable")]
    NotLinux,
    #[error("it is cut short or damaged")]
    Damaged,
    #[error("it is built for {0}; pass `--architecture {0}` if the function is too")]
    OtherArchitecture(Architecture),
    #[error("it is built for neither x86_64 nor arm64")]
    UnknownArchitecture,
    #[error("it needs {0}, which provided.al2023 does not have")]
    Needs(String),
    #[error("it needs glibc {0}, and provided.al2023 has 2.34")]
    NewerGlibc(String),
    #[error("it is not kreach-relay")]
    NotAFunction,
}

impl From<object::Error> for Flaw {
    fn from(_: object::Error) -> Self {
        Self::Damaged
    }
}

pub(super) fn check(binary: &[u8], wanted: Architecture) -> Result<(), Flaw> {
    let header = FileHeader64::<LittleEndian>::parse(binary).map_err(|_| Flaw::NotLinux)?;
    let endian = header.endian().map_err(|_| Flaw::NotLinux)?;
    let is_program = matches!(header.e_type(endian), elf::ET_EXEC | elf::ET_DYN);
    if !is_program || !matches!(header.e_ident.os_abi, elf::ELFOSABI_SYSV | elf::ELFOSABI_GNU) {
        return Err(Flaw::NotLinux);
    }
    let found = match header.e_machine(endian) {
        elf::EM_X86_64 => Architecture::X86_64,
        elf::EM_AARCH64 => Architecture::Arm64,
        _ => return Err(Flaw::UnknownArchitecture),
    };
    if found != wanted {
        return Err(Flaw::OtherArchitecture(found));
    }
    for segment in header.program_headers(endian, binary)? {
        if let Some(loader) = segment.interpreter(endian, binary)?.filter(|path| *path != wanted.loader().as_bytes()) {
            return Err(Flaw::Needs(text(loader)));
        }
    }
    check_libraries(header, binary)?;
    // Packing kreach itself is an easy slip, and would show only as a crash in Lambda. The name is put together
    // here so that it is not in kreach too.
    let name = ["AWS_LAMBDA_RUNTIME", "API"].join("_");
    let is_a_function = binary.windows(name.len()).any(|window| window == name.as_bytes());
    if is_a_function { Ok(()) } else { Err(Flaw::NotAFunction) }
}

fn check_libraries(header: &FileHeader64<LittleEndian>, binary: &[u8]) -> Result<(), Flaw> {
    let endian = LittleEndian;
    let sections = header.sections(endian, binary)?;
    if let Some((entries, names)) = sections.dynamic(endian, binary)? {
        let names = sections.strings(endian, binary, names)?;
        for entry in entries.iter().filter(|entry| entry.tag(endian) == elf::DT_NEEDED) {
            let library = text(entry.string(endian, names)?);
            if !RUNTIME_LIBRARIES.iter().any(|known| library.starts_with(known)) {
                return Err(Flaw::Needs(library));
            }
        }
    }
    let mut versions = Vec::new();
    if let Some((mut libraries, names)) = sections.gnu_verneed(endian, binary)? {
        let names = sections.strings(endian, binary, names)?;
        while let Some((_, mut needs)) = libraries.next()? {
            while let Some(need) = needs.next()? {
                if need.vna_flags.get(endian) & elf::VER_FLG_WEAK == 0 {
                    versions.push(text(need.name(endian, names)?));
                }
            }
        }
    }
    check_glibc(&versions)
}

fn check_glibc(symbol_versions: &[String]) -> Result<(), Flaw> {
    let numbers = |version: &str| match version {
        // Packed relocations came with 2.36.
        "ABI_DT_RELR" => vec![2, 36],
        _ => version.split('.').map_while(|part| part.parse().ok()).take(2).collect(),
    };
    match symbol_versions.iter().filter_map(|name| name.strip_prefix("GLIBC_")).map(numbers).max().as_deref() {
        Some(&[major, minor]) if [major, minor] > RUNTIME_GLIBC => Err(Flaw::NewerGlibc(format!("{major}.{minor}"))),
        _ => Ok(()),
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glibc_versions_compare_as_numbers() {
        let check = |names: &[&str]| check_glibc(&names.iter().map(ToString::to_string).collect::<Vec<_>>());
        assert_eq!(check(&["GLIBC_2.4", "GLIBC_2.34", "GLIBC_2.2.5", "GCC_4.2.0", "GLIBC_PRIVATE"]), Ok(()));
        assert_eq!(check(&["GLIBC_2.9", "GLIBC_2.38", "GLIBC_2.35"]), Err(Flaw::NewerGlibc("2.38".into())));
        assert_eq!(check(&["GLIBC_ABI_DT_RELR"]), Err(Flaw::NewerGlibc("2.36".into())));
    }
}
