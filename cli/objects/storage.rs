//! What `get` and `describe` show of claims, persistent volumes and storage classes.

use omega_api::json::items;
use omega_core::{Object, kind};
use serde_json::Value;

use super::columns::Column;
use super::status;
use crate::output::Sheet;
use crate::output::text::{plain, written};

pub const KINDS: [&str; 3] = [kind::VOLUME_CLAIM, kind::VOLUME, kind::STORAGE_CLASS];

/// Returns the usual columns, and those of `-o wide`.
pub fn columns(object: &Object, body: &Value, status: &Value) -> (Vec<Column>, Vec<Column>) {
    let spec = &body["spec"];
    let or = |value: &Value, default: &str| value.as_str().unwrap_or(default).to_owned();
    match object.key().kind.as_str() {
        kind::VOLUME_CLAIM => {
            let usual = vec![
                ("STATUS", status::claim_word(object, status).into()),
                ("NODE", plain(&status["node"])),
                ("VOLUME", plain(&status["volumeName"])),
                ("CAPACITY", plain(&status["capacity"]["storage"])),
                ("ACCESS-MODES", access_modes(spec)),
                ("STORAGECLASS", plain(&spec["storageClassName"])),
            ];
            (usual, Vec::new())
        }
        kind::VOLUME => {
            let usual = vec![
                ("CAPACITY", plain(&spec["capacity"]["storage"])),
                ("ACCESS-MODES", access_modes(spec)),
                ("STATUS", volume_word(object, status)),
                ("CLAIM", claim_of(spec, status)),
                ("STORAGECLASS", plain(&spec["storageClassName"])),
            ];
            (usual, vec![("PATH", plain(&spec["hostPath"]["path"]) + &plain(&spec["local"]["path"]))])
        }
        _ => {
            let is_default = object.annotations().get("storageclass.kubernetes.io/is-default-class") == Some("true");
            let usual = vec![
                ("PROVISIONER", plain(&body["provisioner"])),
                ("RECLAIMPOLICY", or(&body["reclaimPolicy"], "Delete")),
                ("VOLUMEBINDINGMODE", or(&body["volumeBindingMode"], "Immediate")),
                ("DEFAULT", is_default.to_string()),
            ];
            (usual, Vec::new())
        }
    }
}

pub fn volume_facts(sheet: &mut Sheet, volume: &Object, spec: &Value, status: &Value) {
    let remark = match status["phase"].as_str() {
        Some("Released") => "; its claim is gone, and it goes to no other until it is deleted and created again",
        _ => "",
    };
    sheet.fact("Status", volume_word(volume, status) + remark);
    sheet.facts("Deleted", volume.stop().map(|stop| format!("{}; it goes with its claim", written(&stop.stamp))));
    sheet.fact("Claim", claim_of(spec, status));
}

fn volume_word(volume: &Object, status: &Value) -> String {
    if volume.stop().is_some() { "Terminating" } else { status["phase"].as_str().unwrap_or("Available") }.into()
}

/// Returns the claim that has the volume, or else the one that it is reserved for.
fn claim_of(spec: &Value, status: &Value) -> String {
    let reserved = &spec["claimRef"];
    match status["claim"].as_str() {
        Some(claim) => claim.into(),
        None if reserved.is_null() => String::new(),
        None => format!("{}/{}", plain(&reserved["namespace"]), plain(&reserved["name"])),
    }
}

/// Formats the access modes in kubectl's abbreviations.
fn access_modes(spec: &Value) -> String {
    let short = |mode: &Value| match mode.as_str() {
        Some("ReadOnlyMany") => "ROX",
        Some("ReadWriteMany") => "RWX",
        Some("ReadWriteOncePod") => "RWOP",
        _ => "RWO",
    };
    let modes = Vec::from_iter(items(&spec["accessModes"]).map(short));
    if modes.is_empty() { "RWO".into() } else { modes.join(",") }
}
