//! Keeps glibc from holding on to the memory of large records.
//!
//! Once it has freed a large block, glibc serves others of that size from heaps that it does not give
//! back, one for each thread. Without unsafe code its settings can only be given in the environment, so
//! the process starts again with them.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Blocks above the size of an ordinary fetch are mapped alone, and so are returned when freed.
const SETTINGS: [(&str, &str); 3] = [
    ("MALLOC_MMAP_THRESHOLD_", "5242880"),
    ("MALLOC_TRIM_THRESHOLD_", "16777216"),
    ("MALLOC_ARENA_MAX", "2"),
];

/// Returns only if there is nothing to change, or no way to. A setting that the user gave stays.
pub fn restart_with_settings() {
    let mut missing = SETTINGS.to_vec();
    missing.retain(|(name, _)| env::var_os(name).is_none());
    let mut arguments = env::args_os();
    if cfg!(target_env = "gnu")
        && !missing.is_empty()
        && let (Ok(program), Some(name)) = (env::current_exe(), arguments.next())
    {
        let _ = Command::new(program)
            .arg0(name)
            .args(arguments)
            .envs(missing)
            .exec();
    }
}
