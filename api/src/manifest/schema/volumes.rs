//! The fields of a pod's volumes, and of claims, persistent volumes and storage classes.

use super::Type::{self, *};
use super::common::*;
use super::container::{FIELD_REF, RESOURCE_FIELD_REF};
use super::pod::NODE_SELECTOR;
use super::{Field, Gap, field, refused, required, stored, with_gap};

pub const VOLUME: Type = Object(&[
    required("name", Text),
    field(
        "emptyDir",
        Object(&[
            refused("medium", Text, "an emptyDir is on disk or in memory").unless(&["Memory"]),
            refused("mode", Int(0, 0o1777), "every user of a pod may write its emptyDir"),
            field("sizeLimit", Quantity),
        ]),
    ),
    HOST_PATH,
    field("persistentVolumeClaim", Object(&[required("claimName", Text), field("readOnly", Bool)])),
    field("configMap", Object(&[field("name", Text), KEYS, DEFAULT_MODE, DEFAULT_USER, OPTIONAL])),
    field("secret", Object(&[field("secretName", Text), KEYS, DEFAULT_MODE, DEFAULT_USER, OPTIONAL])),
    field("downwardAPI", Object(&[POD_FIELDS, DEFAULT_MODE, DEFAULT_USER])),
    field("projected", Object(&[field("sources", List(&PROJECTION)), DEFAULT_MODE, DEFAULT_USER])),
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

const HOST_PATH: Field = field("hostPath", Object(&[required("path", Text), field("type", HOST_PATH_TYPE)]));
const HOST_PATH_TYPE: Type =
    OneOf(&["DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"]);

const FILE_MODE: Type = Int(0, 0o777);
const MODE: Field = field("mode", FILE_MODE);
const DEFAULT_MODE: Field = field("defaultMode", FILE_MODE);
const NO_FILE_OWNERS: &str = "it sets no owner for the files of a volume";
const USER: Field = refused("user", COUNT, NO_FILE_OWNERS);
const DEFAULT_USER: Field = refused("defaultUser", COUNT, NO_FILE_OWNERS);
const OPTIONAL: Field = field("optional", Bool);
const KEYS: Field = field("items", List(&Object(&[required("key", Text), required("path", Text), MODE, USER])));
const POD_FIELDS: Field =
    field("items", List(&Object(&[required("path", Text), FIELD_REF, RESOURCE_FIELD_REF, MODE, USER])));

const PROJECTION: Type = Object(&[
    field("configMap", Object(&[field("name", Text), KEYS, OPTIONAL])),
    field("secret", Object(&[field("name", Text), KEYS, OPTIONAL])),
    field("downwardAPI", Object(&[POD_FIELDS])),
    stored("clusterTrustBundle", Any),
    stored("podCertificate", Any),
    stored("serviceAccountToken", Any),
]);

const NO_COPIES: &str = "it copies no data into a claim";
const VOLUME_MODE: Field =
    refused("volumeMode", OneOf(&["Filesystem", "Block"]), "a volume is always a folder").unless(&["Filesystem"]);
const RECLAIM_POLICY: Type = OneOf(&["Retain", "Delete", "Recycle"]);

pub const CLAIM_SPEC: Type = Object(&[
    field("accessModes", List(&ACCESS_MODE)),
    field(
        "resources",
        Object(&[field("requests", QUANTITIES), refused("limits", QUANTITIES, "a claim can outgrow its size")]),
    ),
    field("storageClassName", Text),
    VOLUME_MODE,
    field("volumeName", Text),
    stored("volumeAttributesClassName", Text),
    field("selector", LABEL_SELECTOR),
    refused("dataSource", Any, NO_COPIES),
    refused("dataSourceRef", Any, NO_COPIES),
]);

pub const PERSISTENT_VOLUME_SPEC: Type = Object(&[
    required("capacity", QUANTITIES),
    required("accessModes", List(&ACCESS_MODE)),
    HOST_PATH,
    field("local", Object(&[required("path", Text), stored("fsType", Text)])),
    field("nodeAffinity", Object(&[field("required", NODE_SELECTOR)])),
    field("claimRef", Open(&[required("namespace", Text), required("name", Text)])),
    field("storageClassName", Text),
    with_gap(Gap::Retained, "persistentVolumeReclaimPolicy", RECLAIM_POLICY).unless(&["Retain"]),
    refused("mountOptions", TEXTS, "a volume is mounted as its node has it").unless(&["ro", "rw"]),
    stored("volumeAttributesClassName", Text),
    VOLUME_MODE,
    with_gap(Gap::Unmounted, "awsElasticBlockStore", Any),
    with_gap(Gap::Unmounted, "azureDisk", Any),
    with_gap(Gap::Unmounted, "azureFile", Any),
    with_gap(Gap::Unmounted, "cephfs", Any),
    with_gap(Gap::Unmounted, "cinder", Any),
    with_gap(Gap::Unmounted, "csi", Any),
    with_gap(Gap::Unmounted, "fc", Any),
    with_gap(Gap::Unmounted, "flexVolume", Any),
    with_gap(Gap::Unmounted, "flocker", Any),
    with_gap(Gap::Unmounted, "gcePersistentDisk", Any),
    with_gap(Gap::Unmounted, "glusterfs", Any),
    with_gap(Gap::Unmounted, "iscsi", Any),
    with_gap(Gap::Unmounted, "nfs", Any),
    with_gap(Gap::Unmounted, "photonPersistentDisk", Any),
    with_gap(Gap::Unmounted, "portworxVolume", Any),
    with_gap(Gap::Unmounted, "quobyte", Any),
    with_gap(Gap::Unmounted, "rbd", Any),
    with_gap(Gap::Unmounted, "scaleIO", Any),
    with_gap(Gap::Unmounted, "storageos", Any),
    with_gap(Gap::Unmounted, "vsphereVolume", Any),
]);

pub const STORAGE_CLASS: Type = Object(&[
    API_VERSION,
    KIND,
    METADATA,
    required("provisioner", Text),
    field("volumeBindingMode", OneOf(&["Immediate", "WaitForFirstConsumer"])),
    field("reclaimPolicy", OneOf(&["Retain", "Delete"])),
    field("allowVolumeExpansion", Bool),
    refused("allowedTopologies", Any, "the folder of a claim goes on the node of its first pod"),
    stored("mountOptions", TEXTS),
    stored("parameters", TEXT_MAP),
]);

const ACCESS_MODE: Type = OneOf(&["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"]);
