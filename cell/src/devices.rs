//! GPUs, which are counted one device at a time: what is left on two of them cannot be pooled.

use crate::fields::{Checked, Invalid};
use crate::{Name, Resources, format_quantity};

/// One device, in the unit of its resource.
pub const WHOLE_DEVICE: u64 = 1000;
/// Leaves room for nodes that offer each GPU as many time slices.
const MAX_DEVICES: u64 = 1024;

/// Whether a resource is counted per device, in thousandths: those named `*/gpu` are.
///
/// ```
/// use omega_client::is_gpu;
///
/// assert!(is_gpu("nvidia.com/gpu") && !is_gpu("cpu"));
/// ```
pub fn is_gpu(resource: &str) -> bool {
    resource.ends_with("/gpu")
}

/// A part of one device, or several whole ones.
///
/// ```
/// use omega_client::WHOLE_DEVICE;
/// use omega_client::testing::TestCell;
///
/// let two = TestCell::new().add_pod("two amd.com/gpu=2").pod("two");
/// let gpu = two.template().gpu().unwrap();
/// assert_eq!((gpu.resource.as_str(), gpu.devices, gpu.share), ("amd.com/gpu", 2, WHOLE_DEVICE));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct GpuRequest {
    /// Such as `nvidia.com/gpu`.
    pub resource: Name,
    /// The number of devices.
    pub devices: usize,
    /// The thousandths that are needed of each device.
    pub share: u64,
}

impl GpuRequest {
    /// Returns the GPU request among `requests`, if there is one.
    pub(crate) fn among(requests: &Resources) -> Checked<Option<GpuRequest>> {
        let mut gpus = requests.iter().filter(|(resource, _)| is_gpu(resource));
        let Some((resource, amount)) = gpus.next() else { return Ok(None) };
        if let Some((other, _)) = gpus.next() {
            return Err(Invalid::new(format!("ask for both {resource} and {other}"), "use one kind of GPU in a pod"));
        }
        if amount > WHOLE_DEVICE && !amount.is_multiple_of(WHOLE_DEVICE) {
            let problem = format!("ask for {} {resource} together", format_quantity(resource, amount));
            return Err(Invalid::new(problem, "ask for a part of one GPU, or for whole ones"));
        }
        let devices = usize::try_from(amount.div_ceil(WHOLE_DEVICE)).unwrap_or(usize::MAX);
        Ok(Some(GpuRequest { resource: resource.into(), devices, share: amount.min(WHOLE_DEVICE) }))
    }
}

pub(crate) fn check_offered(resource: &str, amount: u64) -> Checked<()> {
    if !is_gpu(resource) || (amount.is_multiple_of(WHOLE_DEVICE) && amount <= MAX_DEVICES * WHOLE_DEVICE) {
        return Ok(());
    }
    Err(Invalid::new("is not a count of devices", format!("write a whole number up to {MAX_DEVICES}")).under(resource))
}

/// What is taken of each device of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Devices(Vec<(Name, Vec<u64>)>);

impl Devices {
    pub(crate) fn unused(allocatable: &Resources) -> Devices {
        let gpus = allocatable.iter().filter(|(resource, _)| is_gpu(resource));
        Devices(gpus.map(|(resource, amount)| (resource.into(), vec![0; (amount / WHOLE_DEVICE) as usize])).collect())
    }

    pub(crate) fn free(&self, resource: &str) -> impl ExactSizeIterator<Item = u64> + Clone + use<'_> {
        let used = self.0.iter().find(|(name, _)| name == resource).map_or(&[][..], |(_, used)| used);
        used.iter().map(|used| WHOLE_DEVICE.saturating_sub(*used))
    }

    /// Applies `operation` to the used amount of each of these devices. A device that the node has lost since is
    /// skipped.
    pub(crate) fn adjust(&mut self, request: &GpuRequest, devices: &[u16], operation: fn(u64, u64) -> u64) {
        let Some((_, used)) = self.0.iter_mut().find(|(name, _)| *name == request.resource) else { return };
        for device in devices {
            if let Some(used) = used.get_mut(usize::from(*device)) {
                *used = operation(*used, request.share);
            }
        }
    }

    pub(crate) fn have_room(&self, request: &GpuRequest) -> bool {
        self.free(&request.resource).filter(|free| *free >= request.share).count() >= request.devices
    }

    /// Returns the fullest devices with room, the first among equals.
    pub(crate) fn pick(&self, request: &GpuRequest) -> Box<[u16]> {
        let mut usable: Vec<(u64, u16)> =
            self.free(&request.resource).zip(0..).filter(|it| it.0 >= request.share).collect();
        usable.sort_unstable();
        usable.into_iter().take(request.devices).map(|(_, device)| device).collect()
    }

    /// Whether these are as many distinct devices as the request needs, each with room.
    pub(crate) fn can_give(&self, request: &GpuRequest, devices: &[u16]) -> bool {
        let usable = self
            .free(&request.resource)
            .zip(0..)
            .filter(|(free, device)| *free >= request.share && devices.contains(device));
        devices.len() == request.devices && usable.count() == request.devices
    }
}
