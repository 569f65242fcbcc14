//! A container's command, environment and folder, from its spec and its image, as Kubernetes combines them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use omega_images::Image;

use super::expand::{Expander, MAX_EXPANDED_BYTES};
use super::inputs::{CONFIG_MAP, SECRET};
use super::{Container, Reader, relative_path};
use crate::process::Process;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

fn too_long() -> String {
    format!("its command and environment expand to more than {MAX_EXPANDED_BYTES} bytes")
}

impl Reader<'_> {
    /// Returns the variables from the container's spec and the Services. `$(VAR)` knows only these, and none of the
    /// image's.
    fn variables(&self, container: &Container) -> Result<Expander, String> {
        let (spec, mut expander) = (&container.spec, Expander::new());
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        for (name, value) in self.service_variables() {
            expander.define(name, value).ok_or_else(|| too_long() + "; set enableServiceLinks: false")?;
        }
        for set in &spec.env_from {
            for (kind, reference) in [(CONFIG_MAP, &set.config_map_ref), (SECRET, &set.secret_ref)] {
                for (key, value) in reference.as_ref().map(|it| self.data(kind, it)).transpose()?.unwrap_or_default() {
                    expander.define(format!("{}{key}", set.prefix), text(value)).ok_or_else(too_long)?;
                }
            }
        }
        for variable in &spec.env {
            let name = &variable.name;
            if let Some(source) = &variable.value_from {
                let value = self.value(source, Some(container)).map_err(|it| format!("variable {name}: {it}"))?;
                value.map_or(Some(()), |value| expander.define(name.clone(), text(value))).ok_or_else(too_long)?;
            } else {
                let value = expander.expand(&variable.value).ok_or_else(too_long)?;
                expander.variables.insert(name.clone(), value);
            }
        }
        match expander.variables.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            Some(name) => Err(format!("{name:?} cannot name an environment variable")),
            None => Ok(expander),
        }
    }

    /// Returns the process to start. For a host process, `image` is `Image::default()`. The container's own variables
    /// replace those that are `given`.
    pub fn process(
        &self,
        container: &Container,
        image: &Image,
        given: Vec<(String, String)>,
    ) -> Result<Process, String> {
        let (spec, mut expander) = (&container.spec, self.variables(container)?);
        let words = spec.command.iter().chain(&spec.args).map(|word| expander.expand(word));
        let own: Vec<String> = words.collect::<Option<_>>().ok_or_else(too_long)?;
        let argv = match (spec.command.is_empty(), spec.args.is_empty()) {
            (true, true) => [&image.entrypoint[..], &image.cmd[..]].concat(),
            (true, false) => [&image.entrypoint[..], &own[..]].concat(),
            (false, _) => own,
        };
        if argv.is_empty() {
            return Err("neither it nor its image has a command; give it one".into());
        }
        let hostname = self.workload.hostname();
        let standard = [("PATH", DEFAULT_PATH), ("HOSTNAME", hostname.as_str())];
        let of_image = image.env.iter().filter_map(|pair| pair.split_once('='));
        let inherited = standard.into_iter().chain(of_image).map(|(name, value)| (name.into(), value.into()));
        let env: BTreeMap<String, String> = inherited.chain(given).chain(expander.variables).collect();
        let working_dir = spec.working_dir.clone().filter(|folder| !folder.as_os_str().is_empty());
        Ok(Process { argv, env, working_dir: working_dir.unwrap_or_else(|| image.working_dir.clone().into()) })
    }

    /// Returns the sub-path of each of the container's mounts, which is empty for a mount of the whole volume.
    pub fn sub_paths(&self, container: &Container) -> Result<Vec<PathBuf>, String> {
        let mut expander = self.variables(container)?;
        let paths = container.spec.volume_mounts.iter().map(|mount| match mount.sub_path_expr.as_str() {
            "" => relative_path(&mount.sub_path),
            expression => match expander.expand(expression).ok_or_else(too_long)? {
                path if path.is_empty() || path.contains("$(") => {
                    Err(format!("subPathExpr {expression:?} lacks a value"))
                }
                path => relative_path(&path),
            },
        });
        paths.collect()
    }
}

pub fn stop_signal(container: &Container, image: &Image) -> Result<i32, String> {
    let written = [&container.spec.lifecycle.stop_signal, &image.stop_signal].into_iter().find(|it| !it.is_empty());
    let Some(name) = written.map(|it| it.to_uppercase()) else { return Ok(libc::SIGTERM) };
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let offset = |base: &str| match name.strip_prefix(base)? {
        "" => Some(0),
        offset => offset.parse::<i8>().ok().map(i32::from),
    };
    let number = (SIGNALS.iter().zip(1..).find(|(it, _)| **it == name).map(|(_, number)| number))
        .or_else(|| offset("RTMIN").map(|offset| libc::SIGRTMIN() + offset))
        .or_else(|| offset("RTMAX").map(|offset| libc::SIGRTMAX() + offset))
        .or_else(|| name.parse().ok());
    number.filter(|it| (1..=libc::SIGRTMAX()).contains(it)).ok_or_else(|| format!("{name:?} is not a stop signal"))
}
