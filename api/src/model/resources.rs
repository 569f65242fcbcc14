//! Quantities, and the requests and limits of a pod or a container.
//!
//! These keep their JSON, since a quantity's unit depends on its resource and it is shown as it was written.

use omega_cell::parse_quantity;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::plain;

/// An amount that is written as text or as a number. It may be absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Quantity(Value);

impl Quantity {
    /// Returns the amount in the smallest unit of `resource`, or says why it is not a quantity.
    pub fn amount(&self, resource: &str) -> Result<Option<u64>, String> {
        amount(&self.0, resource)
    }
}

/// The field `resources` of a pod or a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ResourceRequirements(Value);

impl ResourceRequirements {
    /// Returns the request for a resource. As in Kubernetes, a limit without a request sets the request.
    pub fn request(&self, resource: &str) -> Option<u64> {
        self.stated_request(resource).ok().flatten().or_else(|| self.limit(resource))
    }

    pub fn limit(&self, resource: &str) -> Option<u64> {
        self.stated_limit(resource).ok().flatten()
    }

    /// Returns the request that is written for a resource, or says why it is not a quantity.
    pub fn stated_request(&self, resource: &str) -> Result<Option<u64>, String> {
        self.stated("requests", resource)
    }

    /// Returns the limit that is written for a resource, or says why it is not a quantity.
    pub fn stated_limit(&self, resource: &str) -> Result<Option<u64>, String> {
        self.stated("limits", resource)
    }

    /// Returns each resource with its request as it is written.
    pub fn written_requests(&self) -> Vec<(&str, String)> {
        self.written("requests")
    }

    /// Returns each resource with its limit as it is written.
    pub fn written_limits(&self) -> Vec<(&str, String)> {
        self.written("limits")
    }

    pub(crate) fn from_json(resources: Value) -> ResourceRequirements {
        ResourceRequirements(resources)
    }

    pub(crate) fn json(&self) -> &Value {
        &self.0
    }

    fn stated(&self, section: &str, resource: &str) -> Result<Option<u64>, String> {
        amount(&self.0[section][resource], resource).map_err(|why| format!("resources.{section}.{resource}: {why}"))
    }

    fn written(&self, section: &str) -> Vec<(&str, String)> {
        let amounts = self.0[section].as_object().into_iter().flatten();
        amounts.map(|(resource, amount)| (resource.as_str(), plain(amount))).collect()
    }
}

fn amount(written: &Value, resource: &str) -> Result<Option<u64>, String> {
    if written.is_null() {
        return Ok(None);
    }
    parse_quantity(resource, &plain(written)).map(Some).map_err(|invalid| invalid.to_string())
}
