//! The room of one node over time, as its pods end.
//!
//! Invariant: the room never shrinks from one step to the next, so what fits at some time fits ever after.

use omega_core::{GpuRequest, Object, Resources, Timestamp, WHOLE_DEVICE};

/// What a pod takes of a node.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub requests: &'a Resources,
    pub gpu: Option<&'a GpuRequest>,
}

impl<'a> Need<'a> {
    pub fn of(pod: &'a Object) -> Need<'a> {
        Need { requests: pod.requests(), gpu: pod.template().gpu() }
    }
}

/// A pod that is on the node.
pub struct Occupant<'a> {
    pub need: Need<'a>,
    /// The indexes of its GPUs.
    pub devices: &'a [u16],
    /// When it leaves, or `None` if it stays.
    pub end: Option<Timestamp>,
}

#[derive(Clone)]
struct Room {
    resources: Resources,
    /// The thousandths that are free of each GPU of the profile's kind.
    devices: Vec<u64>,
}

impl Room {
    fn fits(&self, need: Need) -> bool {
        let has_devices = |gpu: &GpuRequest| self.devices.iter().filter(|it| **it >= gpu.share).count() >= gpu.devices;
        need.requests.fits_in(&self.resources) && need.gpu.is_none_or(|gpu| self.devices.is_empty() || has_devices(gpu))
    }

    fn take(&mut self, need: Need) {
        self.resources.subtract(need.requests);
        if let Some(gpu) = need.gpu {
            // The fullest devices that have room are taken.
            self.devices.sort_unstable();
            self.devices.iter_mut().filter(|it| **it >= gpu.share).take(gpu.devices).for_each(|it| *it -= gpu.share);
        }
    }
}

pub struct Profile<'a> {
    /// The kind of GPU that is counted device by device.
    gpu: Option<&'a str>,
    /// The room from each time on, in the order of time.
    steps: Vec<(Timestamp, Room)>,
}

impl<'a> Profile<'a> {
    /// Returns the profile from `now` on of a node that has `capacity`.
    pub fn new(now: Timestamp, capacity: Resources, gpu: Option<&'a str>, mut occupants: Vec<Occupant>) -> Profile<'a> {
        let devices = vec![WHOLE_DEVICE; gpu.map_or(0, |gpu| capacity.get(gpu) / WHOLE_DEVICE) as usize];
        let (mut room, mut steps) = (Room { resources: capacity, devices }, Vec::<(Timestamp, Room)>::new());
        occupants.retain(|occupant| occupant.end.is_none_or(|end| end > now));
        occupants.sort_unstable_by_key(|occupant| (occupant.end.is_none(), occupant.end));
        // This goes back in time from the empty node, since a node that has shrunk has less than no room at first.
        for Occupant { need, devices, end } in occupants.into_iter().rev() {
            if let Some(end) = end.filter(|end| steps.last().is_none_or(|(later, _)| end < later)) {
                steps.push((end, room.clone()));
            }
            room.resources.subtract(need.requests);
            let share = need.gpu.filter(|its| gpu == Some(its.resource.as_str())).map_or(0, |its| its.share);
            for device in devices {
                if let Some(free) = room.devices.get_mut(usize::from(*device)) {
                    *free = free.saturating_sub(share);
                }
            }
        }
        steps.push((now, room));
        steps.reverse();
        Profile { gpu, steps }
    }

    /// Returns when a pod first fits, if it ever does.
    pub fn first_fit(&self, need: Need) -> Option<Timestamp> {
        self.steps.iter().find(|(_, room)| room.fits(need)).map(|(time, _)| *time)
    }

    /// Sets room aside for a pod from when it first fits, and returns that time. The profile then begins there.
    pub fn take(&mut self, need: Need) -> Option<Timestamp> {
        let time = self.first_fit(need)?;
        self.steps.retain(|(from, _)| *from >= time);
        self.steps.iter_mut().for_each(|(_, room)| room.take(need));
        Some(time)
    }

    /// Returns the room at `time` that nothing has taken. Of GPUs only whole ones count, since the remainder of one is
    /// no use to a pod that is given another.
    pub fn spare_at(&self, time: Timestamp) -> Resources {
        let Some((_, room)) = self.steps.iter().rfind(|(from, _)| *from <= time) else { return Resources::default() };
        let mut spare = room.resources.clone();
        if let Some(gpu) = self.gpu {
            spare.set(gpu, room.devices.iter().filter(|free| **free == WHOLE_DEVICE).sum());
        }
        spare
    }
}

#[cfg(test)]
mod tests {
    use omega_core::testing::TestCell;

    use super::*;

    const GPU: &str = "nvidia.com/gpu";

    fn requests(cpu: u64) -> Resources {
        Resources::from_iter([("cpu", cpu)])
    }

    fn plain(requests: &Resources) -> Need<'_> {
        Need { requests, gpu: None }
    }

    #[test]
    fn room_is_taken_as_soon_as_enough_pods_have_left() {
        let [two, three] = [2, 3].map(requests);
        let occupant = |end: Option<u64>| Occupant { need: plain(&two), devices: &[], end: end.map(Timestamp) };
        let occupants = [Some(30), None, Some(20), Some(30), Some(5)].map(occupant);
        let mut profile = Profile::new(Timestamp(10), requests(10), None, occupants.into());
        assert_eq!(profile.first_fit(plain(&two)), Some(Timestamp(10)));
        assert_eq!(profile.take(plain(&three)), Some(Timestamp(20)));
        assert_eq!([20, 29, 30].map(|time| profile.spare_at(Timestamp(time)).cpu), [1, 1, 5]);
        assert_eq!([profile.take(plain(&three)), profile.take(plain(&three))], [Some(Timestamp(30)), None]);
    }

    #[test]
    fn halves_of_two_gpus_are_not_a_whole_one() {
        let mut cell = TestCell::new();
        cell.add_pod("half nvidia.com/gpu=500m").add_pod("whole nvidia.com/gpu=1");
        let (half, whole) = (cell.pod("half"), cell.pod("whole"));
        let occupant = |devices, end| Occupant { need: Need::of(&half), devices, end: Some(Timestamp(end)) };
        let capacity = Resources::from_iter([(GPU, 2000), ("pods", 9)]);
        let mut profile = Profile::new(Timestamp(0), capacity, Some(GPU), vec![occupant(&[0], 20), occupant(&[1], 10)]);
        assert_eq!(profile.take(Need::of(&whole)), Some(Timestamp(10)));
        assert_eq!([10, 20].map(|time| profile.spare_at(Timestamp(time)).get(GPU)), [0, 1000]);
    }
}
