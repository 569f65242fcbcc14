//! `omega get`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use clap::{Args, ValueEnum};
use omega_core::{CellState, Client, Delta, Name, Node, Object, Pages, Timestamp, kind, now};
use omega_inspect::why::Occupancy;
use serde_json::json;

use super::columns::{Layout, Rows};
use super::policies;
use super::printer::{Form, Printer, name_line};
use super::schedulers::Schedulers;
use super::selection::{Found, Selection, SelectionArgs};
use super::status::to_json;
use crate::connect;
use crate::moment::{Moment, When};
use crate::output::text::printable;
use crate::output::{self, Encoding, ListEncoder};
use crate::scheduler::show;
use crate::usage::usage;

#[derive(Args)]
pub struct Get {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Print in this form instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// After the objects, print each change to them
    #[arg(short, long)]
    watch: bool,
    /// With --watch, say whether each object was ADDED, MODIFIED or DELETED
    #[arg(long, requires = "watch")]
    output_watch_events: bool,
    /// Show them as they were at this revision or time: 42, 10m (ago), 14:05, or RFC 3339
    #[arg(long, value_name = "REV|TIME", conflicts_with = "watch")]
    at: Option<Moment>,
    /// Leave out the table's headings
    #[arg(long)]
    no_headers: bool,
    /// Add a column with the labels
    #[arg(long)]
    show_labels: bool,
    /// A name that is not found is no error
    #[arg(long)]
    ignore_not_found: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Json,
    Yaml,
    Wide,
    Name,
}

/// A watch event: its type, in Kubernetes' word, and its object.
type Event = (&'static str, Object);

impl Get {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let selection = self.selection.parse()?;
        let client = connect(config).await?;
        let selection = selection.resolve(&client, self.watch).await?;
        if let Some(schedulers) = Schedulers::chosen_by(&selection, &client, self.at).await? {
            return self.show_schedulers(&selection, &schedulers);
        }
        if self.watch {
            return self.watch(&client, &selection).await;
        }
        let when = When::of(self.at, &client).await?;
        if selection.kinds().into_iter().any(policies::needs_cell) {
            let cell = when.cell(&client, selection.single()).await?;
            return self.show(&selection, &policies::find_in(&selection, &cell), &cell, when.time);
        }
        let no_cell = &CellState::default();
        if selection.is_by_name() {
            return self.show(&selection, &selection.fetch_at(&client, when.past).await?, no_cell, when.time);
        }
        let mut printer = Printer::new(self.form(&selection), no_cell, when.time);
        for kind in selection.kinds() {
            for query in selection.queries(kind, when.past) {
                let mut pages = Pages::by_key(&client, query).await?;
                while let Some(mut page) = pages.next().await? {
                    // The store ignores case, in which two custom kinds may differ.
                    page.retain(|object| object.key().kind == kind);
                    if !printer.add(&page)? {
                        return Ok(());
                    }
                }
            }
        }
        self.conclude(&selection, &Found::default(), printer.finish()? == 0)
    }

    fn form(&self, selection: &Selection) -> Form {
        match self.encoding() {
            Some(encoding) if selection.is_single() => Form::Single(encoding),
            Some(encoding) => Form::List(ListEncoder::new(encoding)),
            None if self.output == Some(Format::Name) => Form::Names,
            None => Form::Tables(self.layout(selection)),
        }
    }

    fn show(&self, selection: &Selection, found: &Found, cell: &CellState, now: Timestamp) -> Result<()> {
        let (form, mut objects, kinds) = (self.form(selection), found.objects.clone(), selection.kinds());
        if matches!(form, Form::Tables(_)) {
            objects.sort_by_key(|object| kinds.iter().position(|kind| object.key().kind == *kind));
        }
        let mut printer = Printer::new(form, cell, now);
        printer.add(&objects)?;
        self.conclude(selection, found, printer.finish()? == 0)
    }

    fn show_schedulers(&self, selection: &Selection, schedulers: &Schedulers) -> Result<()> {
        if self.watch || self.show_labels {
            return Err(usage("--watch and --show-labels are not for schedulers; try `watch omega get schedulers`"));
        }
        let standings = &schedulers.standings;
        output::print(match self.encoding() {
            Some(encoding) => schedulers.encode(encoding, selection),
            None if self.output == Some(Format::Name) => {
                standings.iter().map(|standing| format!("scheduler/{}\n", printable(&standing.name))).collect()
            }
            None => {
                let mut parts = vec![show::table(standings, !self.no_headers)];
                if self.output == Some(Format::Wide) {
                    parts.push(show::instance_table(standings, !self.no_headers, now()));
                }
                // Without headers the rows are for a script, and sentences among them would break it.
                match self.no_headers {
                    true => output::warning(show::problem_lines(standings)),
                    false => parts.push(show::problem_lines(standings)),
                }
                parts.retain(|part| !part.is_empty());
                parts.join("\n")
            }
        })?;
        self.conclude(selection, &schedulers.found, standings.is_empty())
    }

    fn conclude(&self, selection: &Selection, found: &Found, is_empty: bool) -> Result<()> {
        if self.ignore_not_found {
            return Ok(());
        }
        if is_empty && !selection.is_by_name() && self.encoding().is_none() {
            output::note(selection.nothing_found());
        }
        found.check()
    }

    async fn watch(&self, client: &Client, selection: &Selection) -> Result<()> {
        let mut mirror = client.mirror().await?;
        let watches_nodes = selection.kinds().contains(&kind::NODE);
        let mut occupancy = Occupancy::read_if_needed(client, watches_nodes).await?;
        let found = policies::find_in(selection, mirror.cell());
        if !self.ignore_not_found {
            found.check()?;
        }
        let mut events: Vec<Event> = found.objects.into_iter().map(|object| ("ADDED", object)).collect();
        let mut tables = BTreeMap::new();
        loop {
            let cell = occupancy.as_ref().map_or(mirror.cell(), |it| it.cell().as_ref());
            if !output::stream(self.event_text(&events, cell, selection, &mut tables))? {
                return Ok(());
            }
            let nodes_before = if watches_nodes { cell.nodes().to_vec() } else { Vec::new() };
            let deltas = mirror.changed().await?;
            if let Some(occupancy) = &mut occupancy {
                occupancy.reach(client, mirror.cell().revision()).await?;
            }
            events = deltas.iter().filter_map(|delta| event_of(delta, selection)).collect();
            let unwritten =
                changed_nodes(&nodes_before, occupancy.as_ref().map_or(mirror.cell(), |it| it.cell().as_ref()))
                    .filter(|node| selection.matches(node) && deltas.iter().all(|it| it.object().uid() != node.uid()));
            events.extend(unwritten.map(|node| ("MODIFIED", node.clone())));
        }
    }

    fn event_text(
        &self,
        events: &[Event],
        cell: &CellState,
        selection: &Selection,
        tables: &mut BTreeMap<Name, Rows>,
    ) -> String {
        let mut text = String::new();
        for (event, object) in events {
            let event = self.output_watch_events.then_some(*event);
            if let Some(encoding) = self.encoding() {
                let object = to_json(object, cell);
                text += if encoding == Encoding::Yaml { "---\n" } else { "" };
                text +=
                    &encoding.encode(&if event.is_some() { json!({"type": event, "object": object}) } else { object });
            } else if self.output == Some(Format::Name) {
                text += &name_line(object);
            } else {
                let rows = tables.entry(object.key().kind.clone()).or_insert_with(|| Rows::new(self.layout(selection)));
                rows.add(event, object, cell, now());
            }
        }
        text.extend(tables.values_mut().map(Rows::take));
        text
    }

    fn encoding(&self) -> Option<Encoding> {
        match self.output? {
            Format::Json => Some(Encoding::Json),
            Format::Yaml => Some(Encoding::Yaml),
            Format::Wide | Format::Name => None,
        }
    }

    fn layout(&self, selection: &Selection) -> Layout {
        Layout {
            namespace: self.selection.spans_namespaces(),
            kind: selection.kinds().len() > 1,
            wide: self.output == Some(Format::Wide),
            labels: self.show_labels,
            no_headers: self.no_headers,
        }
    }
}

/// An object that enters or leaves the selection by a change of labels counts as added or deleted.
fn event_of(delta: &Delta, selection: &Selection) -> Option<Event> {
    let is_selected = |side: &Option<Object>| side.as_ref().is_some_and(|object| selection.matches(object));
    let event = match (is_selected(&delta.before), is_selected(&delta.after)) {
        (false, false) => return None,
        (false, true) => "ADDED",
        (true, true) => "MODIFIED",
        (true, false) => "DELETED",
    };
    Some((event, delta.object().clone()))
}

/// Returns the nodes that differ from what they were. A pod or a lease changes a node without writing it.
fn changed_nodes<'a>(before: &'a [Node], cell: &'a CellState) -> impl Iterator<Item = &'a Object> {
    before.iter().filter(|node| cell.node(node.id()) != Some(node)).filter_map(|node| cell.object(node.id()))
}
