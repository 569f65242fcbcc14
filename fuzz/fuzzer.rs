//! Hands the target that `FUZZ_TARGET` names to libFuzzer, having put its seeds into the folder `FUZZ_CORPUS`.
//! Without a target it lists them. `scripts/fuzz` builds and runs it.

#![cfg_attr(feature = "libfuzzer", no_main)]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, process};

use omega_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        eprintln!(
            "there is no fuzz target {name:?}; choose from {:?}",
            Vec::from_iter(TARGETS.iter().map(|it| it.name))
        );
        process::exit(2)
    })
});

fn sow(target: &Target) {
    let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else { return };
    let regressions = target.regressions().into_iter().map(|path| fs::read(path).expect("a regression is a file"));
    for (number, seed) in (target.seeds)().into_iter().chain(regressions).enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("FUZZ_CORPUS is a writable folder");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(&TARGET), |input: &[u8]| {
    TARGET.run(input);
});

#[cfg(not(feature = "libfuzzer"))]
fn main() -> process::ExitCode {
    eprintln!("this build has no libFuzzer; run `make fuzz`");
    process::ExitCode::FAILURE
}
