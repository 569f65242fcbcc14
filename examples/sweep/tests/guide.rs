//! The guide prints this crate, so what its readers copy is what is tested here.

#[test]
fn the_guide_prints_the_controller_its_test_and_its_object() {
    let guide = include_str!("../../../docs/writing-a-controller.md");
    let files = [include_str!("../src/main.rs"), include_str!("../src/tests.rs"), include_str!("../try.yaml")];
    assert_eq!(files.map(|text| guide.contains(text)), [true; 3], "copy them into docs/writing-a-controller.md");
}
