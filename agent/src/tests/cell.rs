//! A cell in memory, for the tests of what the agent writes.

use omega_client::{Author, CellState, Group, Key, Object, Revision, Role, Timestamp};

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
