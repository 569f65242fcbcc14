//! How a simulation shows its progress and its results.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use omega_terminal::output::{self, Encoding};
use serde_json::Value;

use crate::{Report, Simulator};

const BAR_STEPS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Csv,
}

#[derive(Args)]
pub struct Common {
    /// How many runs go at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// Print in this form instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(Args)]
pub struct Files {
    /// Also write the plots and the table as one page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write each plot into this folder, as SVG
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
    /// Also write a CSV row for each job: its id, tenant, arrival, start, end, evictions and lost seconds
    #[arg(long, value_name = "FILE")]
    jobs: Option<PathBuf>,
    /// List every placement in the JSON or YAML
    #[arg(long, requires = "output")]
    placements: bool,
}

impl Common {
    /// Runs a simulation with a progress bar, which shows only on a terminal.
    pub fn simulate<T>(&self, simulator: &Simulator, work: impl FnOnce(Simulator) -> crate::Result<T>) -> Result<T> {
        let bar =
            ProgressBar::new(BAR_STEPS).with_style(ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left")?);
        let shown = bar.clone();
        let mut simulator = simulator.clone();
        if let Some(threads) = self.threads {
            simulator = simulator.threads(threads.into());
        }
        let result = work(simulator.on_progress(move |part| shown.set_position((part * BAR_STEPS as f64) as u64)));
        bar.finish_and_clear();
        Ok(result?)
    }
}

pub fn print(
    format: Option<Format>,
    value: impl FnOnce() -> Value,
    csv: impl FnOnce() -> String,
    table: impl FnOnce() -> String,
) -> Result<()> {
    match format {
        Some(Format::Json) => output::print(Encoding::Json.encode(&value())),
        Some(Format::Yaml) => output::print(Encoding::Yaml.encode(&value())),
        Some(Format::Csv) => output::print(csv()),
        None => output::print(table()),
    }
}

/// Checks that the file's folder exists, so that a wrong path does not cost the whole run.
pub fn check_folder_of(file: &Path) -> Result<()> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(folder.is_dir() && !file.is_dir(), "cannot write {}: name a file in a folder that exists", file.display());
    Ok(())
}

pub fn write(file: &Path, text: &str) -> Result<()> {
    fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}

impl Files {
    pub fn default_to(&mut self, page: &str) {
        if self.plots.is_none() {
            self.html.get_or_insert(page.into());
        }
    }

    pub fn check(&self) -> Result<()> {
        self.html.iter().chain(&self.jobs).try_for_each(|file| check_folder_of(file))?;
        if let Some(folder) = &self.plots {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        }
        Ok(())
    }

    pub fn prepare(&self, simulator: Simulator) -> Simulator {
        let simulator = if self.jobs.is_some() { simulator.with_jobs() } else { simulator };
        if self.placements { simulator.with_placements() } else { simulator }
    }

    pub fn present(&self, report: &Report, format: Option<Format>) -> Result<()> {
        report.warnings.iter().for_each(output::warning);
        if self.placements && format == Some(Format::Csv) {
            output::warning("CSV has no placements; use -o json");
        }
        print(format, || serde_json::json!(report), || report.to_csv(), || report.to_string())?;
        if let Some(file) = &self.jobs {
            write(file, &report.jobs_to_csv())?;
        }
        if let Some(file) = &self.html {
            write(file, &report.to_html())?;
            output::note(format!("the plots are in {}", file.display()));
        }
        if let Some(folder) = &self.plots {
            for plot in report.plots().iter() {
                write(&folder.join(plot.file_name()), &plot.to_svg())?;
            }
        }
        Ok(())
    }
}
