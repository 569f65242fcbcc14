//! The fields of a pod's volumes, and of a PersistentVolumeClaim.

use super::Type::{self, *};
use super::common::*;
use super::container::{FIELD_REF, RESOURCE_FIELD_REF};
use super::{Field, Gap, field, refused, required, stored, with_gap};

pub const VOLUME: Type = Object(&[
    required("name", Text),
    field("emptyDir", Object(&[field("medium", Text), field("sizeLimit", Quantity)])),
    field("hostPath", Object(&[required("path", Text), field("type", HOST_PATH_TYPE)])),
    field("persistentVolumeClaim", Object(&[required("claimName", Text), field("readOnly", Bool)])),
    field("configMap", Object(&[field("name", Text), KEYS, DEFAULT_MODE, OPTIONAL])),
    field("secret", Object(&[field("secretName", Text), KEYS, DEFAULT_MODE, OPTIONAL])),
    field("downwardAPI", Object(&[POD_FIELDS, DEFAULT_MODE])),
    field("projected", Object(&[field("sources", List(&PROJECTION)), DEFAULT_MODE])),
    stored("awsElasticBlockStore", Any),
    stored("azureDisk", Any),
    stored("azureFile", Any),
    stored("cephfs", Any),
    stored("cinder", Any),
    stored("csi", Any),
    stored("ephemeral", Any),
    stored("fc", Any),
    stored("flexVolume", Any),
    stored("flocker", Any),
    stored("gcePersistentDisk", Any),
    stored("gitRepo", Any),
    stored("glusterfs", Any),
    stored("image", Any),
    stored("iscsi", Any),
    stored("nfs", Any),
    stored("photonPersistentDisk", Any),
    stored("portworxVolume", Any),
    stored("quobyte", Any),
    stored("rbd", Any),
    stored("scaleIO", Any),
    stored("storageos", Any),
    stored("vsphereVolume", Any),
]);

const HOST_PATH_TYPE: Type =
    OneOf(&["DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"]);

const FILE_MODE: Type = Int(0, 0o777);
const MODE: Field = field("mode", FILE_MODE);
const DEFAULT_MODE: Field = field("defaultMode", FILE_MODE);
const OPTIONAL: Field = field("optional", Bool);
const KEYS: Field = field("items", List(&Object(&[required("key", Text), required("path", Text), MODE])));
const POD_FIELDS: Field = field("items", List(&Object(&[required("path", Text), FIELD_REF, RESOURCE_FIELD_REF, MODE])));

const PROJECTION: Type = Object(&[
    field("configMap", Object(&[field("name", Text), KEYS, OPTIONAL])),
    field("secret", Object(&[field("name", Text), KEYS, OPTIONAL])),
    field("downwardAPI", Object(&[POD_FIELDS])),
    stored("clusterTrustBundle", Any),
    stored("podCertificate", Any),
    stored("serviceAccountToken", Any),
]);

const NEW_FOLDER: &str = "a claim is a new, empty folder on one node";

pub const CLAIM_SPEC: Type = Object(&[
    refused("accessModes", List(&ACCESS_MODE), "any pod on the node of a claim can use it, and write to it")
        .unless(&["ReadWriteOnce", "ReadWriteMany"]),
    with_gap(Gap::Folder, "resources", Object(&[field("requests", QUANTITIES), field("limits", QUANTITIES)])),
    with_gap(Gap::Folder, "storageClassName", Text),
    refused("volumeMode", OneOf(&["Filesystem", "Block"]), NEW_FOLDER).unless(&["Filesystem"]),
    refused("volumeName", Text, NEW_FOLDER),
    with_gap(Gap::Folder, "volumeAttributesClassName", Text),
    refused("selector", LABEL_SELECTOR, NEW_FOLDER),
    refused("dataSource", Any, NEW_FOLDER),
    refused("dataSourceRef", Any, NEW_FOLDER),
]);

const ACCESS_MODE: Type = OneOf(&["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"]);
