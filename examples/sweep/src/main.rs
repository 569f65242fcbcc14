use omega_client::{Controller, Draft, Key, Object, Pass, Phase, Result, run_controller};
use serde_json::{Value, json};

/// Runs a `Sweep`'s image once for each of its values, and lists the values that failed.
struct Sweeps;

impl Controller for Sweeps {
    fn name(&self) -> &str {
        "sweep-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == "Sweep"
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (sweep, cell) = (pass.object(), pass.cell());
        let spec = &sweep.body().to_value()["spec"];
        let (mut succeeded, mut failed) = (0, Vec::new());
        for (index, value) in spec["values"].as_array().into_iter().flatten().enumerate() {
            let key = Key::pod(&sweep.key().namespace, format!("{}-{index}", sweep.name()));
            match cell.get(&key).map(Object::phase) {
                None => _ = pass.create_child(Draft::new(key, pod(&spec["image"], value))),
                Some(Phase::Succeeded) => succeeded += 1,
                Some(Phase::Failed) => failed.push(value),
                Some(_) => {}
            }
        }
        pass.set_status(json!({"succeeded": succeeded, "failed": failed}));
    }
}

fn pod(image: &Value, value: &Value) -> Value {
    let argument = value.as_str().map_or_else(|| value.to_string(), String::from);
    let container = json!({"name": "main", "image": image, "args": [argument]});
    json!({"apiVersion": "v1", "spec": {"restartPolicy": "Never", "containers": [container]}})
}

fn main() -> Result<()> {
    run_controller(Sweeps)
}

#[cfg(test)]
mod tests;
