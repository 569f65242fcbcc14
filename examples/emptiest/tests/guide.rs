//! The guide prints this crate, so what its readers copy is what is tested here.

const GUIDE: &str = include_str!("../../../docs/writing-a-scheduler.md");
const MAIN: &str = include_str!("../src/main.rs");

#[test]
fn the_guide_prints_each_file_as_it_is() {
    for (name, text) in [
        ("src/main.rs", MAIN),
        ("src/tests.rs", include_str!("../src/tests.rs")),
        ("try.yaml", include_str!("../try.yaml")),
    ] {
        assert!(GUIDE.contains(&format!("\n{text}```\n")), "copy {name} into docs/writing-a-scheduler.md");
    }
}

#[test]
fn the_scheduler_takes_at_most_twenty_lines() {
    assert!(MAIN.lines().count() <= 20);
}
