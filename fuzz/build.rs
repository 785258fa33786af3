//! Lets clippy see what `cargo fuzz` builds.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(fuzzing)\ncargo::rustc-cfg=fuzzing");
}
