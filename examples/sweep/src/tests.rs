use omega_client::testing::{FirstFit, TestCell};

use super::Sweeps;

#[test]
fn two_copies_run_each_value_once() {
    let mut cell = TestCell::new();
    cell.add_scheduler("service", FirstFit);
    cell.add_controllers(vec![Box::new(Sweeps)]);
    cell.add_controllers(vec![Box::new(Sweeps)]);
    cell.add_node("n1").apply(include_str!("../try.yaml")).settle();
    assert_eq!(cell.state().list("Pod").len(), 3);

    cell.finish("rates-0").finish("rates-2").settle();
    assert_eq!(cell.object("Sweep", "rates").status().json(), r#"{"failed":[],"succeeded":2}"#);
}
