//! Generates the events of a random cell. They depend on the seed alone, so every scheduler meets the same ones.

use fastrand::Rng;

use crate::testing::rival::RIVAL;

const WAVES: usize = 3;
const EVENTS_IN_A_WAVE: usize = 14;

/// Something that happens to the cell. A bare number picks one of the pods or nodes that exist by then.
pub(super) enum Event {
    AddNode(String),
    AddPods {
        count: usize,
        settings: String,
    },
    /// Its members are alike, so whether it fits does not depend on how it is packed.
    AddGang {
        name: String,
        min_member: usize,
    },
    FinishPod(usize),
    DeletePod(usize),
    CordonOrUncordon(usize),
    DeleteNode(usize),
    ForceConflict,
    /// Stops the updates of the scheduler's mirror until the next [`Event::Rest`].
    HoldBack,
    Step,
    /// Lets the cell come to rest, and judges it.
    Rest,
}

pub(super) fn script(seed: u64, scheduler: &str) -> Vec<Event> {
    let mut writer = Writer { random: Rng::with_seed(seed), scheduler, events: Vec::new() };
    (0..writer.random.u8(2..=7)).for_each(|_| writer.node());
    for _ in 0..WAVES {
        (0..EVENTS_IN_A_WAVE).for_each(|_| writer.event());
        writer.events.push(Event::Rest);
        for _ in 0..writer.random.u8(..8) {
            writer.events.push(Event::FinishPod(writer.random.u16(..).into()));
        }
    }
    writer.events.push(Event::Rest);
    writer.events
}

struct Writer<'a> {
    random: Rng,
    scheduler: &'a str,
    events: Vec<Event>,
}

impl Writer<'_> {
    fn event(&mut self) {
        let pick = self.random.u16(..).into();
        match self.random.u8(..40) {
            0..20 => self.pods(),
            20..24 => self.gang(),
            24..29 => self.events.push(Event::FinishPod(pick)),
            29..32 => self.events.push(Event::DeletePod(pick)),
            32..34 => self.node(),
            34..36 => self.events.push(Event::CordonOrUncordon(pick)),
            36 => self.events.push(Event::DeleteNode(pick)),
            37 => self.events.push(Event::HoldBack),
            _ => self.events.push(Event::ForceConflict),
        }
        if self.random.u8(..3) == 0 {
            self.events.push(Event::Step);
        }
    }

    /// Builds settings from rows of (chance in percent, alternatives), with at most one alternative from each row.
    fn words(&mut self, rows: &[(u8, &[&str])]) -> String {
        let mut pick = |(chance, words): &(u8, &[&str])| {
            (self.random.u8(..100) < *chance).then(|| words[self.random.u8(..words.len() as u8) as usize].to_owned())
        };
        rows.iter().filter_map(&mut pick).collect::<Vec<_>>().join(" ")
    }

    fn node(&mut self) {
        let settings = self.words(&[
            (100, &["cpu=2", "cpu=4", "cpu=8", "cpu=16"]),
            (100, &["memory=4Gi", "memory=16Gi", "memory=64Gi"]),
            (90, &["zone=a @rack=a1", "zone=a @rack=a2", "zone=b @rack=b1", "zone=c @rack=c1"]),
            (50, &["@disk=ssd"]),
            (30, &["nvidia.com/gpu=1", "nvidia.com/gpu=4"]),
            (20, &["taint=dedicated", "taint=old:PreferNoSchedule"]),
            (10, &["pods=3"]),
        ]);
        self.events.push(Event::AddNode(settings));
    }

    fn pod_settings(&mut self) -> String {
        let scheduler = if self.random.u8(..3) == 0 { RIVAL } else { self.scheduler };
        let settings = self.words(&[
            (100, &["cpu=100m", "cpu=500m", "cpu=1", "cpu=1", "cpu=2", "cpu=3", "cpu=8"]),
            (90, &["memory=256Mi", "memory=1Gi", "memory=2Gi", "memory=12Gi"]),
            (15, &["nvidia.com/gpu=500m", "nvidia.com/gpu=1", "nvidia.com/gpu=2"]),
            (15, &["?disk=ssd"]),
            (25, &["tolerate=dedicated"]),
            (15, &["port=80", "port=443"]),
            (15, &["@app=db apart=node", "@app=quorum apart=zone"]),
            (40, &["priority=best-effort", "priority=100", "priority=100 preempt=never", "priority=production"]),
        ]);
        format!("scheduler={scheduler} {settings}")
    }

    fn pods(&mut self) {
        // Gangs get no spread, since whether they fit would then depend on which member goes where.
        let spread = if self.random.u8(..10) == 0 { " @tier=web spread=zone" } else { "" };
        let (count, settings) = (self.random.u8(1..=3).into(), self.pod_settings() + spread);
        self.events.push(Event::AddPods { count, settings });
    }

    fn gang(&mut self) {
        let (name, min_member) = (format!("g{}", self.events.len()), self.random.u8(2..=4).into());
        // Some have a member too few or one to spare, and some come before their `PodGroup`.
        let count = min_member - usize::from(self.random.u8(..8) == 0) + usize::from(self.random.u8(..4) == 0);
        let settings = format!("{} gang={name}", self.pod_settings());
        let mut events = [Event::AddGang { name, min_member }, Event::Step, Event::AddPods { count, settings }];
        if self.random.bool() {
            events.reverse();
        }
        self.events.extend(events);
    }
}
