//! Controllers whose passes are refused, too large, throttled, or panic.

use std::time::Duration;

use omega_client::testing::{TestCell, pod};
use omega_client::{Body, Controller, Draft, Group, Key, Object, Owner, Pass, Uid};
use omega_core::runtime::records_of;
use serde_json::{Value, json};

const HOUR: Duration = Duration::from_secs(3600);

/// A controller of one kind, made of a function.
struct Of(&'static str, &'static str, fn(&mut Pass));

impl Controller for Of {
    fn name(&self) -> &str {
        self.0
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == self.1
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        (self.2)(pass);
    }
}

fn widgets(reconcile: fn(&mut Pass)) -> Vec<Box<dyn Controller>> {
    vec![Box::new(Of("widgets", "Widget", reconcile))]
}

fn cell_with(reconcile: fn(&mut Pass)) -> TestCell {
    let mut cell = TestCell::new();
    cell.add_controllers(widgets(reconcile));
    cell
}

/// Creates or edits the widget `name` or `namespace/name`.
fn set_widget(cell: &mut TestCell, name: &str, spec: Value) {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let draft = Draft::new(Key::new("Widget", namespace, name), json!({"spec": spec}));
    let group = match cell.state().get(&draft.key) {
        Some(old) => Group::new().update(old.uid(), draft),
        None => Group::new().create(draft),
    };
    cell.commit(group).unwrap();
}

fn spec(pass: &Pass) -> Value {
    pass.object().body().to_value()["spec"].take()
}

/// Gives a widget `spec.pods` pods, and counts them in its status.
fn make_pods(pass: &mut Pass) {
    let (widget, mut pods) = (pass.object(), pass.children().all().count() as u64);
    let mut child = pod(&format!("{}/{}-", widget.key().namespace, widget.name()));
    child.generate_name = true;
    let wanted = spec(pass)["pods"].as_u64().unwrap_or(0);
    while pods < wanted && pass.create_child(child.clone()) {
        pods += 1;
    }
    pass.set_status(json!({"pods": pods}));
}

fn children_of(cell: &TestCell, widget: &str) -> usize {
    cell.state().children(cell.object("Widget", widget).uid()).all().count()
}

/// `Type/Reason` for each of the widget's conditions.
fn conditions(cell: &TestCell, widget: &str) -> Vec<String> {
    let status = cell.object("Widget", widget).status().to_value();
    let word = |condition: &Value, field: &str| condition[field].as_str().unwrap().to_owned();
    let all = status["conditions"].as_array().into_iter().flatten();
    all.map(|it| format!("{}/{}", word(it, "type"), word(it, "reason"))).collect()
}

#[track_caller]
fn assert_quiet(cell: &mut TestCell) {
    let before = cell.state().revision();
    assert_eq!(cell.advance(HOUR).state().revision(), before, "transactions at rest");
}

/// Creates the pod `taken` without looking whether somebody else has one of that name.
fn claim_a_name(pass: &mut Pass) {
    if pass.children().is_empty() {
        pass.create_child(pod("taken"));
    }
}

#[test]
fn a_refusal_that_looks_like_a_race_shows_on_the_object_and_is_sent_once() {
    let mut cell = cell_with(claim_a_name);
    set_widget(cell.add_pod("taken"), "w", json!({}));
    assert_eq!(conditions(cell.settle(), "w"), ["Stalled/Refused"]);
    assert!(cell.object("Widget", "w").status().json().contains("pod/taken already exists"));
    assert_quiet(&mut cell);
    assert_eq!(cell.refusals().len(), 1);

    cell.delete("Pod", "taken").advance(Duration::from_secs(1));
    assert_eq!((children_of(&cell, "w"), cell.object("Widget", "w").status().json()), (1, "{}"));
}

#[test]
fn a_race_that_is_really_lost_shows_nothing() {
    let mut cell = cell_with(make_pods);
    cell.add_controllers(widgets(make_pods));
    set_widget(&mut cell, "w", json!({"pods": 1001}));
    assert_eq!(children_of(cell.settle(), "w"), 1001);
    assert!(!cell.refusals().is_empty());
    assert!(!format!("{:?}", records_of(&cell)).contains("Stalled"));
    assert_quiet(&mut cell);
}

#[test]
fn other_controllers_and_copies_leave_a_report_alone_and_a_successor_takes_it_back() {
    let mut cell = TestCell::new();
    let copies = [(); 2].map(|()| cell.add_controllers(widgets(claim_a_name)));
    cell.add_controllers(vec![Box::new(Of("painter", "Widget", |pass| pass.set_status(json!({"colour": "red"}))))]);
    set_widget(cell.add_pod("taken"), "w", json!({}));
    assert_eq!(conditions(cell.advance(Duration::from_secs(5)), "w"), ["Stalled/Refused"]);
    assert_quiet(&mut cell);

    cell.stop(copies[0]).stop(copies[1]).add_controllers(vec![Box::new(Of("widgets", "Gadget", claim_a_name))]);
    assert_eq!(cell.settle().object("Widget", "w").status().json(), r#"{"colour":"red"}"#);
}

#[test]
fn a_refusal_that_only_the_store_can_know_shows_and_backs_off() {
    let mut cell = cell_with(make_pods);
    set_widget(&mut cell, "w", json!({"pods": 1}));
    cell.set_disk_full(true).advance(Duration::from_secs(60));
    assert_eq!(conditions(&cell, "w"), ["Stalled/Refused"]);
    assert!(cell.refusals().len() < 15, "{}", cell.refusals().len());

    cell.set_disk_full(false).advance(Duration::from_secs(30));
    assert_eq!((children_of(&cell, "w"), conditions(&cell, "w")), (1, vec![]));
}

#[test]
fn a_pass_may_delete_a_pod_that_a_write_of_its_status_would_remove() {
    let mut cell = TestCell::new();
    set_widget(&mut cell, "owner", json!({}));
    let mut child = pod("a");
    child.owner = Some(Owner::from(cell.object("Widget", "owner")));
    child.must_be_counted = true;
    cell.commit(Group::new().create(child)).unwrap();
    cell.delete("Pod", "a").delete("Widget", "owner");
    assert!(cell.pod("a").stop().is_some());

    cell.add_controllers(vec![Box::new(Of("collector", "Pod", |pass| _ = pass.delete(pass.object().uid())))]);
    assert!(cell.settle().state().objects().is_empty() && cell.refusals().is_empty());
}

#[test]
fn passes_and_transactions_shrink_until_the_steps_are_enough() {
    for (widgets, pods) in [(1, 900), (300, 3), (20, 100)] {
        let mut cell = cell_with(make_pods);
        // Each creation takes a step for each priority class.
        for value in 0..10 {
            let class = json!({"apiVersion": "scheduling.k8s.io/v1", "value": value});
            cell.commit(Group::new().create(Draft::new(Key::new("PriorityClass", "", format!("c{value}")), class)))
                .unwrap();
        }
        (0..widgets).for_each(|index| set_widget(&mut cell, &format!("w{index}"), json!({"pods": pods})));
        // The clock stands still, so no back-off can have had a part in it.
        assert_eq!(cell.limit_steps(500).settle().state().list("Pod").len(), widgets * pods);
        let refusals = cell.refusals();
        assert!(!refusals.is_empty() && refusals.iter().all(|refusal| refusal.is_out_of_steps()));
        assert!(refusals.len() < 2 * widgets + 100, "{} refusals for {widgets} widgets", refusals.len());
    }
}

#[test]
fn a_pass_past_the_limit_of_operations_is_split_and_holds_up_no_other() {
    /// Each creation comes with `spec.guards` guards, which do not fill a pass.
    fn wary(pass: &mut Pass) {
        let (spec, mut child) = (spec(pass), pod("child-"));
        child.generate_name = true;
        for _ in pass.children().all().count() as u64..spec["pods"].as_u64().unwrap() {
            if pass.create_child(child.clone()) {
                (0..spec["guards"].as_u64().unwrap()).for_each(|_| pass.rely_on_status(pass.object()));
            }
        }
    }
    let mut cell = cell_with(wary);
    set_widget(&mut cell, "large", json!({"pods": 1000, "guards": 60}));
    set_widget(&mut cell, "hopeless", json!({"pods": 1, "guards": 60_000}));
    set_widget(&mut cell, "small", json!({"pods": 1, "guards": 0}));
    cell.settle();
    assert_eq!(["large", "hopeless", "small"].map(|widget| children_of(&cell, widget)), [1000, 0, 1]);
    assert_eq!(conditions(&cell, "hopeless"), ["Stalled/Refused"]);
}

#[test]
fn a_throttled_namespace_waits_and_says_so_while_others_go_on() {
    let mut cell = cell_with(make_pods);
    set_widget(&mut cell, "greedy/idle", json!({}));
    set_widget(cell.settle().throttle("greedy", Duration::from_secs(10)), "greedy/w", json!({"pods": 2500}));
    assert_eq!((children_of(cell.settle(), "greedy/w"), conditions(&cell, "greedy/w").len()), (1000, 1));
    assert_eq!(conditions(&cell, "greedy/w"), ["Throttled/WriteAllowanceUsed"]);

    set_widget(&mut cell, "greedy/idle", json!({"edited": true}));
    set_widget(&mut cell, "modest/w", json!({"pods": 1500}));
    assert_eq!((children_of(cell.settle(), "modest/w"), children_of(&cell, "greedy/w")), (1500, 1000));
    assert!(conditions(&cell, "modest/w").is_empty() && conditions(&cell, "greedy/idle").is_empty());

    cell.advance(Duration::from_secs(10));
    assert_eq!((children_of(&cell, "greedy/w"), conditions(&cell, "greedy/w")), (2500, vec![]));
    assert_quiet(&mut cell);
}

#[test]
fn a_panic_costs_only_its_object_and_shows_there() {
    struct Fragile;

    impl Controller for Fragile {
        fn name(&self) -> &str {
            "fragile"
        }

        fn handles(&self, object: &Object) -> bool {
            assert!(object.name() != "cursed", "in handles");
            object.key().kind == "Widget"
        }

        fn affected_by(&mut self, delta: &omega_client::Delta, _: &omega_client::CellState) -> Vec<Uid> {
            assert!(delta.object().name() != "cursed", "in affected_by");
            Vec::new()
        }

        fn reconcile(&mut self, pass: &mut Pass) {
            make_pods(pass);
            assert!(spec(pass)["bad"] != true, "a bad widget");
        }
    }
    let mut cell = TestCell::new();
    cell.add_controllers_surviving_panics(vec![Box::new(Fragile)]);
    set_widget(&mut cell, "cursed", json!({}));
    set_widget(&mut cell, "bad", json!({"pods": 1, "bad": true}));
    set_widget(&mut cell, "good", json!({"pods": 1}));
    assert_eq!((children_of(cell.settle(), "good"), children_of(&cell, "bad")), (1, 0));
    assert_eq!(conditions(&cell, "bad"), ["Stalled/Panicked"]);
    assert!(cell.object("Widget", "bad").status().json().contains("a bad widget"));
    let before = cell.state().revision();
    assert_eq!(cell.advance(Duration::from_secs(60)).state().revision(), before);

    set_widget(&mut cell, "bad", json!({"pods": 1}));
    assert_eq!((children_of(cell.settle(), "bad"), conditions(&cell, "bad")), (1, vec![]));
}

#[test]
#[should_panic(expected = "for the test to see")]
fn a_panic_fails_a_test() {
    let mut cell = cell_with(|_| panic!("for the test to see"));
    set_widget(&mut cell, "w", json!({}));
    cell.settle();
}

#[test]
fn a_wait_that_began_while_the_clock_was_ahead_has_its_usual_length() {
    let mut cell = cell_with(|pass| {
        let due = pass.happened_at(pass.object().created().time()) + Duration::from_secs(60);
        if pass.now() < due { pass.wake_at(due) } else { pass.set_status(json!({"ripe": true})) }
    });
    let right = cell.now();
    set_widget(cell.set_time(right + HOUR), "w", json!({}));
    cell.settle().set_time(right).advance(Duration::from_secs(59));
    assert_eq!(cell.object("Widget", "w").status(), &Body::default());
    assert_eq!(cell.advance(Duration::from_secs(1)).object("Widget", "w").status().json(), r#"{"ripe":true}"#);
}

fn set_widget_quota(cell: &mut TestCell, count: u32) {
    let spec = json!({"hard": {"count/configmaps": count}});
    cell.apply(
        &json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec}).to_string(),
    );
}

/// Gives a widget five ConfigMaps. With `spec.asks`, it makes none that would be refused.
fn make_config_maps(pass: &mut Pass) {
    let mut child = Draft::new(Key::new("ConfigMap", "default", "map-"), json!({"apiVersion": "v1"}));
    child.generate_name = true;
    for _ in pass.children().all().count()..5 {
        if spec(pass)["asks"] != true || pass.next_creation_refusal().is_none() {
            pass.create_child(child.clone());
        }
    }
}

#[test]
fn creations_that_a_quota_refuses_are_made_as_soon_as_it_allows_them() {
    for (asks, made, shown) in [(true, 3, vec![]), (false, 0, vec!["ReplicaFailure/FailedCreate".to_owned()])] {
        let mut cell = cell_with(make_config_maps);
        set_widget_quota(&mut cell, 3);
        set_widget(&mut cell, "w", json!({"asks": asks}));
        assert_eq!((children_of(cell.settle(), "w"), conditions(&cell, "w")), (made, shown));
        // Other objects take uids, from which the generated names follow.
        let revision = cell.add_node("n1").add_node("n2").state().revision();
        assert_eq!((cell.advance(HOUR).state().revision(), cell.refusals().len()), (revision, 1));

        set_widget_quota(&mut cell, 5);
        assert_eq!((children_of(cell.settle(), "w"), conditions(&cell, "w")), (5, vec![]));
    }
}

#[test]
fn an_owner_that_is_releasing_its_children_says_so_and_can_only_be_deleted() {
    let set_mark = |cell: &mut TestCell, is_marked: bool| {
        let (widget, mark) = (cell.object("Widget", "w"), omega_api::workload::ORPHANING_ANNOTATION);
        let mut draft = Draft::from(widget);
        draft.annotations = if is_marked { draft.annotations.with(mark, "true") } else { Default::default() };
        cell.commit(Group::new().update(widget.uid(), draft)).unwrap();
    };
    let mut cell = cell_with(make_pods);
    set_widget(&mut cell, "w", json!({"pods": 1}));
    set_mark(&mut cell, true);
    assert_eq!((children_of(cell.settle(), "w"), conditions(&cell, "w")), (0, vec!["Stalled/Orphaning".to_owned()]));
    assert_quiet(&mut cell);

    set_mark(&mut cell, false);
    assert_eq!((children_of(cell.settle(), "w"), conditions(&cell, "w")), (1, vec![]));

    set_mark(&mut cell, true);
    cell.add_controllers(vec![Box::new(Of("collector", "Widget", |pass| _ = pass.delete(pass.object().uid())))]);
    assert!(cell.settle().state().list("Widget").is_empty());
}
