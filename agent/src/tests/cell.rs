//! A cell in memory, for the tests of what the agent writes.

use std::sync::Arc;

use omega_core::{Author, CellState, Draft, Group, Key, Object, Revision, Role, Timestamp};
use serde_json::{Value, json};

use crate::workload::Objects;

pub fn config_map(name: &str, data: Value) -> Draft {
    Draft::new(Key::new("ConfigMap", "default", name), json!({"data": data}))
}

pub fn secret(name: &str, data: Value) -> Draft {
    Draft::new(Key::new("Secret", "default", name), json!({"data": data}))
}

pub fn objects(drafts: impl IntoIterator<Item = Draft>) -> Objects {
    let mut cell = TestCell::default();
    cell.commit(drafts.into_iter().fold(Group::new(), Group::create));
    Arc::new(cell.0.objects().into_iter().map(|object| (object.key().clone(), object.clone())).collect())
}

#[derive(Default)]
pub struct TestCell(CellState);

impl TestCell {
    pub fn commit(&mut self, group: Group) -> Revision {
        let record = self.0.apply(&group.into(), &Author::new(Role::Admin, "test"), Timestamp(0));
        assert!(record.effects().next().is_some(), "{record:?}");
        self.0.revision()
    }

    pub fn get(&self, key: &Key) -> Object {
        self.0.get(key).unwrap().clone()
    }
}
