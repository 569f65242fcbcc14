//! Compares the search for a gang's places with an exhaustive one, on small random cells.
//!
//! `GANG_SEEDS=0..5000` runs other seeds, and `--nocapture` shows the rates.

use std::collections::BTreeMap;

use fastrand::Rng;
use omega_client::testing::TestCell;
use serde_json::json;

use crate::fixture::*;

const GPU: &str = "nvidia.com/gpu";

/// What a pod asks for. `gpu` is in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Kind {
    cpu: u64,
    memory: u64,
    gpu: u64,
    needs_ssd: bool,
    /// Whether two pods of the kind cannot share a node.
    is_apart: bool,
}

/// A node, with what is free on it.
#[derive(Clone, Debug, PartialEq)]
struct Host {
    cpu: u64,
    memory: u64,
    devices: Vec<u64>,
    has_ssd: bool,
    rack: usize,
    kinds: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Asked {
    Nothing,
    Required,
    Preferred,
    Affinity,
}

#[derive(Debug)]
struct Case {
    hosts: Vec<Host>,
    /// The pods that are there already: what each asks for, its node, and whether the gang outranks it.
    residents: Vec<(Kind, usize, bool)>,
    kinds: Vec<Kind>,
    /// The kind of each member, in order of submission.
    members: Vec<usize>,
    min_member: usize,
    asked: Asked,
}

impl Kind {
    fn random(rng: &mut Rng, has_gpus: bool) -> Kind {
        Kind {
            cpu: rng.u64(1..=6),
            memory: rng.u64(1..=6),
            gpu: if has_gpus { [0, 0, 300, 400, 500, 700, 1000, 2000][rng.usize(..8)] } else { 0 },
            ..Kind::default()
        }
    }

    fn settings(&self) -> String {
        let Kind { cpu, memory, gpu, .. } = self;
        let extras = [
            (*gpu > 0, format!("{GPU}={gpu}m")),
            (self.needs_ssd, "?disk=ssd".into()),
            (self.is_apart, "apart=node".into()),
        ];
        let extras = Vec::from_iter(extras.into_iter().filter(|(is_set, _)| *is_set).map(|(_, setting)| setting));
        format!("cpu={cpu} memory={memory}Gi {}", extras.join(" "))
    }
}

impl Host {
    /// Returns each distinct state that the node can be in after taking such a pod.
    fn after(&self, kind: &Kind, id: usize) -> Vec<Host> {
        let is_shunned = (kind.needs_ssd && !self.has_ssd) || (kind.is_apart && self.kinds.contains(&id));
        if is_shunned || kind.cpu > self.cpu || kind.memory > self.memory {
            return Vec::new();
        }
        let mut after = Host { cpu: self.cpu - kind.cpu, memory: self.memory - kind.memory, ..self.clone() };
        after.kinds.push(id);
        after.devices.sort_unstable();
        if kind.gpu.is_multiple_of(1000) {
            let whole = after.devices.iter_mut().filter(|free| **free == 1000).take(kind.gpu as usize / 1000);
            let taken = whole.map(|free| *free = 0).count() as u64;
            return Vec::from_iter((taken * 1000 == kind.gpu).then_some(after));
        }
        let free = &after.devices;
        let usable = (0..free.len()).filter(|it| free[*it] >= kind.gpu && (*it == 0 || free[it - 1] != free[*it]));
        let on_device = |device: usize| {
            let mut after = after.clone();
            after.devices[device] -= kind.gpu;
            after
        };
        usable.map(on_device).collect()
    }
}

impl Case {
    fn random(seed: u64) -> Case {
        let mut rng = Rng::with_seed(seed);
        let (has_gpus, racks) = (rng.bool(), rng.usize(1..=3));
        let host = |rng: &mut Rng| Host {
            cpu: rng.u64(4..=12),
            memory: rng.u64(4..=12),
            devices: vec![1000; if has_gpus { rng.usize(0..=3) } else { 0 }],
            has_ssd: rng.bool(),
            rack: rng.usize(..racks),
            kinds: Vec::new(),
        };
        let hosts = Vec::from_iter((0..rng.usize(2..=6)).map(|_| host(&mut rng)));
        let kind = |rng: &mut Rng| Kind::random(rng, has_gpus);
        let (mut left, mut residents) = (hosts.clone(), Vec::new());
        for _ in 0..rng.usize(..=hosts.len()) {
            let (kind, node) = (kind(&mut rng), rng.usize(..hosts.len()));
            if let Some(after) = left[node].after(&kind, 0).into_iter().next() {
                left[node] = after;
                residents.push((kind, node, rng.u8(..4) > 0));
            }
        }
        let member = |rng: &mut Rng| Kind { needs_ssd: rng.u8(..6) == 0, is_apart: rng.u8(..6) == 0, ..kind(rng) };
        let kinds = Vec::from_iter((0..rng.usize(1..=5)).map(|_| member(&mut rng)));
        let members = Vec::from_iter((0..rng.usize(2..=8)).map(|_| rng.usize(..kinds.len())));
        let min_member = if rng.u8(..4) == 0 { rng.usize(1..=members.len()) } else { members.len() };
        let asked = [Asked::Nothing, Asked::Required, Asked::Preferred, Asked::Affinity][rng.usize(..4)];
        Case { hosts, residents, kinds, members, min_member, asked }
    }

    /// Returns a gang of up to 32 members, and nodes that are cut to fit one arrangement of it with little to spare.
    fn tight(seed: u64) -> Case {
        let mut rng = Rng::with_seed(seed);
        let has_gpus = rng.bool();
        let kinds = Vec::from_iter((0..rng.usize(2..=6)).map(|_| Kind::random(&mut rng, has_gpus)));
        let (mut hosts, mut members) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(3..=8) {
            let tenants = Vec::from_iter((0..rng.usize(1..=4)).map(|_| rng.usize(..kinds.len())));
            let sum = |amount: fn(&Kind) -> u64| tenants.iter().map(|id| amount(&kinds[*id])).sum::<u64>();
            let (cpu, memory) = (sum(|it| it.cpu) + rng.u64(..2), sum(|it| it.memory) + rng.u64(..2));
            let mut host = Host { cpu, memory, devices: Vec::new(), has_ssd: false, rack: 0, kinds: Vec::new() };
            let take = |host: Host, id: &usize| host.after(&kinds[*id], *id).into_iter().next();
            while tenants.iter().try_fold(host.clone(), take).is_none() {
                host.devices.push(1000);
            }
            hosts.push(host);
            members.extend(tenants);
        }
        rng.shuffle(&mut members);
        let asked = [Asked::Nothing, Asked::Required][rng.usize(..2)];
        Case { hosts, residents: Vec::new(), kinds, min_member: members.len(), members, asked }
    }

    fn cell(&self, seed: u64) -> TestCell {
        let mut cell = cell_of(seed, &[]);
        for (index, Host { cpu, memory, devices, has_ssd, rack, .. }) in self.hosts.iter().enumerate() {
            let (gpus, disk) = (devices.len(), if *has_ssd { "ssd" } else { "hdd" });
            cell.add_node(&format!("n{index} cpu={cpu} memory={memory}Gi {GPU}={gpus} @disk={disk} @rack=r{rack}"));
        }
        for (index, (kind, node, is_low)) in self.residents.iter().enumerate() {
            cell.add_pod(&format!(
                "r{index} {} priority={} node=n{node}",
                kind.settings(),
                if *is_low { 0 } else { 9 }
            ));
        }
        cell
    }

    fn submit(&self, cell: &mut TestCell, scheduler: &str) {
        add_gang(cell, "g", self.min_member);
        let (asked, spec) = match self.asked {
            Asked::Nothing => ("", json!({})),
            Asked::Required => ("require=rack", json!({})),
            Asked::Preferred => ("prefer=rack", json!({})),
            Asked::Affinity => ("", affinity_to("g", Some("rack"), None)),
        };
        for id in &self.members {
            let settings =
                format!("{} @kind=k{id} gang=g priority=5 scheduler={scheduler} {asked}", self.kinds[*id].settings());
            add_replicas_with(cell, "g", 1, &settings, &spec);
        }
    }

    /// Returns the nodes beside the residents, or beside only those that the gang does not outrank.
    fn hosts_in(&self, cell: &TestCell, keeps_low: bool) -> Vec<Host> {
        let mut hosts = self.hosts.clone();
        for (index, (kind, node, _)) in self.residents.iter().enumerate().filter(|(_, it)| keeps_low || !it.2) {
            let host = &mut hosts[*node];
            (host.cpu, host.memory) = (host.cpu - kind.cpu, host.memory - kind.memory);
            for device in &cell.pod(&format!("r{index}")).placement().unwrap().devices {
                host.devices[usize::from(*device)] -= kind.gpu.min(1000);
            }
        }
        hosts
    }

    fn fits(&self, hosts: &[Host], needed: usize) -> bool {
        let mut members = self.members.clone();
        members.sort_unstable();
        let in_rack = |rack| Vec::from_iter(hosts.iter().filter(|host| host.rack == rack).cloned());
        match self.asked {
            Asked::Required | Asked::Affinity => {
                (0..3).any(|rack| self.arrange(&mut in_rack(rack), &members, 0, needed))
            }
            Asked::Nothing | Asked::Preferred => self.arrange(&mut hosts.to_vec(), &members, 0, needed),
        }
    }

    /// Tries every way to place `needed` of `members`. Members of one kind take nodes in order, from `first` on.
    fn arrange(&self, hosts: &mut [Host], members: &[usize], first: usize, needed: usize) -> bool {
        let Some((id, rest)) = members.split_first().filter(|_| (1..=members.len()).contains(&needed)) else {
            return needed == 0;
        };
        for node in first..hosts.len() {
            for after in hosts[node].after(&self.kinds[*id], *id) {
                let before = std::mem::replace(&mut hosts[node], after);
                let is_found = self.arrange(hosts, rest, if rest.first() == Some(id) { node } else { 0 }, needed - 1);
                hosts[node] = before;
                if is_found {
                    return true;
                }
            }
        }
        self.arrange(hosts, &members[members.partition_point(|other| other == id)..], 0, needed)
    }
}

#[test]
fn gangs_that_fit_are_placed_and_evict_only_if_they_must() {
    // For each sort of gang that fits: how many there were, and the seeds of those that were not placed.
    let (mut tally, mut needless) = (BTreeMap::<_, (usize, Vec<u64>)>::new(), Vec::new());
    for seed in seeds("GANG_SEEDS", 0..400) {
        let case = Case::random(seed);
        let (empty, is_equal) = (case.cell(seed), case.members.iter().all(|id| *id == case.members[0]));
        let (free, evictable) = (case.hosts_in(&empty, true), case.hosts_in(&empty, false));
        let (fits_free, all_fit_free) = (case.fits(&free, case.min_member), case.fits(&free, case.members.len()));
        let fits = fits_free || case.fits(&evictable, case.min_member);
        for scheduler in BOTH {
            let mut cell = case.cell(seed);
            case.submit(&mut cell, scheduler);
            let is_placed = placed(cell.settle(), "g") >= case.min_member;
            assert!(fits || !is_placed, "the exhaustive search is wrong on seed {seed}: {case:?}");
            if fits {
                let sort =
                    (if is_equal { "equal" } else { "unlike" }, if fits_free { "free room" } else { "preempting" });
                let (count, missed) = tally.entry(sort).or_default();
                *count += 1;
                missed.extend((!is_placed).then_some(seed));
            }
            // Once a gang has started, a member beyond its minimum may preempt for itself.
            let start = replicas(&cell, "g").iter().filter_map(|it| Some(it.placement()?.stamp.revision())).min();
            let mut stops = cell.state().list("Pod").into_iter().filter_map(|pod| Some(pod.stop()?.stamp.revision()));
            if stops.any(|stop| all_fit_free || !is_placed || (fits_free && Some(stop) < start)) {
                needless.push(seed);
            }
        }
    }
    println!("fitting gangs and the seeds missed: {tally:?}; needless evictions: {needless:?}");
    assert!(needless.is_empty(), "needless evictions on the seeds {needless:?}");
    assert_eq!(tally.len(), 4, "a sort of gang never came up");
    for (sort, (count, missed)) in tally {
        let allowed = if sort.0 == "equal" { 0 } else { count / 100 };
        assert!(missed.len() <= allowed, "of {count} gangs of the sort {sort:?}, missed those of the seeds {missed:?}");
    }
}

#[test]
fn larger_gangs_are_fitted_into_nodes_with_little_to_spare() {
    let seeds = seeds("GANG_SEEDS", 0..50);
    let is_missed = |seed: &u64| {
        let case = Case::tight(*seed);
        let mut cell = case.cell(*seed);
        case.submit(&mut cell, BOTH[*seed as usize % 2]);
        placed(cell.settle(), "g") == 0
    };
    let (missed, count) = (Vec::from_iter(seeds.clone().filter(is_missed)), seeds.count());
    println!("of {count} tight gangs, missed those of the seeds {missed:?}");
    assert!(missed.len() <= count / 100, "missed the gangs of the seeds {missed:?}");
}
