//! The manifests in `examples/` do what their comments say.

use crate::harness::{Cell, Process, assert_says, in_repository};

#[test]
fn every_example_applies_without_a_warning_and_runs() {
    let cell = Cell::with_agent();
    let mut apply = cell.command("apply -f");
    apply.arg(in_repository("examples"));
    let outcome = Process::start(apply, "").finish();
    assert_eq!((outcome.code, outcome.stderr.as_str()), (Some(0), ""));

    cell.ok("wait deployment/web --for=condition=Available");
    cell.ok("wait job/render --for=condition=Complete");
    assert_says(&cell.ok("logs -f hello"), &["hello from"]);
    cell.ok("wait pod/hello --for=jsonpath={.status.phase}=Succeeded");
}
