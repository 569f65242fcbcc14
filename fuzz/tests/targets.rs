//! Runs every target without libFuzzer. It is one test, because the limit on memory is the whole process's.

use omega_fuzz::TARGETS;

const MUTATIONS: usize = 500;

#[test]
fn every_fuzz_target_accepts_its_seeds_and_survives_what_once_broke_it() {
    for target in TARGETS {
        let (name, seeds) = (target.name, (target.seeds)());
        assert!(!seeds.is_empty(), "{name} has no seed");
        for (number, seed) in seeds.iter().enumerate() {
            assert!(target.run(seed), "{name} refuses its seed {number}");
        }
        for path in target.regressions() {
            println!("{}", path.display());
            target.run(&std::fs::read(path).unwrap());
        }

        let mut dice = fastrand::Rng::with_seed(1);
        let is_accepted = |_: &usize| {
            let mut input = dice.choice(&seeds).unwrap().clone();
            let at = dice.usize(..input.len());
            input[at] = dice.u8(..);
            target.run(&input)
        };
        let accepted = (0..MUTATIONS).filter(is_accepted).count();
        assert!((1..MUTATIONS).contains(&accepted), "{name} accepts {accepted} of {MUTATIONS} altered inputs");
    }
}
